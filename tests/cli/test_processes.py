"""Each command once as a real process. Their rules are tested in process."""

import json

from agentsyncd.cli import SECTIONS

TESTED_AS_PROCESSES_ELSEWHERE = {"run", "review", "server", "ui"}


def test_every_command_runs_as_a_process(machine, endpoint):
    used = set(TESTED_AS_PROCESSES_ELSEWHERE)

    def run(command, *arguments, **options):
        used.add(command)
        result = machine.spawn(command, *arguments, **options)
        assert not list(machine.state.glob("*.db-wal")), "a database was left open"
        return result

    first, second = machine.claude().turn("Rename the widget."), machine.codex().turn()
    run("login", "a-key", "--endpoint", endpoint.url, "--name", "team")
    machine.send_to(endpoint.url, approve="manual", archive=True)
    assert "is valid" in run("config", "check").stdout
    assert len(json.loads(run("detect", "--json").stdout)) == 2
    assert "widget" in run("parse", first.id).stdout
    assert "already takes" in run("allow", "codex").stderr
    run("pause")
    run("resume")
    assert "2 held" in run("sync").stderr
    run("backup", "enable")
    assert "holds no session" in run("restore", "--all").stderr
    assert "held" in run("list").stdout
    assert "widget" in run("show", first.id).stdout
    assert "widget" in run("search", "widgets").stdout
    assert "widget" in run("grep", "widget").stdout
    assert run("secrets", "--json").stdout.strip() == "[]"
    run("reject", first.id)
    run("retry", first.id)
    run("approve", second.id)
    run("submit", first.id, "--yes")
    assert json.loads(run("status", "--json").stdout)["destinations"][1]["counts"]["sent"] == 1
    assert "Exported 1 session" in run("export", "--out", "dataset").stderr
    assert "1 sent session holds" in run("mask", "widget").stderr
    assert "Imported 0 sessions" in run("import", ".agentsync/archive").stderr
    assert "deleted revision 1" in run("resend", "--all", "--yes").stderr
    assert "deleted" in run("log").stdout
    assert "1 revision deleted" in run("withdraw", first.id).stderr
    assert json.loads(run("doctor", "--json", status=None).stdout)["checks"]
    assert json.loads(run("schema").stdout)
    assert "agentsyncd" in run("completion", "bash").stdout
    assert "agentsyncd" in run("service", "print", "systemd").stdout
    assert "Forgot the key" in run("logout").stderr
    assert used == {command for section in SECTIONS.values() for command in section}
