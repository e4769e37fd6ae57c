"""A secret that is known anywhere is masked everywhere."""

import json
import operator
import os
import random
import threading
import time
from base64 import b64encode

import pytest
from msgspec.structs import replace

from agentsyncd.adapters.registry import installed
from agentsyncd.pipeline import read, worker
from agentsyncd.pipeline.facts import disk
from agentsyncd.privacy.detect.batch import BufferSizes
from agentsyncd.privacy.redactor import Redactor
from agentsyncd.transcript import Excerpt, Transcript
from tests.privacy.templates import expand
from tests.support.machine import read_folder, wait_until

VALUE = expand("{hex:32}", random.Random(1))
TEACHES = f"curl -H 'Authorization: Bearer {VALUE}'\nAuthor: Oriel Vantongeren <ov@corp.test>"
SHOWS = f"GET /v2/{VALUE}/a"


def session(machine, text, hours_ago=1):
    when = time.time() - (1 + hours_ago) * 3600
    log = machine.claude(at=when).turn(text)
    os.utime(log.path, (when, when))
    return log


def everything_in(folder):
    return json.dumps(list(read_folder(folder).values()))


@pytest.fixture
def one_at_a_time(monkeypatch):
    """Sending gets its turn after each session."""

    def prepare_one(self, claims):
        ready = self._store.sessions.ready(self._ctx.clock(), 1)
        self.preparer.prepare(map(self._store.sessions.get, ready))
        return bool(ready)

    monkeypatch.setattr(worker.Worker, "_prepare_some", prepare_one)


@pytest.mark.parametrize("teacher_age", [1, 9])
def test_the_order_of_a_backlog_does_not_matter(machine, rig, one_at_a_time, teacher_age):
    out = machine.folder("out")
    machine.send_to(out, profile="research", archive=True)
    session(machine, TEACHES, teacher_age)
    shows = session(machine, f"{SHOWS} says Oriel", 5)
    other = session(machine, "Nothing here.", 4)
    rig.step()
    assert len(read_folder(out)) == len(machine.archived()) == 3
    assert VALUE not in everything_in(out) + everything_in(rig.home.archive)
    assert "Oriel" not in everything_in(out)
    assert (rig.entry(shows).revision, rig.entry(other, "archive").revision) == (1, 1)
    assert rig.entry(shows, "archive").revision == (2 if teacher_age == 9 else 1)
    rig.store.close()  # Its write-ahead log has the title that the archive showed before the value was known.
    state = b"".join(path.read_bytes() for path in rig.home.path.glob("state.db*")).lower()
    assert [each for each in (VALUE[:8], VALUE[-8:], "vantongeren") if each.encode() in state] == []


def test_a_new_secret_voids_only_the_approval_of_what_shows_it(machine, rig):
    out = machine.folder("out")
    machine.send_to(out, approve="manual")
    shows, other = session(machine, SHOWS), session(machine, "Nothing here.")
    rig.step()
    machine.run("pause")
    machine.run("approve", shows.id, other.id)
    session(machine, TEACHES)
    rig.step()
    machine.run("resume")
    rig.step()
    assert rig.states(shows, other) == ["held", "sent"]
    machine.run("approve", shows.id)
    rig.step()
    assert len(read_folder(out)) == 2
    assert VALUE not in everything_in(out)


def test_a_payload_that_shows_it_is_redacted_again_if_its_log_is_gone(machine, rig):
    out = machine.folder("out")
    machine.send_to(out)
    machine.run("pause")
    shows = session(machine, SHOWS)
    rig.step()
    shows.path.unlink()
    session(machine, TEACHES)
    rig.step(3600)
    machine.run("resume")
    rig.step()
    assert rig.entry(shows).state == "sent"
    assert VALUE not in everything_in(out)


@pytest.mark.parametrize(("learns", "state"), [("true", "held"), ("false", "sent")])
def test_the_projects_env_file_teaches_unless_that_is_switched_off(machine, rig, learns, state):
    machine.send_to(machine.folder("out"), approve="clean", top=f"learn_secrets = {learns}")
    (machine.project / ".env").write_text(f"GEO_API_KEY={VALUE}\n")
    shows, other = session(machine, SHOWS), session(machine, "Try MapleOtter42! there.")
    rig.step()
    assert rig.states(shows, other) == [state, "sent"]
    assert "secret" in rig.entry(shows).reason or state == "sent"
    assert bool(rig.store.value_hashes.count()) == (learns == "true")


@pytest.mark.parametrize("fault", ["unreadable", "blocked"])
def test_a_file_that_fails_holds_until_it_can_be_read(machine, rig, monkeypatch, fault):
    out, env, answered = machine.folder("out"), machine.project / ".env", threading.Event()
    machine.send_to(out, archive=True)
    if fault == "unreadable":
        env.symlink_to(".env")
    else:
        listdir = os.listdir
        monkeypatch.setattr(disk, "BLOCKED_SECONDS", 0.2)
        monkeypatch.setattr(os, "listdir", lambda at: (at == env.parent and answered.wait(), listdir(at))[1])
    shows = session(machine, SHOWS)
    rig.step()
    assert (rig.entry(shows).state, rig.entry(shows, "archive").state) == ("held", "sent")
    assert str(machine.project) in machine.problems()
    machine.run("approve", shows.id, status=None)
    with monkeypatch.context() as patch:
        patch.delattr(read.SessionReader, "read")  # Trying again must not cost a reading of the log.
        rig.step(600)
    assert rig.entry(shows).state == "held"

    env.unlink(missing_ok=True)
    env.write_text(f"GEO_API_KEY={VALUE}\n")
    answered.set()
    wait_until(lambda: all(ended.is_set() for ended in disk._blocked.values()))
    rig.step(600)
    assert (rig.entry(shows).state, machine.problems()) == ("sent", "")
    assert VALUE not in everything_in(out)


def test_a_queued_payload_is_built_again_when_its_adapter_marks_more(machine, rig, monkeypatch):
    out, adapter = machine.folder("out"), installed().adapters["claude-code"]
    machine.send_to(out, profile="research")
    machine.run("pause")
    log = machine.claude().tool("Bash", {"command": "showfile a.py"}, "the file's text")
    rig.step()
    assert rig.entry(log).state == "approved"

    def parse_marking_all(ref, ctx, parse=adapter.parse):
        old = parse(ref, ctx)
        marked = [replace(each, file_contents=(Excerpt(),)) for each in old.events]
        return Transcript(old.source, old.session, lambda _: iter(marked))

    monkeypatch.setattr(adapter, "parse", parse_marking_all)
    monkeypatch.setattr(adapter, "version", "next")
    machine.run("resume")
    rig.step()
    assert rig.entry(log).state == "sent"
    assert "the file's text" not in everything_in(out)


def test_parse_shows_what_a_sync_would_mask(machine, rig):
    session(machine, TEACHES)
    rig.step()
    shown = machine.run("parse", session(machine, SHOWS).id, "--profile", "research").stdout
    assert "GET /v2/[REDACTED:" in shown


def test_a_payload_comes_out_the_same_once_its_own_values_are_known(machine, rig):
    machine.send_to(machine.folder("out"), approve="manual", profile="research")
    log = machine.claude().turn(f"{SHOWS} {b64encode(VALUE.encode()).decode()} ORIEL").turn(TEACHES)
    rig.step()
    (row,) = rig.store.payloads.of(rig.entry(log).session, rig.entry(log).destination)
    rig.store.payloads.drop_file(row)
    log.touch()
    rig.step()
    (again,) = rig.store.payloads.of(row.session, row.destination)
    assert (again.sha256, bool(again.file)) == (row.sha256, True)


def test_a_value_stays_known_to_the_session_that_no_longer_says_what_it_is(machine, rig):
    machine.send_to(out := machine.folder("out"))
    log = machine.claude().turn(TEACHES)
    rig.step()
    log.path.write_text("")
    log.turn(SHOWS)
    rig.step()
    assert "GET /v2/[REDACTED:" in everything_in(out)


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_long_session_that_grows_is_read_once_and_comes_out_as_without_a_cache(
    machine, rig, monkeypatch, agent
):
    monkeypatch.setattr(read, "LONG_BYTES", 0)
    monkeypatch.setattr(read, "KEEP_BYTES", 0)
    monkeypatch.setattr(Redactor.__init__, "__defaults__", (BufferSizes(500, 2000), operator.call))
    machine.send_to(out := machine.folder("out"), profile="research", archive=True)
    log = getattr(machine, agent)().turn(TEACHES)
    for number in range(20):
        log.turn(f"{SHOWS} {number} " * 20)
    rig.step()
    passes, stream = [], Transcript._stream
    monkeypatch.setattr(Transcript, "_stream", lambda self: passes.append(1) or stream(self))
    log.turn("One more.")
    rig.step()
    assert (len(passes), rig.entry(log).revision, rig.entry(log, "archive").revision) == (1, 2, 2)
    fresh = json.loads(machine.run("parse", log.id, "--profile", "raw-min").stdout)
    (archived,) = machine.archived().values()
    assert archived["events"] == fresh["events"]
    assert VALUE not in everything_in(out)
