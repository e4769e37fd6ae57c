"""The Transcript: one session of any agent, normalized. This module does no I/O."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

__all__ = [
    "SCHEMA_VERSION",
    "Environment",
    "Event",
    "Excerpt",
    "Message",
    "Metrics",
    "Provenance",
    "Reasoning",
    "Repo",
    "Session",
    "Source",
    "ToolCall",
    "ToolResult",
    "Transcript",
    "iso_time",
]

SCHEMA_VERSION = "0.1.0"
_NOSYNC = re.compile(r"#nosync(?![A-Za-z0-9])", re.IGNORECASE)

Count = Annotated[int, Meta(ge=0)]
Time = Annotated[str, Meta(pattern=r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$", description="UTC")]
Name = Annotated[str, Meta(min_length=1)]


def iso_time(seconds: float) -> str:
    """A Unix time as a Transcript spells it: `2026-01-31T09:30:00.000Z`."""
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


class Excerpt(Struct, frozen=True):
    """A part of an event that is the contents of a file. `Excerpt()` is all of its text or output.

    `path` leads through a tool call's `input` to one value. `start` and `end` narrow a string to a range
    of characters. The excerpts of one string are in order and do not overlap.
    """

    path: tuple[str | int, ...] = ()
    start: int = 0
    end: int | None = None


_null: Callable[[], None] = type(None)
"""As a default factory, it makes an optional field be written as null, not omitted."""


class _Event(Struct, kw_only=True, tag_field="type", rename="camel", omit_defaults=True, gc=False):
    seq: Count = -1
    timestamp: Time | None = field(default_factory=_null)
    thread: str | None = None
    abandoned: bool = False
    # For the privacy stage alone; never written out.
    file_contents: tuple[Excerpt, ...] = ()


class Message(_Event, kw_only=True, tag="message"):
    """What a person typed (`user`), the model said (`assistant`), or the agent itself added (`system`)."""

    role: Literal["user", "assistant", "system"]
    text: str
    model: str | None = None


class Reasoning(_Event, kw_only=True, tag="reasoning"):
    """The model's thinking, where the log has it in the clear."""

    text: str
    model: str | None = field(default_factory=_null)


class ToolCall(_Event, kw_only=True, tag="tool_call"):
    """A tool's use. `parentCallId` names the call whose script made this one."""

    call_id: str
    name: str
    input: Any
    native_name: str | None = None
    parent_call_id: str | None = None
    by_user: bool = False


class ToolResult(_Event, kw_only=True, tag="tool_result"):
    """What the call with the same `callId` gave back. A call may have none, or several."""

    call_id: str
    output: str
    is_error: bool


Event = Message | Reasoning | ToolCall | ToolResult


class Source(Struct, kw_only=True, rename="camel"):
    """The agent that wrote the log, and the adapter that read it."""

    agent: Name
    agent_version: str | None = None
    adapter: str
    adapter_version: str


class Repo(Struct, kw_only=True):
    """The git repository that the session began in."""

    name: str | None = None
    remote: str | None = None
    commit: str | None = None


class Environment(Struct, kw_only=True):
    """Where the session began."""

    os: str | None = None
    shell: str | None = None
    cwd: str | None = None
    repo: Repo = field(default_factory=Repo)


class Session(Struct, kw_only=True, rename="camel"):
    """Which session this is. A session that is resumed comes again with a higher `revision`."""

    id: Name
    revision: Annotated[int, Meta(ge=1)] = 1
    title: str | None = None
    started_at: Time | None = None
    ended_at: Time | None = None
    captured_at: Time | None = None
    parent_id: str | None = None
    forked_from_id: str | None = None
    environment: Environment = field(default_factory=Environment)


class Metrics(Struct, kw_only=True, rename="camel"):
    """Totals. The cache figures are parts of `inputTokens`; tokens are null where the log has none."""

    event_count: Count = 0
    message_count: Count = 0
    tool_call_count: Count = 0
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    unreadable_lines: Count = 0
    unknown_records: Count = 0


class Submitter(Struct, kw_only=True, rename="camel"):
    """Who sent it, as far as the profile lets the recipient know."""

    key_id: str | None
    pseudonym: str
    identity_linked: bool


class Privacy(Struct, kw_only=True, rename="camel"):
    """What was done to the session before it left. `findings` counts masks by detector."""

    profile: str
    redaction_applied: bool
    anonymization_applied: bool
    findings: dict[str, Count]
    rules_version: str


class Envelope(Struct, kw_only=True, rename="camel"):
    """A written Transcript, less its events."""

    schema_version: Annotated[str, Meta(pattern=r"^0\.1\.\d+$")]
    transcript_id: Annotated[str, Meta(pattern=r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$")]
    source: Source
    session: Session
    submitter: Submitter | None = None
    privacy: Privacy | None = None
    metrics: Metrics


class Document(Envelope, kw_only=True):
    """One session of a coding agent, normalized."""

    events: list[Event]


class Provenance(Struct, kw_only=True):
    """What policy and privacy need to know of a session. None of it is written out."""

    directories: set[str] = set()
    """Every working directory, a command's own included."""
    remotes: set[str] = set()
    """Git remotes, as the log spells them."""
    ancestors: set[tuple[str, str]] = set()
    """(adapter id, session id) of each session that this one was forked, spawned or imported from."""
    record_ids: set[str] = set()
    """Ids that a copy of this history would keep. Sessions of one adapter that share one are related."""
    people: set[str] = set()
    """Names and addresses of the user that the log gives outside its events, such as the git author."""
    unknown_types: set[str] = set()
    """The names of the record types counted in `Metrics.unknown_records`."""
    paths: set[str] = set()
    """Paths named outside tool calls, such as by `@file`. A relative one is under one of `directories`."""
    children: set[tuple[str, str]] = set()
    """(adapter id, session id) of each separately logged session whose output is in this one."""
    missing_files: set[str] = set()
    """A name for each file that is gone and that the events would be read from, such as the main log."""
    project_unknown: bool = False
    """The log does not tell where the session ran, though `directories` may hold some command's own."""
    opted_out: bool = False
    """Whether a person typed `#nosync`, in a `user` message or in text given to `note_typed`."""

    def note_typed(self, text: str) -> None:
        """Look for `#nosync` in something that a person typed.

        An adapter calls this for typed text that becomes no `user` message, such as a prompt never delivered.
        """
        self.opted_out = self.opted_out or _NOSYNC.search(text) is not None


class Transcript:
    """A session whose events stream from its log, so that memory does not follow its size.

    `read` is called for each pass over `events` and must give the same events each time. It may fill in
    `session`, `source`, `provenance`, and the token and damage figures in `metrics`, as it goes. `metrics`
    starts afresh with each pass; everything is final once one pass has ended.
    """

    def __init__(
        self, source: Source, session: Session, read: Callable[[Transcript], Iterable[Event]]
    ) -> None:
        self.source = source
        self.session = session
        self.metrics = Metrics()
        self.provenance = Provenance()
        self._read = read
        self._kept: list[Event] | None = None

    @property
    def events(self) -> Iterator[Event]:
        """A new pass over the events, numbered and counted. Treat them as read-only."""
        return self._stream() if self._kept is None else iter(self._kept)

    def keep(self, events: list[Event]) -> None:
        """Serve later passes from `events`, which is one whole pass, and read the log no more."""
        self._kept = events

    def _stream(self) -> Iterator[Event]:
        self.metrics = metrics = Metrics()
        first = last = None
        for event in self._read(self):
            event.seq = metrics.event_count
            metrics.event_count += 1
            if type(event) is Message:
                metrics.message_count += 1
                if event.role == "user":
                    self.provenance.note_typed(event.text)
            metrics.tool_call_count += type(event) is ToolCall
            if at := event.timestamp:
                first = at if first is None or at < first else first
                last = at if last is None or at > last else last
            yield event
        self.session.started_at = self.session.started_at or first
        self.session.ended_at = self.session.ended_at or last or self.session.started_at
