"""Pass one: read a whole session, and learn what must not leave it."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, islice, takewhile
from operator import itemgetter

from isal.isal_zlib import compress, crc32, decompress
from msgspec.structs import replace

from agentsyncd.config.profiles import Profile
from agentsyncd.errors import GateRefused
from agentsyncd.payload import ValueHash
from agentsyncd.privacy.detect.batch import BufferSizes, TextBatch, batches, encoded
from agentsyncd.privacy.detect.conversation import ConversationDetector
from agentsyncd.privacy.detect.decoding import BatchFindings, has_base64, search_decoded
from agentsyncd.privacy.detect.kingfisher import Kingfisher
from agentsyncd.privacy.detect.rules import Detector, Finding, Kind
from agentsyncd.privacy.detect.scanner import RuleScanner
from agentsyncd.privacy.identity import IdentityHint, log_hints, text_hints
from agentsyncd.privacy.known_values import KnownValues
from agentsyncd.privacy.masks import is_pseudonym
from agentsyncd.privacy.needles import Needles
from agentsyncd.privacy.related_names import related_hints
from agentsyncd.privacy.reread import EarlierRedaction
from agentsyncd.privacy.session_cache import MOST_VALUES, SessionCache
from agentsyncd.transcript import Event, ToolCall, ToolResult, Transcript

_NEEDLE = Detector("needle")
_MOST_HINTS = 5000
_MOST_PACKED_BYTES = 32 << 20


def detect(
    batch: TextBatch, scanner: RuleScanner, kingfisher: Kingfisher, kinds: Collection[Kind]
) -> BatchFindings:
    """Find what our rules and Kingfisher's see in one batch. The result depends on this text alone.

    Kingfisher must read the text here, before any is dropped, since kept text may quote a part of that.
    """
    found, steps = scanner.find(batch.text, kinds)
    theirs = kingfisher.find(batch.text, has_base64=has_base64(steps))
    return BatchFindings(found + _unless_ours(theirs, found), steps, crc32(batch.text), bool(theirs))


def _unless_ours(theirs: list[Finding], ours: list[Finding]) -> list[Finding]:
    """Drop Kingfisher's findings that overlap one of ours that is as sure, and has the more exact span."""
    if not theirs:
        return []
    secrets = [finding for finding in ours if finding.detector.kind == "secret"]
    covered = {
        high: _Coverage(each for each in secrets if each.detector.high >= high) for high in (False, True)
    }
    return [each for each in theirs if covered[each.detector.high].reach(each.end - 1) <= each.start]


class _Coverage:
    """The spans of some findings, for asking what they overlap."""

    def __init__(self, findings: Iterable[Finding]) -> None:
        self.spans = sorted((finding.start, finding.end) for finding in findings)
        self._reach = list(accumulate((end for _, end in self.spans), max, initial=0))

    def reach(self, offset: int) -> int:
        """Return the farthest end of the spans that begin at or before the offset."""
        return self._reach[bisect_right(self.spans, offset, key=itemgetter(0))]


class Analysis:
    """What one session holds: its secrets, personal data and names, and where they are.

    It is the only state that spans a session, and serves every profile that needs no more than `kinds`.
    """

    def __init__(
        self,
        transcript: Transcript,
        kinds: frozenset[Kind],
        scanner: RuleScanner,
        hints: Iterable[IdentityHint],
        sizes: BufferSizes,
        before: EarlierRedaction | None = None,
        cache: SessionCache | None = None,
    ) -> None:
        self._transcript = transcript
        self._conversation = ConversationDetector(scanner)
        self.kinds, self.sizes, self.cache = kinds, sizes, cache
        self.before = before
        """What the transcript has been through already, if it was read from a payload."""
        self.known_values = KnownValues()
        self.hints = dict.fromkeys(hints)
        self._outside_hints: set[IdentityHint] = set()
        self._has_late_hints = False
        self.guessed_hints: set[IdentityHint] = set()
        """The names that may be anyone's, such as the owner of a library. They stay in this session."""
        self.learned: list[ValueHash] = []
        """What the session adds to the shared values."""
        self.has_late_values = False
        """A file taught a value after some batches had been searched."""
        self.digests: list[bytes] = []
        """With a cache, a hash of each batch's events and findings."""
        self._events_digest = b""
        """With a cache, a hash of all the events so far."""
        self.unread: dict[Kind, GateRefused] = {}
        """For each kind of finding, why a file that tells of it could not be read."""
        self.ids: set[str] = set()
        self.refusal: GateRefused | None = None
        """Why the analysis could not be finished. No payload is written from it then."""
        self.event_labels: dict[str | None, None] = {}
        self._findings: list[BatchFindings] = []
        self._kept = deque[TextBatch]()
        """The last batches, which are all that a small or a grown session needs again."""
        self._packed: list[bytes] = []
        self._packed_bytes = 0
        self._without: dict[frozenset[bytes], int] = {}

    def unread_batches(self, events: Iterable[Event] | None = None) -> Iterator[TextBatch]:
        """Yield the batches of events, and last the batch of labels. Each must be passed to `learn`."""
        size = 0
        for batch in batches(self._transcript.events if events is None else events, self.sizes.batch_chars):
            self._note_labels(batch.events)
            self._kept.append(batch)
            size += len(batch.text)
            while size > self.sizes.kept_bytes:
                size -= len(self._kept.popleft().text)
            yield batch
        self._read_envelope()
        yield self.label_batch
        self.label_findings = self._findings.pop()
        for text in self._texts() if self._has_late_hints else ():
            self._note_related(text)

    def _note_labels(self, events: list[Event]) -> None:
        labels, ids = self.event_labels, set[str | None]()
        for event in events:
            ids.add(event.thread)
            if isinstance(event, ToolCall):
                labels[event.name] = labels[event.native_name] = None
                ids.add(event.call_id)
            elif isinstance(event, ToolResult):
                ids.add(event.call_id)
            else:
                labels[event.model] = None
        if "identity" in self.kinds:
            self.ids.update(filter(None, ids))

    def _read_envelope(self) -> None:
        # Copies, as a later pass over the events starts these afresh.
        self.source, self.session, self.metrics = (
            replace(self._transcript.source),
            replace(self._transcript.session),
            replace(self._transcript.metrics),
        )
        session, environment = self.session, self.session.environment
        repo = replace(
            environment.repo, remote=environment.repo.remote and _without_credentials(environment.repo.remote)
        )
        session.environment = replace(environment, repo=repo)
        fields = (
            session.title,
            environment.os,
            environment.shell,
            environment.cwd,
            repo.name,
            repo.remote,
            repo.commit,
            self.source.agent_version,
        )
        self.labels = [label for label in dict.fromkeys((*fields, *self.event_labels)) if label]
        """The short strings outside the events' text: title, directory, names of tools and models."""
        self.label_batch = TextBatch(encoded(self.labels))
        provenance = self._transcript.provenance
        relatives = (raw for _, raw in provenance.ancestors | provenance.children)
        self.ids.update(filter(None, (session.id, session.parent_id, session.forked_from_id, *relatives)))

    def learn(self, batch: TextBatch, detected: BatchFindings) -> None:
        """Remember the values and names in the next batch, with those that neighbouring events give away."""
        kept, seen = [], set[tuple[Detector, bytes]]()
        for finding in _without_lesser(detected.findings + self._in_conversation(batch)):
            if not finding.detector.high and is_pseudonym(finding.value):
                continue
            if finding.detector.kind != "identity":
                event = batch.event_at(finding.start)
                self.known_values.add(
                    finding.value,
                    finding.detector,
                    event.timestamp if event else self._transcript.session.started_at,
                )
                kept.append(finding)
            elif "identity" in self.kinds and (finding.detector, finding.value) not in seen:
                seen.add((finding.detector, finding.value))
                self._note_hints(text_hints(finding), is_guess=finding.detector.weak)
        if "identity" in self.kinds:
            self.add_outside_hints(log_hints(self._transcript))
            self._note_related(batch.text)
        self._findings.append(detected._replace(findings=kept))
        if self.cache and len(self.known_values) > MOST_VALUES:
            self.cache = None
        if self.cache and batch.events:
            self.digests.append(self.cache.digest_of(self._events_digest, kept))
            if self.cache.payloads and self._packed_bytes < _MOST_PACKED_BYTES:
                self._packed.append(compress(batch.text, 1))
                self._packed_bytes += len(self._packed[-1])

    def _in_conversation(self, batch: TextBatch) -> list[Finding]:
        if not self.cache:
            return self._conversation.find(batch)
        self._events_digest = self.cache.digest_of(self._events_digest, batch.events)
        if found := self.cache.earlier(batch.text, self._events_digest):
            self._conversation.skip(batch)
        else:
            found = BatchFindings(self._conversation.find(batch), [], 0, False)
            self.cache.keep(batch.text, self._events_digest, found)
        return found.findings

    def add_outside_hints(self, hints: Iterable[IdentityHint]) -> None:
        """Add names from outside the events. They hold for the batches that have been read too."""
        for hint in hints:
            if hint not in self._outside_hints:
                self._outside_hints.add(hint)
                self._has_late_hints |= bool(self._findings)
                self.hints[hint] = None
            self.guessed_hints.discard(hint)

    def _note_related(self, text: bytes) -> None:
        """Note the names beside known ones. The cache holds no name, only that a text had none to add."""
        directory, cache = self._transcript.session.environment.cwd or "", self.cache
        search = cache and (directory, list(self.hints), sorted(self.guessed_hints))
        if cache and cache.earlier(text, search):
            return
        counts = len(self.hints), len(self.guessed_hints)
        self._note_hints(list(related_hints(text, self.hints, directory)))
        if cache and counts == (len(self.hints), len(self.guessed_hints)):
            cache.keep(text, search, BatchFindings([], [], 0, False))

    def _texts(self) -> Iterator[bytes]:
        yield from map(decompress, self._packed)
        yield from (batch.text for batch, _ in self.batches(len(self._packed)))

    def batches_without(self, needles: frozenset[bytes]) -> int:
        """Return how many of the first batches are known to have none of these lower-case needles.

        It looks only at text that can be had without reading the log again.
        """
        if needles not in self._without:
            search = Needles(sorted(needles))

            def first_in(text: bytes) -> list[Finding]:
                first = islice(search.matches(text.lower()), 1)
                return [Finding(start, end, _NEEDLE, b"") for _, start, end in first]

            texts = zip(map(decompress, self._packed), self._findings, strict=False)
            clear = takewhile(lambda each: not search_decoded(each[0], each[1].steps, first_in), texts)
            self._without[needles] = sum(1 for _ in clear)
        return self._without[needles]

    def _note_hints(self, hints: list[IdentityHint], *, is_guess: bool = False) -> None:
        for hint in hints:
            if not is_guess:
                self.guessed_hints.discard(hint)
            elif hint not in self.hints:
                self.guessed_hints.add(hint)
            if len(self.hints) < _MOST_HINTS:
                self.hints[hint] = None

    def batches(self, first: int = 0) -> Iterator[tuple[TextBatch, BatchFindings]]:
        """Yield the batches from `first` on, with their findings. Refuse a log that has changed meanwhile."""
        if (skipped := first + len(self._kept) - len(self._findings)) >= 0:
            return zip(islice(self._kept, skipped, None), self._findings[first:], strict=True)
        return islice(self._read_again(), first, None)

    def _read_again(self) -> Iterator[tuple[TextBatch, BatchFindings]]:
        findings = iter(self._findings)
        for batch in batches(self._transcript.events, self.sizes.batch_chars):
            known = next(findings, None)
            if known is None or known.checksum != crc32(batch.text):
                raise _changed()
            yield batch, known
        if next(findings, None):
            raise _changed()


def _changed() -> GateRefused:
    return GateRefused(
        "the log was rewritten while it was being redacted", hint="It is read again once it has settled."
    )


def kinds_for(profiles: Collection[Profile]) -> frozenset[Kind]:
    """Return the kinds of finding that any of the profiles acts on."""
    kinds: set[Kind] = {"secret"}
    if any(profile.redaction.pii for profile in profiles):
        kinds.add("pii")
    if any(profile.anonymization.enabled for profile in profiles):
        kinds.add("identity")
    return frozenset(kinds)


def _without_credentials(remote: str) -> str:
    scheme, slashes, rest = remote.partition("://")
    if not slashes:
        return remote.rpartition("@")[2] if ":" in remote.rpartition("@")[0] else remote
    user, _, place = rest.rpartition("@")
    return f"{scheme}://{'git@' if user == 'git' else ''}{place.partition('?')[0]}"


def _without_lesser(found: list[Finding]) -> list[Finding]:
    """Drop repeats, and the guesses that lie within a sure finding, such as each line of a key."""
    found = list(dict.fromkeys(found))
    sure = _Coverage(finding for finding in found if finding.detector.high)
    exact = set(sure.spans)

    def is_lesser(finding: Finding) -> bool:
        # In base64 many values share one span, and each must be known.
        if (
            finding.detector.high
            or finding.detector.kind != "secret"
            or (finding[:2] in exact and len(finding.value) != finding.end - finding.start)
        ):
            return False
        if (reach := sure.reach(finding.start)) <= finding.start:
            return False
        rest = finding.value[reach - finding.start :]
        return reach >= finding.end or (rest[:1] == b"/" and rest[1:].isalpha() and len(rest) < 20)

    return [finding for finding in found if not is_lesser(finding)]
