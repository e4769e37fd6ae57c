"""A fact that cannot be found out holds the session, is named, and is looked at again."""

import os
import shutil
import threading

import pytest

from agentsyncd import git
from agentsyncd.pipeline.facts import disk
from tests.support.projects import checkout, rule

ACME = rule("skip", remotes=["example.com/acme"])


def test_an_unreadable_config_or_folder_holds_until_it_can_be_read(machine, endpoint, unprivileged):
    ours = checkout(machine.folder("ours"), "git@example.com:us/a.git")
    closed = machine.folder("closed/deep")
    (closed / ".agentsyncignore").touch()
    logs = [machine.claude(ours).turn(), machine.claude(closed).turn()]
    (ours / ".git/config").chmod(0)
    closed.parent.chmod(0)
    machine.send_to(endpoint.url, archive=True, more=ACME)
    machine.sync()
    assert (machine.states(*logs), endpoint.attempts, machine.archived()) == (["held", "held"], [], {})
    problems = machine.problems()
    assert f"{ours}/.git/config cannot be read" in problems
    assert f"{closed.parent} cannot be read" in problems

    (ours / ".git/config").chmod(0o600)
    closed.parent.chmod(0o700)
    machine.sync()
    assert (machine.states(*logs), machine.problems()) == (["sent", "skipped"], "")


@pytest.mark.parametrize("closed", ["main", "tree", "tree/client"])
def test_a_marker_over_a_named_file_counts_though_a_folder_was_unreadable(
    machine, endpoint, unprivileged, closed
):
    main, tree = machine.folder("main/.git/worktrees/tree").parents[2], machine.folder("tree")
    (main / ".git/worktrees/tree/commondir").write_text("../..\n")
    (tree / ".git").write_text(f"gitdir: {main}/.git/worktrees/tree\n")
    (machine.folder("tree/client/marked") / ".agentsyncignore").touch()
    logs = [
        machine.claude(tree).turn().tool("Read", {"file_path": f"{tree}/client/{name}/plan.md"})
        for name in ("marked", "open")
    ]
    machine.send_to(endpoint.url, profile="raw-min")
    (machine.home / closed).chmod(0)
    machine.sync()
    assert (machine.states(*logs), endpoint.attempts) == (["held", "held"], [])
    assert "cannot be read" in machine.problems()

    (machine.home / closed).chmod(0o700)
    machine.sync()
    assert (machine.states(*logs), machine.problems()) == (["held", "sent"], "")


def test_the_daemon_looks_again_by_itself(machine, rig, endpoint):
    config = checkout(machine.project) / ".git/config"
    config.write_text('[remote "origin"\n')
    log = machine.claude().turn()
    machine.send_to(endpoint.url, more=ACME)
    rig.step()
    rig.scan()
    assert rig.states(log) == ["held"]
    config.write_text("")
    rig.step(300)
    assert rig.states(log) == ["sent"]


def test_a_folder_that_fails_after_approval_stops_the_upload(machine, rig, endpoint):
    log = machine.claude().turn()
    machine.send_to(endpoint.url)
    rig.home.paused.touch()
    rig.step()
    machine.project.rmdir()
    machine.project.symlink_to(machine.project)
    rig.home.paused.unlink()
    rig.work()
    assert (rig.states(log), endpoint.attempts) == (["held"], [])


def test_a_config_is_opened_only_for_a_rule_and_a_blocked_open_holds(machine, rig, endpoint, monkeypatch):
    answered, opened, read = threading.Event(), [], git.read_config

    def wait_for_the_user(path):
        opened.append(path)
        answered.wait()
        return read(path)

    monkeypatch.setattr(git, "read_config", wait_for_the_user)
    monkeypatch.setattr(disk, "BLOCKED_SECONDS", 0.3)
    checkout(machine.project, "git@example.com:us/a.git")
    first = machine.claude().turn()
    machine.send_to(endpoint.url)
    rig.step()
    assert (rig.states(first), opened) == (["sent"], [])

    second = machine.claude().turn()
    machine.send_to(endpoint.url, more=ACME)
    rig.step()
    assert rig.states(second) == ["held"]
    assert f"{machine.project}/.git does not answer" in machine.problems()
    answered.set()
    for ended in disk._blocked.values():
        ended.wait()
    rig.step()
    assert rig.states(second) == ["sent"]


def test_a_deleted_project_is_decided_by_what_was_seen_there(machine, endpoint):
    ours = checkout(machine.folder("ours"), "git@example.com:us/a.git")
    theirs = checkout(machine.folder("theirs"), "git@example.com:acme/a.git")
    folders = [ours, theirs, machine.folder("plain")]
    for folder in folders:
        machine.claude(folder).turn()
    machine.send_to(endpoint.url, more=ACME)
    machine.sync()
    logs = [machine.claude(folder).turn() for folder in folders]
    for folder in folders:
        shutil.rmtree(folder)
    machine.sync()
    assert (machine.states(*logs), machine.problems()) == (["sent", "skipped", "sent"], "")


def test_a_deleted_project_holds_nothing_that_no_rule_asks_about(machine, endpoint):
    log = machine.claude(machine.home / "long/gone").turn()
    machine.send_to(endpoint.url, more=rule("skip", paths=["~/clients/**"]))
    machine.sync()
    assert machine.states(log) == ["sent"]


@pytest.mark.parametrize(("uses_markers", "state"), [(True, "held"), (False, "sent")])
def test_a_log_that_does_not_tell_its_project_may_be_beneath_a_marker(machine, endpoint, uses_markers, state):
    log = machine.codex()
    log.path.write_text(log.path.read_text().replace(str(machine.project), ""))
    log.cwd = ""
    log.turn()
    machine.claude().turn()
    if uses_markers:
        (machine.project / ".agentsyncignore").touch()
    machine.send_to(endpoint.url, archive=True)
    machine.sync()
    assert machine.states(log) + machine.states(log, destination="archive") == [state, "sent"]


@pytest.mark.parametrize("action", ["skip", "hold"])
def test_a_pattern_that_can_never_match_holds_what_the_rest_of_its_rule_matches(machine, endpoint, action):
    logs = [machine.codex().turn(), machine.claude().turn()]
    machine.send_to(endpoint.url, more=rule(action, remotes=["!github.com/acme/*"], agents=["codex"]))
    machine.sync()
    assert machine.states(*logs) == ["held", "sent"]
    assert "'!github.com/acme/*' can never match" in machine.run("config", "check").stderr
    assert "'!github.com/acme/*' can never match" in machine.problems()


def test_logs_in_a_folder_that_cannot_be_listed_are_not_taken_to_be_gone(machine, endpoint, unprivileged):
    log = machine.claude(finished=False).prompt("Go on.")
    machine.send_to(endpoint.url)
    machine.sync()
    os.chmod(log.path.parent, 0)
    machine.sync(status=1)
    assert machine.states(log) == ["active"]
