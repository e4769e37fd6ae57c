"""Turns the logs of one Claude Code session into events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from agentsyncd.adapters import json_repair, logfile, named_paths
from agentsyncd.adapters.building import add_tokens
from agentsyncd.adapters.claude_code import attachments, forks, messages, replies, sidecars
from agentsyncd.adapters.claude_code.discovery import agent_id, conversations, is_warmup
from agentsyncd.adapters.claude_code.ordered_log import Log
from agentsyncd.adapters.claude_code.records import TITLES, TOOL_USES, Block, Body, Record, text_of
from agentsyncd.adapters.claude_code.tools import Tools
from agentsyncd.adapters.contract import AdapterContext, DetectedSession, LogFile
from agentsyncd.adapters.fields import count_unknown, dig, remember, string, title_from, utc_time
from agentsyncd.transcript import Event, Message, Reasoning, ToolCall, ToolResult, Transcript

_IGNORED_TYPES = """
    progress api-request api-request-shape api-request-blob api-request-route call-started cost-state
    file-history-snapshot file-history-delta last-prompt mode permission-mode atis-latch tools-used tag
    agent-color agent-setting attribution-snapshot content-replacement bridge-session
"""
_IGNORED = frozenset((*_IGNORED_TYPES.split(), *TITLES))
_BOUNDARIES = ("compact_boundary", "microcompact_boundary")
_SPAWNERS = ("Task", "Agent")
_ASK = "AskUserQuestion"
_SAID = ("text", "image", "document")
"""The blocks of a reply that the model said. Any other, such as `fallback`, is a notice of the API."""
_BLOCKED_PROMPT = "\nOriginal prompt:"
_DEEPEST = 16
"""Subagents nested deeper than this follow the conversation instead of sitting inside it."""


class SessionLogs:
    """The files of a session, and what stays known of them from one pass to the next."""

    def __init__(self, ref: DetectedSession, ctx: AdapterContext) -> None:
        self.ref = ref
        self.limits = limits = ctx.limits
        self.ctx = ctx
        sidecars.check_subagents_listed(ref)
        logs = conversations(ref, limits)
        main = logs.pop("", [])
        self.main = Log(main, limits, ctx.cache) if main else None
        self._originals = set(forks.originals(main[0], self.main.first, limits)) if self.main else set()
        self.subagents: dict[str, list[LogFile]] = {}
        self.spawned_by: dict[str, str] = {}
        self._indexed: dict[str, Log] = {}
        for files in logs.values():
            logfile.check_readable(files[0])
            if not is_warmup(files[0], limits):
                thread = agent_id(files[0].path) or "agent"
                while thread in self.subagents:
                    thread += "+"
                self.subagents[thread] = files
                if call_id := sidecars.spawning_call(files[0], limits):
                    self.spawned_by[call_id] = thread

    def subagent(self, thread: str) -> Log:
        if thread not in self._indexed:
            self._indexed[thread] = Log(self.subagents[thread], self.limits)
        return self._indexed[thread]

    def read(self, transcript: Transcript) -> Iterator[Event]:
        """Start a pass over the session's events."""
        transcript.provenance.ancestors.update((transcript.source.adapter, each) for each in self._originals)
        if self.main is None:
            transcript.provenance.missing_files.add(f"{self.ref.id}.jsonl")
        return _Pass(self, transcript).events()


class _Pass:
    """One reading of a session: its main log, with each subagent spliced in."""

    def __init__(self, logs: SessionLogs, transcript: Transcript) -> None:
        self._logs = logs
        self._transcript = transcript
        self._session = transcript.session
        self._provenance = transcript.provenance
        self._tools = Tools(transcript, logs.ctx)
        self._awaited: dict[str, str] = {}
        """The tool of each recent call whose result holds more than output."""
        self._cwd: str | None = None
        self._replies: dict[str, tuple[int, int, int, int]] = {}
        self._untold = dict.fromkeys(logs.subagents, False)
        """The subagents whose events are yet to come, and whether the call that began each was taken back."""

    def events(self) -> Iterator[Event]:
        return chain.from_iterable(self._threads())

    def _threads(self) -> Iterator[Iterator[Event]]:
        if (main := self._logs.main) is not None:
            self._session.title = main.title
            yield self._log_events(main, None, False, 0)
        while self._untold:
            yield self._subagent_events(next(iter(self._untold)), False, 0)

    def _subagent_events(self, thread: str, abandoned: bool, depth: int) -> Iterator[Event]:
        abandoned |= self._untold.pop(thread)
        log = self._logs.subagent(thread)
        yield from self._log_events(log, thread, abandoned, depth + 1)
        log.release()

    def _log_events(self, log: Log, thread: str | None, taken_back: bool, depth: int) -> Iterator[Event]:
        self._transcript.metrics.unreadable_lines += log.unreadable
        main, inline = self._logs.main, _InlineThreads()
        abandoned, rewound = taken_back, log.tree.abandoned
        for position, record in log:
            if record.uuid:
                if thread and main is not None and record.uuid in main.tree:
                    continue  # A subagent that was forked opens with a copy of its parent's history.
                abandoned = taken_back or rewound[position] > 0
            self._learn(record)
            own_thread = thread
            if record.is_sidechain and not thread:
                own_thread, abandoned = inline.place(record)
            if record.type in _IGNORED:
                if record.custom_title:
                    self._provenance.note_typed(record.custom_title)
                continue
            for event in self._record_events(record, position in log.absorbed):
                if self._untold and depth < _DEEPEST and (spawned := self._spawned(event, record, abandoned)):
                    yield from self._subagent_events(spawned, abandoned, depth)
                event.timestamp = utc_time(record.timestamp)
                event.thread, event.abandoned = own_thread, abandoned
                if type(event) is ToolCall and event.name == "Task" and not own_thread:
                    inline.called(event)
                elif type(event) is Message and not (
                    self._session.title or own_thread or record.is_tool_traffic()
                ):
                    self._entitle(event)
                yield event

    def _entitle(self, message: Message) -> None:
        if message.role == "user" and not message.abandoned and not message.file_contents:
            self._session.title = title_from(message.text)

    def _spawned(self, event: Event, record: Record, abandoned: bool) -> str | None:
        """The subagent whose events go just before this one: the result of the call that started it."""
        if type(event) is ToolCall:
            if (thread := self._logs.spawned_by.get(event.call_id)) and thread in self._untold:
                self._untold[thread] = abandoned
        elif type(event) is ToolResult:
            thread = self._logs.spawned_by.get(event.call_id)
            if not thread and b'"agentId"' in bytes(record.tool_use_result):
                thread = string(dig(json_repair.loads(record.tool_use_result), "agentId"))
            if thread in self._untold:
                return thread
        return None

    def _learn(self, record: Record) -> None:
        """Note what a record says of the session: its directory, version and ancestors."""
        transcript, session = self._transcript, self._session
        if record.cwd and record.cwd != self._cwd:
            self._cwd = record.cwd
            transcript.provenance.directories.add(record.cwd)
            session.environment.cwd = session.environment.cwd or record.cwd
        if not transcript.source.agent_version and record.version:
            transcript.source.agent_version = record.version
        origin = record.forked_from.session_id if record.forked_from else record.request_session_id
        if origin and origin != session.id:
            session.forked_from_id = origin
            transcript.provenance.ancestors.add((transcript.source.adapter, origin))
        if record.uuid:
            if record.is_landmark():
                transcript.provenance.record_ids.add(record.uuid)
            if record.session_id and record.session_id != session.id:
                transcript.provenance.ancestors.add((transcript.source.adapter, record.session_id))

    def _record_events(self, record: Record, absorbed: bool) -> Iterable[Event]:
        kind, body = record.type, record.message
        if body is not None and body.content is not None:
            if kind == "assistant":
                return self._assistant_events(record, body, body.content)
            if kind == "user":
                return self._user_events(record, body.content)
        if kind == "attachment":
            return attachments.to_messages(record, self._transcript)
        if kind == "system":
            return self._system_events(record)
        if kind == "queue-operation":
            return self._queue_events(record, absorbed)
        self._learn_metadata(record)
        return ()

    def _system_events(self, record: Record) -> Iterator[Message]:
        text = text_of(record.content)
        if record.subtype in _BOUNDARIES:
            yield Message(role="system", text=text or "Conversation compacted")
        elif record.subtype == "local_command" and text.lstrip().startswith("<command-"):
            yield from messages.from_record(Record(), text, self._provenance)
        elif text:
            self._provenance.note_typed(text.partition(_BLOCKED_PROMPT)[2])  # A hook refused the prompt.
            yield messages.context(text)

    def _queue_events(self, record: Record, absorbed: bool) -> Iterable[Message]:
        """Return a queued prompt if this is its only trace. One never delivered can still opt out."""
        if absorbed:
            return messages.from_record(record, record.content or "", self._provenance)
        for message in messages.messages(record.content or ""):
            if message.role == "user":
                self._provenance.note_typed(message.text)
        return ()

    def _learn_metadata(self, record: Record) -> None:
        provenance = self._transcript.provenance
        if record.type in ("relocated", "worktree-state"):
            places = [dig(record.worktree_session, key) for key in ("originalCwd", "worktreePath")]
            provenance.directories.update(filter(None, map(string, [record.relocated_cwd, *places])))
        elif record.type == "pr-link":
            if record.pr_url and "/pull/" in record.pr_url:
                provenance.remotes.add(record.pr_url.partition("/pull/")[0])
        elif record.type in ("", "user", "assistant"):
            self._transcript.metrics.unreadable_lines += 1
        else:
            count_unknown(self._transcript, record.type)

    def _user_events(self, record: Record, content: str | list[Block]) -> Iterator[Event]:
        if isinstance(content, list):
            blocks, content = content, []
            for block in blocks:
                if block.type == "tool_result":
                    yield (result := self._result(block, record))
                    if (result.is_error or result.call_id in self._awaited) and (
                        words := self._words_in(result, record)
                    ):
                        self._provenance.paths.update(named_paths.mentioned(words))
                        yield Message(role="user", text=words)
                else:
                    content.append(block)
        if record.plan_content is not None:
            agent = self._transcript.source.adapter
            sources = set(messages.plan_sources(record)) - {self._session.id}
            self._provenance.ancestors.update((agent, each) for each in sources)
        if content:
            yield from messages.from_record(record, content, self._provenance)

    def _words_in(self, result: ToolResult, record: Record) -> str:
        """Return what a person said in a call's result, if anything."""
        if not result.is_error:
            return replies.answers(result.output, record) if self._awaited[result.call_id] == _ASK else ""
        words = replies.refusal(result.output)
        self._provenance.note_typed(words)
        return "" if words.startswith(replies.CLARIFY) else words

    def _result(self, block: Block, record: Record) -> ToolResult:
        text = block.content
        if not isinstance(text, str):
            text = msgspec.json.encode(text).decode() if isinstance(text, dict) else text_of(text)
        if text.startswith(sidecars.PERSISTED):
            text = sidecars.full_output(
                text, record, self._logs.ref, self._logs.limits, self._provenance.missing_files
            )
        if self._awaited.get(block.tool_use_id) in _SPAWNERS:
            thread = string(dig(json_repair.loads(record.tool_use_result), "agentId"))
            if thread and thread not in self._logs.subagents:
                self._provenance.missing_files.add(f"agent-{thread}.jsonl")
        return self._tools.result(block.tool_use_id, text, bool(block.is_error))

    def _assistant_events(self, record: Record, body: Body, content: str | list[Block]) -> Iterator[Event]:
        if body.model == "<synthetic>" or record.is_api_error_message:
            if text := text_of(content):
                yield Message(role="system", text=text)
            return
        self._count_tokens(body)
        for block in [Block("text", content)] if isinstance(content, str) else content:
            if block.type in TOOL_USES:
                if block.name == _ASK or block.name in _SPAWNERS:
                    remember(self._awaited, block.id, block.name)
                yield self._tools.call(block.id, block.name, block.input)
            elif block.type in ("thinking", "redacted_thinking"):
                if block.thinking:
                    yield Reasoning(text=block.thinking, model=body.model)
            elif block.tool_use_id:
                yield self._result(block, record)
            elif block.type not in _SAID and not block.text:
                yield Message(role="system", text=block.as_text())
            elif text := block.as_text():
                yield Message(role="assistant", text=text, model=body.model)

    def _count_tokens(self, body: Body) -> None:
        """Add a reply's tokens once. Each of its records repeats them, the earlier perhaps too low."""
        if (usage := body.usage) is None:
            return
        now = usage.totals()
        before = self._replies.get(body.id or "")
        if before and now <= before:
            return
        if body.id:
            remember(self._replies, body.id, now)
        output, total, read, written = (
            new - old for new, old in zip(now, before or (0, 0, 0, 0), strict=True)
        )
        add_tokens(self._transcript, input=total, output=output, cache_read=read, cache_write=written)


class _InlineThreads:
    """Finds the subagents that version 1.0 writes into the main log, each begun by its call's prompt."""

    def __init__(self) -> None:
        self._places: dict[str, tuple[str, bool]] = {}
        self._prompts: dict[int, bool] = {}

    def called(self, call: ToolCall) -> None:
        remember(self._prompts, hash(string(dig(call.input, "prompt"))), call.abandoned)

    def place(self, record: Record) -> tuple[str, bool]:
        """The record's thread, and whether the call that began it was taken back."""
        place = self._places.get(record.parent_uuid or "")
        if place is None:
            abandoned = self._prompts.get(hash(text_of(record.said)), False)
            place = (record.agent_id or record.uuid or "sidechain", abandoned)
        if record.uuid:
            remember(self._places, record.uuid, place)
        return place
