"""Pass two: rewrite an analyzed session under one profile, check it, and write the payload."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from isal import isal_zlib
from msgspec.structs import replace

from agentsyncd.config.model import MEGABYTE
from agentsyncd.config.profiles import Profile
from agentsyncd.errors import GateRefused, LimitExceeded
from agentsyncd.files import private_file
from agentsyncd.payload import CredentialCount, Payload, RedactedPayload, RevisionHeader
from agentsyncd.privacy import content
from agentsyncd.privacy.analysis import Analysis
from agentsyncd.privacy.detect.batch import TextBatch, is_scanned
from agentsyncd.privacy.gate import HINT, Gate, GatePass
from agentsyncd.privacy.known_values import KnownValues
from agentsyncd.privacy.masks import STAND_IN
from agentsyncd.privacy.pseudonyms import REPOSITORY, canonical
from agentsyncd.privacy.reuse import Reuse
from agentsyncd.privacy.rewrite import Rewriter, masked_title, rewrite_labels
from agentsyncd.privacy.user_patterns import Allowed
from agentsyncd.privacy.version import rules_version
from agentsyncd.transcript import SCHEMA_VERSION, Event, Message, Privacy, Repo, Session, ToolCall, ToolResult

_MOST_PASSES = 4
_GZIP = 31
_ENCODER = msgspec.json.Encoder()


class _StartOver(Exception):
    """The gate knew a secret that the analysis did not, and copies of it may already have been written."""


class PayloadWriter:
    """Writes a payload's JSON as gzip, in the layout that `payload.py` describes, and hashes it."""

    def __init__(self, file: BinaryIO, max_bytes: int) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._packer = isal_zlib.compressobj(wbits=_GZIP)
        self._lead = b"\n"
        self.size = 0
        self.json_hash, self.file_hash = hashlib.sha256(), hashlib.sha256()

    def begin(self, fields: dict[str, object]) -> None:
        """Write the fields that come before the events."""
        self._write(_without_nul(_ENCODER.encode(fields))[:-1] + b',"events":[')

    def add(self, lines: bytes) -> None:
        """Write some events, as `_lines` gives them."""
        if lines:
            self._write(self._lead + lines)
            self._lead = b",\n"

    def end(self, fields: dict[str, object]) -> None:
        """Write the fields that come after the events, and finish the file."""
        self._write(b"\n]," + _without_nul(_ENCODER.encode(fields))[1:])
        self._write_packed(self._packer.flush())

    def _write(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.size > self._max_bytes:
            raise LimitExceeded(
                f"the redacted session is larger than {self._max_bytes / MEGABYTE:g} MB",
                hint="Raise `max_payload_mb`, or use a profile that keeps less.",
            )
        self.json_hash.update(chunk)
        self._write_packed(self._packer.compress(chunk))

    def _write_packed(self, packed: bytes) -> None:
        self.file_hash.update(packed)
        self._file.write(packed)


def write_payload(
    analysis: Analysis,
    gate: Gate,
    profile: Profile,
    header: RevisionHeader,
    key: bytes,
    path: Path,
    max_bytes: int,
    last_payload: BinaryIO | None = None,
) -> RedactedPayload:
    """Rewrite, check and write a session. Start again whenever the gate finds a secret that was not known."""
    known_values = KnownValues(analysis.known_values)
    for _ in range(_MOST_PASSES):
        attempt = _Pass(analysis, gate, known_values, profile, key)
        try:
            with private_file(path) as file:
                writer = PayloadWriter(file, max_bytes)
                attempt.run(header, writer, last_payload)
        except _StartOver:
            continue
        payload = Payload(
            path=path,
            sha256=writer.json_hash.hexdigest(),
            size=writer.size,
            transcript_id=header.transcript_id,
            agent=analysis.source.agent,
            session_id=attempt.id(analysis.session.id),
            revision=header.revision,
        )
        rewriter = attempt.rewriter
        return RedactedPayload(
            payload=payload,
            file_sha256=writer.file_hash.hexdigest(),
            title=attempt.title
            if profile.redaction.secrets == "all"
            else masked_title(analysis, known_values, profile, key),
            findings=dict(sorted(rewriter.counts.items())),
            secrets=tuple(
                sorted({detector.id for detector in rewriter.known.values() if detector.is_evidence})
            ),
            credential_counts=_credential_counts(known_values, Allowed(profile.redaction.allow)),
        )
    raise GateRefused("the gate went on finding new secrets after they were masked", hint=HINT)


def _lines(events: list[Event]) -> bytes:
    """Return the events as JSON, one on each line."""
    return _without_nul(b",\n".join(map(_ENCODER.encode, events)))


def _without_nul(chunk: bytes) -> bytes:
    """NUL becomes its symbol, U+2400, because servers and their databases refuse it."""
    if rb"\u0000" not in chunk:
        return chunk
    # Split at escaped backslashes: after one, `u0000` is plain text.
    return rb"\\".join(part.replace(rb"\u0000", "\u2400".encode()) for part in chunk.split(rb"\\"))


def _credential_counts(known_values: KnownValues, allowed: Allowed) -> tuple[CredentialCount, ...]:
    times: dict[str, list[str | None]] = {}
    for value, (detector, at) in known_values.items():
        if detector.is_evidence and value not in allowed:
            times.setdefault(detector.id, []).append(at)
    return tuple(
        CredentialCount(detector=name, count=len(seen), first_at=min(filter(None, seen), default=None))
        for name, seen in sorted(times.items())
    )


class _Pass:
    """One attempt to write a payload, with the values that are known when it begins."""

    def __init__(
        self, analysis: Analysis, gate: Gate, known_values: KnownValues, profile: Profile, key: bytes
    ) -> None:
        self._analysis, self._profile, self._key, self._known_values = analysis, profile, key, known_values
        self.rewriter = Rewriter(analysis, known_values, profile, key)
        self._anonymous = profile.anonymization.enabled
        self._was_anonymous = bool(analysis.before and analysis.before.anonymized)
        self.id: Callable[[str], str] = (
            lru_cache(256)(self.rewriter.pseudonyms.id)
            if self._anonymous and not self._was_anonymous
            else str
        )
        # An agent may name a thread or a call after its task. A hash keeps the links, as a mask would not.
        self._inner_id = (
            lru_cache(256)(self._hashed_if_masked) if self.rewriter.words and not self._anonymous else self.id
        )
        self._metrics = replace(analysis.metrics, event_count=0, message_count=0, tool_call_count=0)
        self._gate = GatePass(gate, self.rewriter, known_values)
        self._labels: dict[Any, Any] = {None: None, "": ""}
        self.title: str | None = None

    def run(self, header: RevisionHeader, writer: PayloadWriter, last_payload: BinaryIO | None) -> None:
        """Write the whole payload. Nothing reaches the writer before it has passed the gate."""
        analysis, session = self._analysis, self._analysis.session
        labels = self._gate.cleared(
            rewrite_labels(analysis, self.rewriter), analysis.label_batch, analysis.label_findings
        )
        self._labels.update(zip(analysis.labels, (label.decode() for label in labels), strict=True))
        self.title = self._labels[session.title]
        self._check_ids((session.id, session.parent_id, session.forked_from_id))
        writer.begin(self._head(header))
        reuse = self._reuse()
        for lines in reuse.unchanged(last_payload) if reuse and last_payload else ():
            writer.add(lines)
        for batch, findings in analysis.batches(len(reuse.checkpoints) if reuse else 0):
            plan = content.plan(batch, self._profile.content)
            strings = self._gate.cleared(self.rewriter.rewrite(batch, findings, plan), batch, findings)
            # Once a new start is certain, the rest is read only to learn all that the gate has to say.
            if not self._gate.found_new_secret:
                events = [self._event(batch, number, strings) for number in plan.events]
                del strings  # One event may have many megabytes, and encoding copies it twice more.
                self._check_ids(raw for event in events for raw in _ids_of(event))
                writer.add(lines := _lines(events))
                if reuse and not self._gate.has_taught:
                    reuse.note(lines)
        if self._gate.found_new_secret:
            raise _StartOver
        writer.end(self._tail())
        if reuse:
            reuse.save()

    def _reuse(self) -> Reuse | None:
        analysis = self._analysis
        if not analysis.cache:
            return None
        facts = [
            *((label, self._labels[label]) for label in analysis.event_labels),
            *((value, each.detector, None) for value, each in self._known_values.items()),
        ]
        settings = self._profile, self._key, analysis.sizes
        return Reuse(analysis.cache, analysis, self.rewriter, self._metrics, settings, facts)

    def _hashed_if_masked(self, raw: str) -> str:
        return self.rewriter.pseudonyms.id(raw) if self.rewriter.words.in_text(raw) else raw

    def _check_ids(self, ids: Iterable[str | None]) -> None:
        if not self._anonymous:  # Otherwise they leave as hashes.
            self._gate.check_ids(ids)

    def _event(self, batch: TextBatch, number: int, strings: list[bytes]) -> Event:
        event, first, metrics, label = batch.events[number], batch.firsts[number], self._metrics, self._labels
        event = replace(event, seq=metrics.event_count, file_contents=())
        metrics.event_count += 1
        if event.thread:
            event.thread = self._inner_id(event.thread)
        own = strings[first : batch.firsts[number + 1]]
        is_changed = own != batch.strings[first : first + len(own)]
        if isinstance(event, ToolResult):
            event.call_id = self._inner_id(event.call_id)
            event.output = own[0].decode() if is_changed else event.output
        elif isinstance(event, ToolCall):
            metrics.tool_call_count += 1
            event.call_id, event.name, event.native_name = (
                self._inner_id(event.call_id),
                label[event.name],
                label[event.native_name],
            )
            event.parent_call_id = event.parent_call_id and self._inner_id(event.parent_call_id)
            event.input = _refill(event.input, iter(own)) if is_changed else event.input
        else:
            metrics.message_count += type(event) is Message
            event.text, event.model = own[0].decode() if is_changed else event.text, label[event.model]
        return event

    def _head(self, header: RevisionHeader) -> dict[str, object]:
        source = self._analysis.source
        return {
            "schemaVersion": SCHEMA_VERSION,
            "transcriptId": header.transcript_id,
            "source": replace(source, agent_version=self._labels[source.agent_version]),
            "session": self._session(header),
            "submitter": header.submitter,
        }

    def _session(self, header: RevisionHeader) -> Session:
        session, label = self._analysis.session, self._labels
        place = session.environment
        repo = Repo(name=label[place.repo.name])
        if self.rewriter.hides_repository and repo.name and not STAND_IN.fullmatch(repo.name.encode()):
            repo.name = self.rewriter.pseudonyms.of(REPOSITORY, canonical(place.repo.name or "")).decode()
        if not self._anonymous:
            repo.remote, repo.commit = label[place.repo.remote], label[place.repo.commit]
        return replace(
            session,
            id=self.id(session.id),
            revision=header.revision,
            title=self.title,
            captured_at=header.captured_at,
            parent_id=session.parent_id and self.id(session.parent_id),
            forked_from_id=session.forked_from_id and self.id(session.forked_from_id),
            environment=replace(
                place, os=label[place.os], shell=label[place.shell], cwd=label[place.cwd], repo=repo
            ),
        )

    def _tail(self) -> dict[str, object]:
        privacy = Privacy(
            profile=self._profile.name,
            redaction_applied=True,
            anonymization_applied=self._anonymous or self._was_anonymous,
            findings=dict(sorted(self.rewriter.counts.items())),
            rules_version=rules_version(),
        )
        return {"privacy": privacy, "metrics": self._metrics}


def _ids_of(event: Event) -> tuple[str | None, ...]:
    return event.thread, getattr(event, "call_id", None), getattr(event, "parent_call_id", None)


def _refill(value: Any, strings: Iterator[bytes]) -> Any:
    """A tool's input with its strings replaced, in the order in which the batch collected them."""
    if isinstance(value, dict):
        refilled: dict[str, Any] = {}
        for item in value.values():
            key = next(strings).decode()
            if key in refilled:  # Two spellings of one name.
                key += f"~{len(refilled)}"
            refilled[key] = next(strings).decode() if type(item) is str else _refill(item, strings)
        return refilled
    if isinstance(value, list | tuple):
        return [_refill(item, strings) for item in value]
    if not is_scanned(value):
        return value
    text = next(strings).decode()
    return value if text == str(value) else text
