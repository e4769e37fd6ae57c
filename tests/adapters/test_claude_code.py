import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agentsyncd.adapters.claude_code import ClaudeCodeAdapter, tree
from agentsyncd.testing import without_file_contents
from tests.adapters.logs import (
    FIXTURES,
    ID,
    OTHER,
    claude_log,
    context,
    denied,
    parse,
    result,
    said,
    turn,
    use,
    write,
)

CHAT = (turn("user", "u1", None, "Hello"), turn("assistant", "a1", "u1", "Hi"))
SUBAGENT = f"{ID}/subagents/agent-a1.jsonl"
ASIDE = turn("user", "s1", None, "Look", isSidechain=True, cwd="/elsewhere")


@pytest.fixture
def read(tmp_path):
    def read(*records):
        claude_log(tmp_path, *records)
        return parse(ClaudeCodeAdapter(), tmp_path)

    return read


def test_a_record_waits_for_its_parent_and_a_replay_is_dropped(read):
    lost = turn("user", "u2", "gone", "Again")
    assert said(read(CHAT[1], CHAT[0], *CHAT, lost)) == ["Hello", "Hi", "Again"]


def test_a_cycle_of_parents_loses_nothing(read):
    records = [turn("user", "a", "b", "1"), turn("assistant", "b", "a", "2"), turn("user", "c", "c", "3")]
    assert said(read(*records)) == ["1", "2", "3"]


def test_a_log_too_large_to_keep_reads_like_a_small_one(read):
    padding = [{"type": "progress", "data": "x" * 1_000_000}] * 7
    assert said(read(CHAT[1], *padding, CHAT[0], *CHAT)) == ["Hello", "Hi"]


def test_a_log_of_very_many_records_is_put_in_order_like_a_short_one(read, monkeypatch):
    monkeypatch.setattr(tree, "_FEW", 100)
    padding = [{"type": "progress", "uuid": f"p{n}"} for n in range(2000)]
    again = turn("user", "u2", "a1", "Oops"), turn("user", "u3", "a1", "Again")
    transcript = read(CHAT[1], CHAT[0], *padding, *CHAT, *again)
    assert said(transcript) == ["Hello", "Hi", "Oops", "Again"]
    assert [event.abandoned for event in transcript.events] == [False, False, True, False]


def test_a_field_of_the_wrong_type_costs_that_field(read):
    odd = turn("user", "u2", "a1", [7, {"type": "text", "text": "Kept"}], timestamp=[], cwd=3)
    transcript = read(*CHAT, odd, {"type": "user", "message": 1}, {"type": "novel", "message": 1})
    assert said(transcript) == ["Hello", "Hi", "Kept"]
    assert (transcript.metrics.unreadable_lines, transcript.metrics.unknown_records) == (2, 1)
    assert transcript.provenance.unknown_types == {"novel"}


def test_a_rewind_takes_back_the_subagents_of_its_turn(read, tmp_path):
    claude_log(tmp_path, ASIDE, name=SUBAGENT)
    transcript = read(
        *CHAT,
        turn("user", "u2", "a1", "Regretted"),
        turn("assistant", "a2", "u2", use("c", "Agent")),
        turn("user", "r2", "a2", result("c", "Done"), toolUseResult={"agentId": "a1"}),
        turn("user", "u3", "a1", "Instead"),
    )
    assert [event.abandoned for event in transcript.events] == [False] * 2 + [True] * 4 + [False]
    assert transcript.provenance.directories == {"/shop", "/elsewhere"}
    assert transcript.provenance.record_ids == {"u1", "a1", "u2", "u3", "s1"}


def test_leaving_from_a_second_terminal_takes_nothing_back(read):
    leave = turn("user", "x", "a1", "<command-name>/exit</command-name>")
    assert not any(event.abandoned for event in read(*CHAT, turn("user", "u2", "a1", "More"), leave).events)


def test_only_a_commands_arguments_make_it_the_users(read):
    transcript = read(
        turn("user", "1", None, "<command-message>exit</command-message><command-name>/exit</command-name>"),
        turn("user", "2", "1", "<command-name>/compact</command-name><command-args>#nosync</command-args>"),
    )
    assert said(transcript, "user") == ["/compact #nosync"]


@pytest.mark.parametrize(
    ("name", "arguments", "text", "kept"),
    [
        (
            "Edit",
            {"file_path": "a", "old_string": "BODY", "new_string": "BODY"},
            "Updated a\n1 BODY",
            "Updated a\n…",
        ),
        ("MultiEdit", {"edits": [{"old_string": "BODY", "new_string": "BODY"}]}, "Applied", "Applied"),
        ("NotebookEdit", {"new_source": "BODY"}, "Updated cell with BODY", "…"),
        ("Grep", {"output_mode": "content"}, "Found 2 files BODY", "…"),
        ("Grep", {}, "Found 1 file\na.py", "Found 1 file\na.py"),
        ("mcp__fs__write", {"path": "a", "files": [{"content": "BODY"}]}, "BODY", "…"),
        ("Bash", {"command": "ls"}, "a\n<system-reminder>BODY</system-reminder>", "a\n…"),
        ("TaskOutput", {"task_id": "unseen"}, "BODY", "…"),
    ],
)
def test_tools_file_contents_are_marked(read, name, arguments, text, kept):
    records = (
        turn("assistant", "a", None, use("c", name, **arguments)),
        turn("user", "r", "a", result("c", text)),
    )
    given, got = map(without_file_contents, read(*records).events)
    assert "BODY" not in json.dumps(given)
    assert got == kept


@pytest.mark.parametrize(("command", "kept"), [("tail -f a.log", "…"), ("make", "later")])
def test_polling_a_background_command_is_judged_by_that_command(read, command, kept):
    transcript = read(
        turn("assistant", "1", None, use("c", "Bash", command=command)),
        turn("user", "2", "1", result("c", "Command running in background with ID: b7")),
        turn("assistant", "3", "2", use("d", "BashOutput", bash_id="b7")),
        turn("user", "4", "3", result("d", "later") + result("no call", "BODY")),
    )
    assert [without_file_contents(event) for event in transcript.events][-2:] == [kept, "…"]


def test_a_note_typed_with_a_hash_keeps_it(read):
    assert said(read(turn("user", "u", None, "<user-memory-input>nosync</user-memory-input>"))) == ["#nosync"]


def test_a_stale_entry_in_the_queue_does_not_displace_a_prompt_typed_in_mid_turn(read):
    def queue(operation, content=None):
        return {"type": "queue-operation", "operation": operation, "content": content}

    opening = queue("enqueue", "Stale"), queue("enqueue", "Hello"), queue("dequeue")
    assert said(read(*opening, *CHAT, queue("enqueue", "Also"), queue("remove"))) == ["Hello", "Hi", "Also"]


def test_counts_that_were_saved_as_text_or_floats_are_read(read):
    reply = {"content": "Hi", "usage": {"input_tokens": "7", "output_tokens": 3.0}}
    metrics = read(CHAT[1] | {"message": reply}).metrics
    assert (metrics.input_tokens, metrics.output_tokens, metrics.unreadable_lines) == (7, 3, 0)


def test_an_ide_selection_is_not_what_the_user_typed(read):
    transcript = read(turn("user", "u", None, "<ide_selection>BODY</ide_selection> Explain"))
    assert [(e.role, without_file_contents(e)) for e in transcript.events] == [
        ("system", "…"),
        ("user", "Explain"),
    ]


def test_spilled_output_is_read_by_base_name_and_never_through_a_link(read, tmp_path):
    folder = tmp_path / "projects/-shop" / ID / "tool-results"
    write(folder / "big.txt", b"all of it")
    private = write(tmp_path / "private.txt", b"private")
    (folder / "link.txt").symlink_to(private)
    previews = [f"<persisted-output>\nsaved to: {path}\n" for path in ("/old/big.txt", private, "link.txt")]
    transcript = read(turn("user", "r", None, [result("c", preview)[0] for preview in previews]))
    assert [event.output for event in transcript.events] == ["all of it", *previews[1:]]


def test_provenance_of_recorded_cases():
    def transcripts(name):
        adapter, root = ClaudeCodeAdapter(), FIXTURES / "claude-code/recorded" / name
        return [parse(adapter, root, ref.id) for ref in adapter.detect(context(root))]

    (moved,) = transcripts("moved-2.1.358")
    assert moved.provenance.directories == {"/home/dev/shop", "/home/dev/client-work"}
    assert moved.provenance.people == {"Dana Developer"}
    source, branch = sorted(transcripts("branch-2.1.358"), key=lambda each: bool(each.provenance.ancestors))
    assert branch.provenance.ancestors == {("claude-code", source.session.id)}
    assert branch.provenance.record_ids & source.provenance.record_ids


def test_a_session_gathers_its_files_from_every_project_and_root(tmp_path):
    stale = claude_log(tmp_path / "a", CHAT[0])
    main = claude_log(tmp_path / "b", *CHAT, project="-moved")
    nested = claude_log(tmp_path / "a", ASIDE, name=f"{ID}/subagents/workflows/wf_1/agent-w.jsonl")
    flat = claude_log(tmp_path / "a", ASIDE, name="agent-f.jsonl")
    for name in ("workflows/wf_1/journal.jsonl", "agent-acompact-1.jsonl"):
        claude_log(tmp_path / "a", ASIDE, name=f"{ID}/subagents/{name}")
    adapter = ClaudeCodeAdapter()
    for changed in (None, *(frozenset([str(path)]) for path in (main, nested, flat, main.parent))):
        (ref,) = adapter.detect(context(tmp_path / "a", tmp_path / "b", changed=changed))
        assert [Path(file.path) for file in ref.files] == [main, stale, flat, nested]
        assert ref.title == "Hello"


def test_a_change_lists_its_own_session_alone(tmp_path):
    path = claude_log(tmp_path, *CHAT)
    claude_log(tmp_path, *CHAT, name=f"{OTHER}.jsonl")
    assert [
        ref.id for ref in ClaudeCodeAdapter().detect(context(tmp_path, changed=frozenset([str(path)])))
    ] == [ID]


def test_subagents_without_a_main_log_are_a_session(tmp_path):
    claude_log(tmp_path, ASIDE, name=SUBAGENT)
    assert [(event.thread, event.text) for event in parse(ClaudeCodeAdapter(), tmp_path).events] == [
        ("a1", "Look")
    ]


def test_bad_entries_do_not_stop_detection(tmp_path):
    project = claude_log(tmp_path / "real", *CHAT).parent
    os.mkfifo(project / f"{OTHER}.jsonl")
    os.mkfifo(project / "agent-pipe.jsonl")
    (project / "loop.jsonl").symlink_to("loop.jsonl")
    (project / ID / "subagents").mkdir(parents=True)
    (project / ID / "subagents/cycle").symlink_to(".")
    (tmp_path / "root").symlink_to(tmp_path / "real")
    assert [ref.id for ref in ClaudeCodeAdapter().detect(context(tmp_path / "root"))] == [ID]


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such a name")
def test_an_undecodable_name_gives_an_id_that_can_be_stored(tmp_path):
    claude_log(tmp_path, name=os.fsdecode(b"\xff.jsonl"))
    assert [ref.id for ref in ClaudeCodeAdapter().detect(context(tmp_path))] == ["\ufffd"]


def test_a_subagent_that_vanishes_is_an_error(tmp_path):
    claude_log(tmp_path, *CHAT)
    subagent, adapter = claude_log(tmp_path, ASIDE, name=SUBAGENT), ClaudeCodeAdapter()
    (ref,) = adapter.detect(context(tmp_path))
    subagent.unlink()
    with pytest.raises(FileNotFoundError):
        adapter.parse(ref, context(tmp_path))


def test_a_folder_that_cannot_be_listed_is_reported(tmp_path):
    claude_log(tmp_path, *CHAT)
    folder, adapter = claude_log(tmp_path, ASIDE, name=SUBAGENT).parent, ClaudeCodeAdapter()
    with denied(folder):
        with pytest.raises(PermissionError):
            parse(adapter, tmp_path)
        assert adapter.unlisted() == {str(folder): "Permission denied"}


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_session_is_held_only_by_the_very_process_that_registered_it(tmp_path):
    claude_log(tmp_path, *CHAT)
    adapter, ctx = ClaudeCodeAdapter(), context(tmp_path)
    (ref,) = adapter.detect(ctx)

    def held(pid, started):
        write(tmp_path / "sessions/1.json", {"pid": pid, "sessionId": ID, "procStart": started})
        return adapter.in_use(ref, ctx)

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as agent:
        started = Path(f"/proc/{agent.pid}/stat").read_text().split()[21]
        assert held(agent.pid, started)
        assert not held(agent.pid, "1")
    assert not held(agent.pid, started)
