"""What the daemon and `status` say of a backlog."""

import os
import pty
import re
import subprocess
import sys
import time

from agentsyncd.cli.progress import progress
from agentsyncd.daemon.pidfile import sole_instance
from agentsyncd.files import locked
from agentsyncd.pipeline.backlog import follow_backlog
from agentsyncd.pipeline.prepare import Preparer
from tests.support.machine import wait_until


def test_a_terminal_shows_progress_and_then_where_the_sessions_are(machine):
    for _ in range(3):
        machine.claude().turn()
    ours, theirs = pty.openpty()
    with subprocess.Popen([machine.command, "run"], env=machine.environment, stderr=theirs) as daemon:
        os.close(theirs)
        shown = b""
        try:
            while b"service install" not in shown:
                shown += os.read(ours, 4096)
        finally:
            daemon.terminate()
    os.close(ours)
    assert b"Catching up: 0 of 3 sessions" in shown
    assert b"archive: 3 sent (~/.agentsync/archive)" in shown


def test_a_service_logs_one_line_when_it_has_caught_up(machine):
    machine.claude().turn()
    machine.start_daemon()
    (line,) = wait_until(lambda: machine.logged("caught up"))
    assert (line["sessions"], len(machine.archived())) == (1, 1)
    assert line["counts"] == {"archive": {"sent": 1}}
    assert machine.json("status")["daemon"]["backlog"] is None


def test_status_shows_the_progress(machine, rig):
    for _ in range(4):
        machine.claude().turn()
    rig.scan()
    follow_backlog(rig.store, time.time() - 30)
    Preparer(rig.context()).prepare(map(rig.store.sessions.get, rig.store.sessions.ready(rig.now(), 1)))
    with sole_instance(rig.home):
        backlog = machine.json("status")["daemon"]["backlog"]
        assert "Catching up: 1 of 4 sessions" in machine.run("status").stdout
        assert "compil" not in machine.run("status").stdout.replace(str(machine.home), "")
        with locked(rig.home.lock("compile")):
            assert "Compiling the rules" in machine.run("status").stdout
    assert backlog["bytes"] == 4 * backlog["bytesDone"]
    assert backlog["secondsLeft"] >= 90


def test_a_progress_bar_never_shows_a_total_that_it_was_not_given(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with progress("Exporting") as advance:
        advance(1, 7)
    assert set(re.findall(r"\d+/(\d+)", capsys.readouterr().err)) == {"7"}
