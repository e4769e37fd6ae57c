"""The first pass over a session: whether its events have changed, and what policy needs from them."""

from __future__ import annotations

import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from agentsyncd.adapters.registry import context_for, installed
from agentsyncd.config.home import session_cache_path
from agentsyncd.config.profiles import Profile
from agentsyncd.errors import AgentSyncError
from agentsyncd.pipeline import fingerprints, states
from agentsyncd.pipeline.context import PipelineContext
from agentsyncd.pipeline.facts import opt_out
from agentsyncd.pipeline.facts.gather import ProjectReader, facts_in_log, with_earlier
from agentsyncd.pipeline.facts.named_paths import NamedPaths
from agentsyncd.policy.decide import watched_patterns
from agentsyncd.policy.facts import Facts
from agentsyncd.store.rows import Reading, SessionRow
from agentsyncd.transcript import Event, Message, Provenance, ToolCall, Transcript

LONG_BYTES = 4_000_000
KEEP_BYTES = 12_000_000
"""A session with fewer bytes of events than this stays in memory for the later passes."""


@dataclass(frozen=True)
class EventSummary:
    """What one pass over the events leaves."""

    event_hashes: bytes
    has_conversation: bool

    @property
    def events_hash(self) -> str:
        return fingerprints.events_hash(self.event_hashes)


def summarize_events(
    transcript: Transcript,
    salt: bytes = b"",
    on_call: Callable[[ToolCall], None] | None = None,
    share: Callable[[Iterator[Event]], object] | None = None,
) -> EventSummary:
    """Make one pass over the events, and keep them in memory if they are few. `share` joins in the pass."""
    hasher = fingerprints.EventHasher(salt)
    kept: list[Event] = []
    size = 0
    conversation = False

    def events() -> Iterator[Event]:
        nonlocal size, conversation
        for event in transcript.events:
            size += hasher.add(event)
            if size <= KEEP_BYTES:
                kept.append(event)
            else:
                kept.clear()
            if type(event) is Message:
                conversation = conversation or event.role != "system"
            else:
                conversation = True
                if on_call and type(event) is ToolCall:
                    on_call(event)
            yield event

    the_pass = events()
    if share:
        share(the_pass)
    deque(the_pass, maxlen=0)
    if size <= KEEP_BYTES:
        transcript.keep(kept)
    return EventSummary(bytes(hasher.hashes), conversation)


_FOUND_BY_READING = (
    "read_log_version",
    "events_hash",
    "reading",
    "facts",
    "started_at",
    "directory",
    "unknown_types",
    "error",
    "error_key",
)
UNKNOWN_TYPES_KEPT = 20


class SessionReader:
    """Reads one session at most once, and keeps what it found until `record` saves it."""

    def __init__(
        self,
        ctx: PipelineContext,
        session: SessionRow,
        profiles: Collection[Profile],
        projects: ProjectReader | None = None,
    ) -> None:
        """`profiles` are all that it may be redacted under. The sessions of one batch share `projects`."""
        self._ctx = ctx
        self.profiles = profiles
        self.session = session
        """As `read` leaves it; `record` saves it."""
        self._summary: EventSummary | None = None
        self._provenance = Provenance()
        self._parent: str | None = None
        self._projects = projects or ProjectReader(ctx.store, ctx.config)

    @cached_property
    def transcript(self) -> Transcript:
        agent = self.session.agent
        if agent not in installed().adapters:
            raise AgentSyncError(f"the adapter {agent} is not installed, or could not be loaded")
        keeps = all(profile.content.file_contents for profile in self.profiles)
        key = self.cache_key and self.cache_key + f"\0adapter {installed().version(agent)}".encode()
        cache = session_cache_path(self._ctx.store.home.cache, key) if key else None
        context = replace(context_for(agent, self._ctx.config), keeps_file_contents=keeps, cache=cache)
        return installed().adapters[agent].parse(self.session.ref, context)

    @cached_property
    def cache_key(self) -> bytes | None:
        """The key under which the work on a long log is cached, for when it has grown."""
        session = self.session
        is_long = session.size > LONG_BYTES
        return fingerprints.cache_key(self._ctx.salt, session.agent, session.session_id) if is_long else None

    def _patterns(self) -> set[str]:
        return watched_patterns(self._ctx.config.rules, self._ctx.config.profiles.values())

    def is_needed(self) -> bool:
        """Return whether the stored facts are out of date, or do not answer the rules in force."""
        session = self.session
        if not session.facts or session.read_log_version != session.log_version:
            return True
        read_by = session.reading and session.reading.adapter_version
        if not session.facts.has_conversation and read_by != installed().version(session.agent):
            return True  # This version may understand it.
        return not self._patterns() <= session.facts.named.keys() or opt_out.can_be_answered(session.facts)

    @property
    def is_done(self) -> bool:
        return self._summary is not None

    def read(self, share: Callable[[Iterator[Event]], object] | None = None) -> EventSummary:
        """Make the first pass, unless it has been made. `share` is given its events."""
        if self._summary:
            return self._summary
        session = self.session
        named = NamedPaths(self._patterns(), lambda: self.transcript.provenance, self._projects)
        self._summary = found = summarize_events(self.transcript, self._ctx.salt, named, share)
        self._provenance = replace(self.transcript.provenance, ancestors=self._ancestors())
        # A parent's log need not name a sub-agent whose report it holds. `#nosync` is about the child alone.
        self._parent = None if self._provenance.opted_out else self.transcript.session.parent_id
        facts = facts_in_log(
            self.transcript,
            named.matches(),
            has_conversation=found.has_conversation,
            written_at=session.written_at,
        )
        event_count = len(found.event_hashes) // fingerprints.EVENT_HASH_BYTES
        names_marked = opt_out.is_any_marked(self._ctx.store, named.folders())
        facts = replace(facts, event_count=event_count, names_marked_file=names_marked)
        facts = with_earlier(facts, session.facts)
        self.session = replace(
            session,
            read_log_version=session.log_version,
            events_hash=found.events_hash,
            reading=self._reading(facts),
            facts=facts,
            started_at=facts.started_at,
            directory=self.transcript.session.environment.cwd or session.directory,
            opt_out=session.opt_out or (opt_out.BY_MESSAGE if self._provenance.opted_out else None),
            unknown_types=_plain_names(self.transcript.provenance.unknown_types),
        )
        self.look_at_disk()
        return found

    def _reading(self, facts: Facts) -> Reading:
        """Describe this reading. A lost file, or a corrected adapter, changes the events but adds no work."""
        session, earlier = self.session, self.session.reading
        reading = Reading(
            sizes=tuple(file.size for file in session.files),
            missing_files=len(self._provenance.missing_files),
            adapter_version=installed().version(session.agent),
        )
        if not (earlier and session.facts and session.events_hash and self._summary):
            return reading
        if self._summary.events_hash == session.events_hash:
            return replace(reading, same_as=earlier.same_as)
        is_corrected = reading.adapter_version != earlier.adapter_version
        is_poorer = len(reading.sizes) < len(earlier.sizes) or reading.missing_files > earlier.missing_files
        # A corrected adapter may find more files. In a shared file, sizes say nothing of one session.
        has_same_files = not (session.change_token or Counter(earlier.sizes) - Counter(reading.sizes))
        has_shrunk = sum(reading.sizes) <= sum(earlier.sizes) and facts.ended_at <= session.facts.ended_at
        is_same_log = session.read_log_version == session.log_version
        if (is_corrected or is_poorer) and (is_same_log or has_same_files or has_shrunk):
            return replace(reading, same_as=(*earlier.same_as, session.events_hash))
        return reading

    def look_at_disk(self) -> None:
        """Update the facts that can change without the log: links, git remotes and opt-out markers."""
        if self.session.facts:
            facts = self._projects.complete(self.session.facts)
            opted_out = self.session.opt_out or (opt_out.BY_MARKER if facts.marker is True else None)
            self.session = replace(self.session, facts=facts, opt_out=opted_out)

    def release(self) -> None:
        """Let go of the events, so that the next session is read into the same memory."""
        vars(self).pop("transcript", None)

    def record(self) -> SessionRow:
        """Save what was found, and return the session's row as it then is."""
        store, session = self._ctx.store, self.session
        with store.write():
            if self._summary:
                store.relatives.add_ancestors(session.id, self._provenance.ancestors)
                store.relatives.add_children(session.id, self._provenance.children)
                if self._parent and (parent := store.sessions.find(session.agent, self._parent)):
                    store.relatives.add_children(parent.id, [(session.agent, session.session_id)])
                store.relatives.add_record_ids(
                    session.id, fingerprints.record_id_hashes(session.agent, self._provenance.record_ids)
                )
            store.sessions.add_directories(session.id, opt_out.directories_of(session.facts))
            current = store.sessions.get(session.id)
            if session.opt_out and not current.opt_out:
                states.record_opt_out(store, current, session.opt_out)
            return store.sessions.update(
                current,
                **{field: getattr(session, field) for field in _FOUND_BY_READING},
                opt_out=current.opt_out or session.opt_out,
                opening_ids_read=current.opening_ids_read or bool(self._summary),
            )

    def _ancestors(self) -> set[tuple[str, str]]:
        declared = (self.transcript.session.parent_id, self.transcript.session.forked_from_id)
        return self.transcript.provenance.ancestors | {
            (self.session.agent, each) for each in declared if each
        }


def _plain_names(names: set[str]) -> tuple[str, ...]:
    """Return only what looks like a type's name: in a damaged log, any text may stand in that place."""
    plain = sorted(name for name in names if re.fullmatch(r"[a-z_./:-]{1,60}", name, re.IGNORECASE))
    return tuple(plain[:UNKNOWN_TYPES_KEPT])
