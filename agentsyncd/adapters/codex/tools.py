"""Codex's tool calls and results, with the file contents in them marked."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from msgspec import Struct

from agentsyncd.adapters import repair
from agentsyncd.adapters.codex import outputs, script
from agentsyncd.adapters.codex.records import Entry, Payload
from agentsyncd.adapters.contents.inputs import input_marks
from agentsyncd.adapters.contents.marks import Marks, Span, excerpts, patch_spans
from agentsyncd.adapters.contents.shell import analyze, command_marks
from agentsyncd.adapters.values import dig, placeholder, remember, string
from agentsyncd.transcript import Event, Excerpt, ToolCall, ToolResult

ENDINGS = {
    **dict.fromkeys(("CommandExecution", "exec_command_end"), "shell"),
    **dict.fromkeys(("FileChange", "patch_apply_end"), "apply_patch"),
    **dict.fromkeys(("McpToolCall", "mcp_tool_call_end", "DynamicToolCall"), "mcp"),
}
"""The interface's records of a call that has ended, and the kind of tool that each is for."""

_SHELLS = frozenset({"shell", "shell_command", "exec_command", "container.exec", "local_shell"})
_NO_FILES = frozenset(
    {
        "update_plan",
        "view_image",
        "web_search",
        "tool_search",
        "image_generation",
        "request_user_input",
        "list_dir",
    }
    | {
        "spawn_agent",
        "wait_agent",
        "close_agent",
        "resume_agent",
        "send_input",
        "send_message",
        "followup_task",
    }
    | {"list_agents", "create_goal", "get_goal", "update_goal"}
)
_PATCH_COMMAND = re.compile(r"\s*(?:cd [^\n&]{1,500}&&\s*)?apply_?patch\s*(?:<<|['\"]\*\*\* Begin)")
_PATCH_REPORT = re.compile(
    r"Success\. Updated the following files:|[^\n]{0,80}Failed to find expected lines in "
)
_USER_SHELL = re.compile(r"<command>\n?(.*?)\n?</command>\s*<result>\n?", re.S)


class _Call(Struct, gc=False):
    """What a call's results will need."""

    prints: bool = False
    holds_contents: bool = False
    is_patch: bool = False
    failed: bool | None = None
    typed: str = ""
    """What was sent to a terminal, which will echo it."""


class Tools:
    def __init__(self, deepest: int, enter: Callable[[str], object]) -> None:
        self._deepest = deepest
        self._enter = enter
        """Told of each directory that a command runs in."""
        self._calls: dict[str, _Call] = {}
        self._running: dict[str, _Call] = {}
        self._script: str | None = None
        self._unnamed: Counter[str] = Counter()
        self._last_call = ""
        self._user_command_logged = False

    def inherit(self, item: Payload) -> None:
        """Note a parent's call, so that its late ending is not taken for one of this thread's."""
        if item.call_id:
            remember(self._calls, item.call_id, _Call(prints=True))

    def _made_up_id(self, name: str) -> str:
        self._unnamed[name] += 1
        return f"{name}-{self._unnamed[name]}"

    def call(self, item: Payload) -> ToolCall:
        name = item.name or item.type.removesuffix("_call")
        arguments = item.input if item.input is not None else item.action
        if item.arguments is not None:
            arguments = self._decoded(item.arguments)
        self._last_call = item.call_id or item.id or self._made_up_id(name)
        event = self._call(self._last_call, name, arguments, mcp=(item.namespace or "").startswith("mcp"))
        if item.namespace:
            event.native_name = f"{item.namespace.removesuffix('__')}__{name}"
        return event

    def _decoded(self, arguments: Any) -> Any:
        if isinstance(arguments, str):
            with suppress(ValueError, RecursionError):
                if len(arguments) <= self._deepest or not repair.nests_deeper(
                    arguments.encode(), self._deepest
                ):
                    return repair.loads(arguments)
        return arguments

    def _call(self, call_id: str, native: str, arguments: Any, *, mcp: bool = False) -> ToolCall:
        state = _Call()
        name, marks = self._judge("" if mcp else native, arguments, state)
        name = name or native
        state.holds_contents, state.is_patch = bool(marks), name == "apply_patch"
        remember(self._calls, call_id, state)
        if name == "exec":
            self._script = call_id
        native_name = native if native != name else None
        return ToolCall(
            call_id=call_id, name=name, input=arguments, native_name=native_name, file_contents=marks
        )

    def _judge(self, name: str, arguments: Any, state: _Call) -> tuple[str, Marks]:
        """The Transcript's name for the tool and the marks for its input. Fills in `state`."""
        if name in _SHELLS and isinstance(arguments, dict):
            return self._judge_command(arguments, state)
        if name == "apply_patch":
            return name, excerpts(patch_spans(arguments)) if isinstance(arguments, str) else _patch_marks(
                arguments
            )
        if name == "exec" and isinstance(arguments, str):
            found = script.analyze(arguments)
            state.prints = found.prints
            for directory in found.directories:
                self._enter(directory)
            return name, excerpts(found.spans)
        if name == "write_stdin" and isinstance(arguments, dict):
            return "shell", self._judge_typing(arguments, state)
        if name == "wait":
            state.prints = self._running.get(f"cell {dig(arguments, 'cell_id')}", _Call(prints=True)).prints
            return name, ()
        if name in _NO_FILES:
            if string(dig(arguments, "message")).startswith("gAAAA"):  # A task, encrypted for a sub-agent.
                arguments["message"] = placeholder("encrypted_content", None)
            return name, ()
        state.prints = True
        return "shell" if name in _SHELLS else name, input_marks(arguments)

    def _judge_command(self, arguments: dict[str, Any], state: _Call) -> tuple[str, Marks]:
        key = "cmd" if "cmd" in arguments else "command"
        command = arguments.get(key)
        marks, state.prints = command_marks(command, key)
        if (
            directory := arguments.get("workdir")
            or arguments.get("working_directory")
            or arguments.get("cwd")
        ):
            self._enter(string(directory))
        words = command if isinstance(command, list) and command else [command]
        is_patch = words[0] in ("apply_patch", "applypatch") or _PATCH_COMMAND.match(string(words[-1]))
        return "apply_patch" if is_patch else "shell", marks

    def _judge_typing(self, arguments: dict[str, Any], state: _Call) -> Marks:
        """What is typed into a process may be a file's text, a password, or a command that prints a file."""
        process = self._running.get(f"session {arguments.get('session_id')}", _Call(prints=True))
        typed = string(arguments.get("chars")).strip("\x03\x04 \t\r\n")
        if typed:
            process.prints = process.prints or "\n" in typed or "open(" in typed or analyze(typed).prints
        state.prints, state.typed = process.prints, "" if process.prints else typed[:1000]
        return (Excerpt(("chars",)),) if typed else ()

    def result(self, item: Payload) -> ToolResult:
        return self._result(item.call_id or item.id or self._last_call, outputs.read(item.output))

    def _result(self, call_id: str, output: outputs.Output) -> ToolResult:
        state = self._calls.get(call_id) or _Call(prints=True)
        if output.running:
            remember(self._running, output.running, state)
        failed = state.failed if output.failed is None else output.failed
        failed = output.reads_as_failure if failed is None else failed
        spans = _result_spans(state, output, failed)
        marks = excerpts(spans) if spans else ()
        return ToolResult(call_id=call_id, output=output.text, is_error=failed, file_contents=marks)

    def ending(self, item: Payload, entry: Entry) -> Iterator[Event]:
        """It adds a status to a call that is known. Otherwise it is the only record of the call."""
        kind = ENDINGS[item.type]
        failed = bool(item.exit_code) or item.success is False or item.status in ("failed", "declined")
        result = repair.loads(item.result) if kind == "mcp" else None
        if isinstance(result, dict):
            failed = failed or "Err" in result or bool(result.get("isError") or dig(result, "Ok", "isError"))
        if item.cwd:
            self._enter(item.cwd)
        call_id = item.call_id or item.id or self._made_up_id(kind)
        if known := self._calls.get(call_id):
            known.failed = failed
            return
        fields = entry.fields()
        name, arguments, text = _nested_call(kind, fields.get("item") or fields, result)
        call = self._call(call_id, name, arguments, mcp=kind == "mcp")
        if item.source == "user_shell":
            call.by_user = self._user_command_logged = True
        elif self._script:
            call.parent_call_id = self._script
            if self._calls[call_id].prints and (parent := self._calls.get(self._script)):
                parent.prints = True
        yield call
        yield self._result(call_id, outputs.Output(text, failed=failed))

    def user_command(self, text: str) -> list[Event] | None:
        """The call and result in a `<user_shell_command>`, or None if they cannot be made out."""
        if self._user_command_logged:
            self._user_command_logged = False
            return []
        if not (found := _USER_SHELL.match(text, max(0, text.find("<command>")))):
            return None
        call = self._call(self._made_up_id("user_shell"), "shell", {"command": found[1]})
        call.by_user = True
        result = text[found.end() :].rpartition("</result>")[0].removesuffix("\n")
        return [call, self._result(call.call_id, outputs.read(result))]


def _patch_marks(arguments: Any) -> Marks:
    changes = dig(arguments, "changes")
    if not isinstance(changes, dict):
        return input_marks(arguments)
    return tuple(
        Excerpt(("changes", path, key))
        for path, change in changes.items()
        if isinstance(change, dict)
        for key, value in change.items()
        if value and key not in ("type", "move_path")
    )


def _nested_call(kind: str, item: Any, result: Any) -> tuple[str, Any, str]:
    """The name, input and output of a call that only its ending records."""
    streams = string(dig(item, "stdout")) + string(dig(item, "stderr"))
    if kind == "shell":
        arguments = {"command": dig(item, "command"), "workdir": local_path(string(dig(item, "cwd"))) or None}
        return kind, arguments, string(dig(item, "aggregated_output")) or streams
    if kind == "apply_patch":
        return kind, {"changes": dig(item, "changes")}, streams
    invocation = dig(item, "invocation") or item
    error = string(dig(result, "Err") or dig(item, "error", "message"))
    text = error or outputs.mcp_text(dig(result, "Ok") or result)
    return string(dig(invocation, "tool")) or kind, dig(invocation, "arguments"), text


def local_path(location: str) -> str:
    """A path as it is, or the one in a `file://` URI."""
    if not location.startswith("file://"):
        return location
    path = unquote("/" + location[7:].partition("/")[2])
    return path[1:] if path[2:3] == ":" else path


def _quotes_input(output: outputs.Output, failed: bool) -> bool:
    """Errors quote a command that could not be started, and a patch that did not apply."""
    return (failed and output.failed is None) or "Failed to find expected lines" in output.text


def _result_spans(state: _Call, output: outputs.Output, failed: bool) -> list[Span]:
    text, body = output.text, output.body
    spans = [(len("Command: "), output.echo_end - 1)] if output.echo_end and state.holds_contents else []
    if state.is_patch and not state.prints:
        report = _PATCH_REPORT.match(text, body)
        if report and failed and "\n" in text[body:]:
            spans.append((text.index("\n", body) + 1, len(text)))
        elif failed and not report:
            spans.append((body, len(text)))
    elif state.prints or (state.holds_contents and _quotes_input(output, failed)):
        spans.append((body, len(text)))
    elif state.typed and (echo := text.find(state.typed, body)) >= 0:
        spans.append((echo, echo + len(state.typed)))
    return spans
