import codecs
import json
import socket
import tomllib

import pytest

from agentsyncd.config.edit import ConfigEdit
from tests.server.harness import Site
from tests.support.logs import LONG_AGO
from tests.support.machine import wait_until
from tests.support.terminal import on_terminal

KEY = "as_" + "live_" + "0123456789abcdef"
COMMENTED = """\
# Mine.
settle_seconds = 5   # quick

[destinations.disk]
url = '~/transcripts'

# Never these.
[[rules]]
action = "skip"
paths = ["~/clients/**"]
"""


def keys(machine):
    path = machine.state / "credentials"
    return json.loads(path.read_text())["keys"] if path.exists() else {}


def destinations(machine):
    return tomllib.loads((machine.state / "config.toml").read_text())["destinations"]


@pytest.fixture
def dead_url():
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unanswered.getsockname()[1]}"


@pytest.mark.parametrize(("arguments", "stdin"), [([KEY], ""), ([], f"{KEY}\n"), (["-"], f"\ufeff{KEY}\r\n")])
def test_the_key_is_stored_privately_and_the_terms_are_spelled_out(machine, endpoint, arguments, stdin):
    result = machine.run("login", *arguments, "--endpoint", f"{endpoint.url}/", stdin=stdin)

    assert keys(machine) == {endpoint.url: KEY}
    assert (machine.state / "credentials").stat().st_mode & 0o777 == 0o600
    assert destinations(machine) == {"remote": {"url": endpoint.url}}
    assert KEY not in result.stdout + result.stderr
    for words in ("strict", "your prompts", "Left out  tool output, file contents", "until you approve"):
        assert words in result.stderr


def test_the_prompt_hides_the_key(machine, endpoint):
    with on_terminal(machine, "login", "--endpoint", endpoint.url) as terminal:
        terminal.answer("(hidden): ", f"{KEY}\n")
    assert keys(machine) == {endpoint.url: KEY}
    assert KEY not in terminal.screen


@pytest.mark.parametrize(
    "arguments",
    [
        ["URL", KEY],
        ["--endpoint", KEY, "URL"],
        ["--endpoint", "URL", f"{KEY} x"],
        ["--endpoint", "URL"],
        [KEY],
    ],
)
def test_a_mistake_stores_nothing_and_does_not_echo_the_key(machine, endpoint, arguments):
    result = machine.run("login", *[endpoint.url if each == "URL" else each for each in arguments], status=2)
    assert KEY not in result.stdout + result.stderr
    assert keys(machine) == {}
    assert not (machine.state / "config.toml").exists()


def test_a_real_server_checks_the_key(machine, tmp_path, gate_cache):
    site = Site.create("sqlite-folder", tmp_path, gate_cache)
    good = site.key("laptop")
    with site.running() as server:
        assert "refused the key" in machine.run("login", KEY, "--endpoint", server.url, status=1).stderr
        assert (keys(machine), (machine.state / "config.toml").exists()) == ({}, False)
        assert "accepted as laptop" in machine.run("login", good, "--endpoint", server.url).stderr


def test_it_works_offline_with_a_warning(machine, dead_url):
    assert "could not be checked" in machine.run("login", KEY, "--endpoint", dead_url).stderr
    assert keys(machine) == {dead_url: KEY}


def test_what_begins_after_login_is_sent_even_if_nothing_ran_meanwhile(machine, endpoint):
    before = machine.claude(at=LONG_AGO).turn()
    machine.run("login", KEY, "--endpoint", endpoint.url, "--approve", "auto", "--profile", "research")
    after = machine.claude().turn()
    machine.sync()
    assert machine.states(before, after, destination="remote") == ["skipped", "sent"]
    assert endpoint.transcripts[0]["privacy"]["profile"] == "research"


def test_a_running_daemon_follows_login_and_logout(machine, endpoint):
    machine.start_daemon()
    machine.run("login", KEY, "--endpoint", endpoint.url, "--approve", "auto")
    machine.claude().turn()
    wait_until(lambda: endpoint.transcripts)

    assert "Nothing more is sent to remote" in machine.run("logout").stderr
    assert keys(machine) == {}
    meanwhile = machine.claude().turn()
    wait_until(lambda: len(machine.archived()) == 2)
    assert len(endpoint.attempts) == 1

    machine.run("login", f"{KEY}2")
    wait_until(lambda: machine.states(meanwhile, destination="remote") == ["held"])
    machine.claude().turn()
    wait_until(lambda: len(endpoint.transcripts) == 2)
    assert [each.headers["Authorization"] for each in endpoint.attempts] == [
        f"Bearer {KEY}",
        f"Bearer {KEY}2",
    ]


def test_another_server_replaces_one_only_when_named_and_inherits_no_trust(machine, endpoint, dead_url):
    machine.run("login", KEY, "--endpoint", endpoint.url, "--approve", "auto")
    assert "--name" in machine.run("login", "other", "--endpoint", dead_url, status=2).stderr
    machine.run("login", "other", "--endpoint", dead_url, "--name", "remote")
    assert destinations(machine) == {"remote": {"url": dead_url}}
    assert keys(machine) == {dead_url: "other"}


def test_logout_by_name_leaves_the_others_and_can_be_repeated(machine, endpoint, dead_url):
    machine.run("login", KEY, "--endpoint", endpoint.url, "--name", "one")
    machine.run("login", "other", "--endpoint", dead_url, "--name", "two")
    machine.run("logout", "two")
    assert keys(machine) == {endpoint.url: KEY}
    assert [each["name"] for each in machine.json("status")["destinations"]] == ["archive", "one"]
    assert "Nothing to do" in machine.run("logout", "two").stderr
    assert "one, two" in machine.run("logout", "three", status=2).stderr


def test_a_linked_config_stays_linked_and_a_broken_one_untouched(machine, endpoint):
    real = machine.folder("dotfiles") / "agentsync.toml"
    (machine.state / "config.toml").symlink_to(real)
    real.write_text("oops = 1\n")
    machine.run("login", KEY, "--endpoint", endpoint.url, status=78)
    assert (real.read_text(), keys(machine)) == ("oops = 1\n", {})

    real.write_text(COMMENTED)
    real.chmod(0o644)
    machine.run("login", KEY, "--endpoint", endpoint.url)
    assert real.read_text() == f'{COMMENTED}\n[destinations.remote]\nurl = "{endpoint.url}"\n'
    assert real.stat().st_mode & 0o777 == 0o644


def edited(path, data, name, changes):
    path.write_bytes(data)
    edit = ConfigEdit(path)
    edit.change_destination(name, changes)
    edit.save()
    return path.read_bytes()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [(b"", "utf-8"), (codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_LE, "utf-16-le")]
)
def test_an_edit_and_its_undoing_keep_every_other_byte(tmp_path, newline, mark, encoding):
    def saved(text):
        return mark + text.replace("\n", newline).encode(encoding)

    disabled = edited(tmp_path / "config", saved(COMMENTED), "disk", {"enabled": False})
    assert disabled == saved(COMMENTED.replace("scripts'\n", "scripts'\nenabled = false\n"))
    assert edited(tmp_path / "config", disabled, "disk", {"enabled": None}) == saved(COMMENTED)


@pytest.mark.parametrize("name", ["disk", "new.one"])
@pytest.mark.parametrize(
    "text",
    [
        'destinations = { disk = { url = "/a" } }  # note',
        'destinations.disk.url = "/a"  # note\nnotify = true',
        '[destinations]\ndisk = { url = "/a" }  # note\n',
        '[destinations.disk]\nurl = "/a"  # note\n[profiles.p]\n[destinations.archive]\n',
    ],
)
def test_every_spelling_of_the_table_can_be_edited(tmp_path, text, name):
    result = edited(tmp_path / "config", text.encode(), name, {"url": "/b", "enabled": False}).decode()
    assert tomllib.loads(result)["destinations"][name] == {"url": "/b", "enabled": False}
    assert "# note" in result
