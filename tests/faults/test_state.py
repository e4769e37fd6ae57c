"""A state that is lost, damaged, full or from another release, and a config that breaks under the daemon."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress

import pytest

from agentsyncd.store import Store, database
from tests.support.logs import LONG_AGO
from tests.support.machine import read_folder, wait_until


def damage_the_middle(path):
    data = path.read_bytes()
    path.write_bytes(data[:4096] + b"\x5a" * (len(data) - 4096))


@pytest.mark.parametrize(
    "lose",
    [
        os.unlink,
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"junk" * 999),
        damage_the_middle,
    ],
    ids=["deleted", "emptied", "overwritten", "damaged"],
)
def test_a_lost_state_is_rebuilt_with_old_sessions_held_and_nothing_overwritten(machine, lose):
    out = machine.home / "out"
    sent, rejected = machine.claude().turn(), machine.claude().turn()
    machine.send_to(out, approve="manual", archive=True)
    machine.sync()
    machine.run("approve", sent.id)
    machine.run("reject", rejected.id)
    machine.send_to(out, archive=True)
    machine.sync()
    before = read_folder(out) | {f"archive/{name}": each for name, each in machine.archived().items()}

    lose(machine.state / "state.db")
    machine.sync()
    assert machine.states(sent, rejected) == ["held", "held"]
    assert "rebuilt" in machine.problems()
    assert list(machine.state.glob("spool.damaged-*/*"))
    machine.run("approve", sent.id)
    new = machine.claude().turn()
    machine.sync()
    after = read_folder(out) | {f"archive/{name}": each for name, each in machine.archived().items()}
    assert {name: each for name, each in after.items() if new.id not in name} == before
    assert machine.states(sent, new) == ["sent", "sent"]


def test_after_a_lost_state_what_backfill_left_out_stays_out_and_the_rest_is_held(machine, endpoint):
    history = machine.claude(at=LONG_AGO).turn()
    machine.send_to(endpoint.url, backfill=False)
    machine.sync()
    unread = machine.claude().turn()
    (machine.state / "state.db").unlink()
    machine.sync()
    assert machine.states(history, unread) == ["skipped", "held"]


def test_a_running_daemon_survives_the_loss_of_its_database(machine):
    machine.claude().turn()
    machine.start_daemon()
    wait_until(machine.archived)
    for path in machine.state.glob("state.db*"):
        path.unlink()
    log = machine.codex().turn()
    wait_until(lambda: machine.states(log, destination="archive") == ["sent"])


def test_a_name_taken_in_the_folder_meanwhile_moves_the_payload_to_the_next_revision(machine, rig):
    log, out = machine.claude().turn(), machine.home / "out"
    machine.send_to(out)
    rig.home.paused.touch()
    rig.step()
    theirs = machine.folder("out/claude-code") / f"{log.id}.r1.json.gz"
    theirs.write_bytes(b"another machine's")
    rig.home.paused.unlink()
    rig.step()
    assert (rig.entry(log).sent_revision, theirs.read_bytes()) == (2, b"another machine's")


def test_a_newer_schema_is_refused_untouched(machine):
    machine.sync()
    with closing(sqlite3.connect(machine.state / "state.db")) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = (machine.state / "state.db").read_bytes()
    assert "newer agentsyncd" in machine.sync(status=1).stderr
    assert (machine.state / "state.db").read_bytes() == before


def test_migrations_apply_whole_or_not_at_all_and_keep_the_backlog(machine, rig, monkeypatch, tmp_path):
    machine.claude().turn()
    rig.scan()
    scripts = shutil.copytree(database.MIGRATIONS, tmp_path / "migrations")
    monkeypatch.setattr(database, "MIGRATIONS", scripts)
    (scripts / "9999_next.sql").write_text("CREATE TABLE later (a); SELECT no_such_function();")
    with pytest.raises(sqlite3.OperationalError):
        Store(rig.home)
    (scripts / "9999_next.sql").write_text("CREATE TABLE later (a);")
    with Store(rig.home) as store:
        assert store.sessions.backlog(rig.now()).sessions == 1


@pytest.mark.parametrize("break_it", [lambda path: path.write_text("[destinations.team"), os.unlink])
def test_a_broken_or_missing_config_leaves_the_last_good_one_in_force(machine, endpoint, break_it):
    skip = '[[rules]]\naction = "skip"\nagents = ["codex"]'
    machine.send_to(endpoint.url, more=skip)
    machine.start_daemon()
    break_it(machine.state / "config.toml")
    wait_until(lambda: "last good config" in machine.problems())
    skipped, sent = machine.codex().turn(), machine.claude().turn()
    wait_until(lambda: endpoint.revisions(sent.id) and machine.logged("skipped"))
    machine.send_to(endpoint.url, more=skip)
    wait_until(lambda: machine.problems() == "")
    assert (machine.states(skipped), machine.archived()) == (["skipped"], {})


def test_a_full_disk_is_reported_and_work_resumes_unaided(machine, endpoint, namespace, request):
    if "TEST_MAY_MOUNT" not in os.environ:
        again = [*namespace, sys.executable, "-m", "pytest", "-q", "-n0", request.node.nodeid]
        result = subprocess.run(
            again,
            env=os.environ | {"TEST_MAY_MOUNT": "1", "HOME": "/nowhere"},
            cwd=request.config.rootpath,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout
        return
    cache = (machine.state / "cache").readlink()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=700", "none", machine.state], check=True)
    (machine.state / "cache").symlink_to(cache)
    machine.send_to(endpoint.url)
    daemon, first = machine.start_daemon(), machine.claude().turn()
    wait_until(lambda: machine.states(first) == ["sent"])
    with suppress(OSError):
        (machine.state / "filler").write_bytes(bytes(5_000_000))
    log = machine.claude().turn()
    wait_until(lambda: machine.logged("stalled") or machine.logged("problem") or machine.logged("crashed"))
    assert "is full" in machine.problems()
    (machine.state / "filler").unlink()
    wait_until(lambda: endpoint.revisions(log.id))
    assert daemon.poll() is None
    machine.stop_daemons()
    assert not (machine.state / "state.db-wal").exists()

    with suppress(OSError):
        (machine.state / "filler").write_bytes(bytes(5_000_000))
    log, daemon = machine.claude().turn(), machine.start_daemon(wait=False)
    wait_until(lambda: "no space to write" in (machine.home / "daemon.log").read_text() or daemon.poll())
    (machine.state / "filler").unlink()
    wait_until(lambda: endpoint.revisions(log.id) or daemon.poll())
    assert daemon.poll() is None
    machine.stop_daemons()
    subprocess.run(["umount", "--lazy", machine.state], check=True)


def test_withdraw_does_not_claim_to_have_deleted_what_a_lost_state_sent(machine, endpoint):
    log = machine.claude().turn()
    machine.send_to(endpoint.url)
    machine.sync()
    (machine.state / "state.db").unlink()
    machine.sync()
    assert "may still be there" in machine.run("withdraw", log.id, status=1).stderr


def test_a_stalled_daemon_says_so_and_goes_on_when_it_can(machine):
    machine.start_daemon()
    wait_until(lambda: machine.json("status")["daemon"]["lastScanAt"])
    salt = (machine.state / "salt").read_bytes()
    (machine.state / "salt").write_bytes(b"")
    machine.configure("settle_seconds = 1")
    wait_until(lambda: "salt is damaged" in machine.problems())
    (machine.state / "salt").write_bytes(salt)
    machine.claude().turn()
    wait_until(lambda: machine.archived() and not machine.problems())


def test_a_write_past_the_file_size_limit_is_tried_again(machine, endpoint):
    log = machine.claude().turn(reply=random.Random(1).randbytes(1_000_000).hex(" ", 2))
    machine.send_to(endpoint.url)
    machine.run("doctor", status=None)  # It compiles the rules, whose cache is past the limit too.
    machine.prefix = ["sh", "-c", 'ulimit -f 1500; exec "$@"', "sh"]
    assert "File too large" in machine.sync(status=1).stderr
    machine.prefix = []
    machine.sync()
    assert endpoint.revisions(log.id) == [1]


def test_any_work_deletes_the_cache_of_a_session_that_has_long_been_left_alone(machine):
    (machine.state / "cache/sessions").mkdir(exist_ok=True)
    old, recent = (machine.state / f"cache/sessions/{name}-{os.getpid()}" for name in ("old", "recent"))
    for path, days in ((old, 15), (recent, 13)):
        path.touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
    machine.claude().turn()
    machine.sync()
    assert (old.exists(), recent.exists()) == (False, True)
