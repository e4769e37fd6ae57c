"""The real daemon, a real server on loopback, and logs written as they watch."""

import json
import os
import signal
import socket
import subprocess
import time

import jsonschema
import psutil
import pytest

from tests.support.logs import token
from tests.support.machine import COMMAND, texts, wait_until

QUICK = "settle_seconds = 0.2"


def test_a_session_arrives_once_settled_again_when_resumed_and_not_when_touched(machine, endpoint):
    machine.send_to(endpoint.url, top="settle_seconds = 2", backfill=False)
    machine.start_daemon(AGENTSYNC_KEY="a-key")  # The log folder does not exist yet.
    log = machine.claude(finished=False).turn(f"Deploy with {token()}")
    (first,) = wait_until(lambda: endpoint.attempts)
    assert first.at >= log.path.stat().st_mtime + 2
    assert token().encode() not in first.body
    assert first.headers["Authorization"] == "Bearer a-key"
    assert first.headers["Idempotency-Key"] == first.transcript["transcriptId"]
    jsonschema.validate(first.transcript, json.loads(machine.run("schema").stdout))

    log.turn("And again.")
    wait_until(lambda: endpoint.revisions(log.id) == [1, 2])
    assert "And again." in texts(endpoint.transcripts[1])

    log.touch()
    later = machine.codex(finished=False).turn()
    wait_until(lambda: endpoint.revisions(later.id) and machine.states(log) == ["sent"])
    assert len(endpoint.attempts) == 3
    assert "Deploy" not in (machine.home / "daemon.log").read_text()


def test_with_no_config_sessions_are_archived_privately_with_secrets_masked(machine):
    log = machine.claude().turn(f"Deploy with {token()}")
    machine.start_daemon()
    (transcript,) = wait_until(machine.archived).values()
    assert texts(transcript)[0].startswith("Deploy with [REDACTED:")
    wait_until(lambda: machine.states(log, destination="archive") == ["sent"])
    machine.stop_daemons()
    for path in machine.state.rglob("*"):
        if not path.is_symlink():
            assert path.stat().st_mode & 0o077 == 0, path
            assert path.is_dir() or token().encode() not in path.read_bytes()


def test_an_open_turn_waits_for_idle_seconds(machine, endpoint):
    machine.send_to(endpoint.url, top=f"{QUICK}\nidle_seconds = 600")
    machine.start_daemon()
    busy, done = machine.claude(finished=False).prompt("Think hard."), machine.claude(finished=False).turn()
    wait_until(lambda: endpoint.revisions(done.id))
    assert machine.delivery(busy)["reason"] == "its agent still has it open"
    machine.send_to(endpoint.url, top=f"{QUICK}\nidle_seconds = 1")
    wait_until(lambda: endpoint.revisions(busy.id))


def test_a_second_daemon_names_the_first_and_sigterm_exits_0(machine):
    first = machine.start_daemon()
    assert f"pid {first.pid}" in machine.run("run", status=1).stderr
    assert machine.json("status")["daemon"].items() >= {"running": True, "pid": first.pid}.items()
    first.terminate()
    assert first.wait(30) == 0
    assert machine.json("status")["daemon"].items() >= {"running": False, "pid": None}.items()


def test_status_may_race_the_very_first_start(machine):
    askers = [subprocess.Popen([COMMAND, "status"], env=machine.environment, stdout=-3) for _ in range(3)]
    daemon = machine.start_daemon()
    assert [asker.wait() for asker in askers] == [0, 0, 0]
    assert (daemon.poll(), machine.problems()) == (None, "")


def test_the_daemon_acts_on_decisions_and_a_pause_outlasts_a_restart(machine, endpoint):
    log = machine.claude().turn()
    machine.send_to(endpoint.url, approve="manual")
    machine.run("pause")
    machine.start_daemon()
    wait_until(lambda: machine.states(log) == ["held"])
    machine.run("approve", log.id)
    machine.stop_daemons()
    machine.start_daemon()
    machine.sync()
    assert (machine.json("status")["daemon"]["paused"], endpoint.attempts) == (True, [])
    machine.run("resume")
    wait_until(lambda: endpoint.revisions(log.id))


def test_the_worker_exits_when_there_is_nothing_to_do(machine):
    machine.claude().turn()
    daemon = psutil.Process(machine.start_daemon().pid)
    wait_until(machine.archived)
    wait_until(lambda: not daemon.children())


@pytest.mark.parametrize("abstract", [False, True])
def test_systemd_is_told_of_readiness_status_progress_and_the_stop(machine, abstract):
    if abstract and not os.path.exists("/proc/self/net/unix"):
        pytest.skip("abstract sockets are Linux's")
    name = f"@agentsyncd-test-{os.getpid()}-{time.time_ns()}" if abstract else "notify"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(name.replace("@", "\0"))
        manager.settimeout(60)

        def hear(line):
            while line not in manager.recv(4096).decode().split("\n"):
                pass

        daemon = machine.start_daemon(NOTIFY_SOCKET=name, WATCHDOG_USEC="600000")
        for line in ("READY=1", "STATUS=Watching", "WATCHDOG=1", "WATCHDOG=1"):
            hear(line)
        daemon.terminate()
        hear("STOPPING=1")


def test_sighup_reloads(machine):
    daemon = machine.start_daemon()
    daemon.send_signal(signal.SIGHUP)
    wait_until(lambda: machine.logged("reloaded"))
    assert daemon.poll() is None


def test_under_launchd_a_bad_config_is_waited_out_and_the_log_goes_to_a_file(machine):
    machine.claude().turn()
    machine.configure("nonsense = 1")
    log = machine.home / "Library/Logs/agentsyncd.log"
    machine.start_daemon("--wait-for-config", "--log-file", log, wait=False)
    wait_until(lambda: log.exists() and "nonsense" in log.read_text())
    assert "nonsense" in machine.problems()
    assert machine.archived() == {}
    machine.configure("")
    wait_until(machine.archived)


def test_a_desktop_notification_says_that_sessions_wait(machine, endpoint):
    for name in ("notify-send", "osascript"):
        (machine.folder("bin") / name).write_text(f'#!/bin/sh\necho "$@" >> {machine.home}/shown\n')
        (machine.home / "bin" / name).chmod(0o755)
    machine.claude().turn("A private title")
    machine.send_to(endpoint.url, approve="manual", top="notify = true")
    machine.start_daemon(PATH=str(machine.home / "bin"))
    shown = wait_until(lambda: (machine.home / "shown").exists() and (machine.home / "shown").read_text())
    assert "agentsyncd review" in shown
    assert "private" not in shown
