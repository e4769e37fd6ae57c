import subprocess

import pytest

from tests.support.logs import token
from tests.support.machine import COMMAND
from tests.support.terminal import printed_on_terminal

HOSTILE = "\x1b]0;owned\x07\x1b[2J\x9b31m\u202e [bold]markup[/bold]\rUser"


def test_json_is_the_very_bytes_before_and_after_they_are_sent(machine, endpoint):
    machine.send_to(endpoint.url, approve="manual", archive=True)
    log = machine.claude().turn(f"Café {token()}")
    machine.sync()
    before = machine.run("show", log.id[:8], "--json")
    machine.run("approve", log.id)
    machine.sync()

    assert (before.stdout.encode(), before.stderr) == (endpoint.attempts[0].body, "")
    assert machine.run("show", log.id, "--json").stdout == before.stdout
    assert machine.json("show", log.id, "--to", "archive")["privacy"]["profile"] == "raw-min"


def test_it_reads_like_a_conversation(machine):
    log = machine.claude().turn(f"Push with {token()}", "Pushing.")
    log.tool("Bash", {"command": "git add .\ngit push", "env": {"CI": 1}}, "rejected")
    machine.sync()
    shown = machine.run("show", log.id).stdout

    order = ["\nUser", "with [REDACTED:github-token:1]", "\nAssistant", "Bash call", "\n      git push\n"]
    order += ["env.CI: 1", "Bash result", "rejected"]
    for text in order:
        _, found, shown = shown.partition(text)
        assert found, text


def test_on_a_terminal_it_is_paged_and_wrapped_and_its_text_stays_text(machine):
    log = machine.claude().turn(f"{HOSTILE} {token()} " + "word " * 60).tool(HOSTILE, {HOSTILE: 1}, HOSTILE)
    machine.sync()
    screen = printed_on_terminal(machine, "show", log.id, PAGER="sed s/^/paged:/")

    assert not set(screen) & set("\x1b\x07\x9b\u202e")
    assert r"\x1b[2J" in screen
    assert "[bold]markup[/bold]" in screen
    assert max(len(line.removeprefix("paged:")) for line in screen.splitlines() if "word" in line) <= 80
    assert screen.startswith("paged:")


def test_masks_are_highlighted_on_a_terminal_alone(machine):
    log = machine.claude().turn(f"Push with {token()}")
    machine.sync()
    assert "\x1b[43m[REDACTED" in printed_on_terminal(machine, "show", log.id, NO_COLOR="", PAGER="less")
    assert "\x1b" not in machine.run("show", log.id).stdout


def test_with_nothing_to_show_it_gives_the_state_the_reason_and_another_copy(machine, endpoint):
    machine.send_to(endpoint.url, archive=True, more='[[rules]]\naction = "skip"\ndestinations = ["team"]')
    log = machine.claude().turn()
    machine.sync()
    result = machine.run("show", log.id, "--json", status=1)
    assert result.stdout == ""
    assert "skipped for team (matches skip rule 1)" in result.stderr
    assert "--to archive" in result.stderr


def test_a_copy_that_was_changed_or_deleted_is_not_shown(machine):
    log = machine.claude().turn()
    machine.sync()
    [copy] = (machine.state / "archive").glob("*/*.gz")
    copy.write_bytes(copy.read_bytes()[:-20])
    assert "changed or damaged" in machine.run("show", log.id, status=1).stderr
    copy.unlink()
    assert "no longer in" in machine.run("show", log.id, status=1).stderr


@pytest.mark.parametrize("form", [[], ["--json"], ["--html"]])
def test_a_reader_that_stops_early_gets_no_error(machine, form):
    log = machine.claude().turn("line\n" * 100_000)
    machine.sync()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "show", log.id, *form], env=machine.environment, **pipes) as show:
        assert show.stdout.read(10)
        show.stdout.close()
        assert show.stderr.read() == b""
