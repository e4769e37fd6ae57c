"""A member's daemon and commands against the real ingest server, and against a real bucket."""

import json

import pytest

from tests.server.harness import BACKENDS, Site, fresh_s3_url, s3_credentials, service
from tests.support.logs import token
from tests.support.machine import wait_until

KEEP_NOTHING = "keep_sent_mb = 0"


def prompts_in(dataset):
    rows = map(json.loads, (dataset / "transcripts.jsonl").read_text().splitlines())
    return sorted([event["text"] for event in row["events"] if event["role"] == "user"] for row in rows)


def exported(machine, *options):
    machine.run("export", "--out", "dataset", *options)
    return prompts_in(machine.home / "dataset")


@pytest.mark.parametrize("backend", BACKENDS)
def test_sessions_flow_from_the_daemon_to_the_server_and_can_be_taken_back(
    machine, backend, tmp_path, gate_cache
):
    site = Site.create(backend, tmp_path, gate_cache)
    key = site.command("keys", "create", "laptop", "--profile", "research").stdout.strip()
    kept, regretted = machine.claude(), machine.codex()

    with site.running() as server, server.client(key) as client:
        machine.send_to(server.url, profile="research")
        machine.start_daemon(AGENTSYNC_KEY=key)
        for revision, prompt in enumerate([f"Push with {token()}", "Thanks"], 1):
            kept.turn(prompt)
            regretted.turn("Private matters")
            wait_until(lambda n=revision: [row["sentRevision"] for row in machine.json("list")] == [n, n])
        machine.stop_daemons()

        renewed = site.key("laptop")
        machine.run("withdraw", regretted.id, AGENTSYNC_KEY=renewed)
        regretted.turn("More of them")
        machine.sync(AGENTSYNC_KEY=renewed)

        assert machine.states(kept, regretted) == ["sent", "withdrawn"]
        assert [entry["revision"] for entry in client.get("/v1/transcripts").json()["transcripts"]] == [1, 2]
        assert len(site.objects("laptop")) == 2

    site.command("export", "--out", tmp_path / "dataset")
    expected = [["Push with [REDACTED:github-token:1]", "Thanks"]]
    assert prompts_in(tmp_path / "dataset") == exported(machine) == expected


def test_withdrawing_with_another_names_key_does_not_claim_a_deletion(machine, tmp_path, gate_cache):
    site = Site.create("sqlite-folder", tmp_path, gate_cache)
    ours, theirs = site.key("laptop"), site.key("desktop")
    log = machine.claude().turn("A tool printed \0, which the server refuses")

    with site.running() as server:
        machine.send_to(server.url)
        machine.sync(AGENTSYNC_KEY=ours)
        assert "still there" in machine.run("withdraw", log.id, status=1, AGENTSYNC_KEY=theirs).stderr
        assert len(site.objects("laptop")) == 1
        assert "1 revision deleted" in machine.run("withdraw", log.id, AGENTSYNC_KEY=ours).stderr

    assert site.objects("laptop") == []


def test_a_revoked_key_loses_nothing(machine, tmp_path, gate_cache):
    site = Site.create("sqlite-folder", tmp_path, gate_cache)
    revoked = site.key("laptop")
    site.command("keys", "revoke", "laptop")
    log = machine.claude().turn()

    with site.running() as server:
        machine.send_to(server.url)
        assert "agentsyncd login" in machine.sync(status=1, AGENTSYNC_KEY=revoked).stderr
        machine.sync(AGENTSYNC_KEY=site.key("laptop"))

    assert machine.states(log) == ["sent"]
    assert len(site.objects("laptop")) == 1


@pytest.mark.parametrize("kind", ["folder", "s3"])
def test_export_reads_back_what_is_no_longer_kept_and_leaves_out_what_was_taken_back(machine, kind, tmp_path):
    if kind == "s3":
        machine.environment |= s3_credentials()
        machine.send_to(fresh_s3_url(), top=KEEP_NOTHING, archive=True, endpoint=service("TEST_S3_ENDPOINT"))
    else:
        machine.send_to(tmp_path / "out", top=KEEP_NOTHING, archive=True)
    _, withdrawn, opted_out = (machine.claude().turn(prompt) for prompt in ("One", "Two", "Three"))
    machine.sync()
    assert exported(machine) == [["One"], ["Three"], ["Two"]]

    opted_out.turn("#nosync")
    machine.sync()
    machine.run("withdraw", withdrawn.id)
    assert exported(machine) == [["One"]]
    assert exported(machine, "--to", "archive") == [["One"], ["Two"]]


def test_export_does_not_take_the_archive_for_a_destination_that_is_new(machine, tmp_path):
    machine.claude().turn("Private")
    machine.sync()
    machine.send_to(tmp_path / "out", archive=True)

    assert "agentsyncd sync" in machine.run("export", "--out", "dataset", status=1).stderr
    assert not (machine.home / "dataset").exists()


def test_export_names_what_it_can_no_longer_read(machine, tmp_path):
    machine.send_to(tmp_path / "out", top=KEEP_NOTHING)
    lost = machine.claude().turn("Lost")
    machine.claude().turn("Kept")
    machine.sync()
    next((tmp_path / "out").glob(f"*/{lost.id}.*")).unlink()

    assert lost.id in machine.run("export", "--out", "dataset", status=1).stderr
    assert prompts_in(machine.home / "dataset") == [["Kept"]]
