"""Applies one profile's masks, pseudonyms and drops to the strings of a batch."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import get_args

from msgspec.structs import replace

from agentsyncd.config.profiles import Profile
from agentsyncd.privacy.analysis import Analysis
from agentsyncd.privacy.content import DropPlan, note
from agentsyncd.privacy.detect.batch import TextBatch
from agentsyncd.privacy.detect.decoding import BatchFindings, search_decoded
from agentsyncd.privacy.detect.rules import Detector, Finding, Span
from agentsyncd.privacy.identity import IdentityHint, Role, is_stand_in
from agentsyncd.privacy.known_values import KnownValues, KnownValueSearch, rank
from agentsyncd.privacy.masked_words import MaskedWords
from agentsyncd.privacy.masks import MASKED_WORD, STAND_IN, mask
from agentsyncd.privacy.pseudonyms import Names, Pseudonyms
from agentsyncd.privacy.user_patterns import Allowed, compile_pattern

Change = tuple[int, int, Detector, bytes]
"""A finding that is about to be replaced."""

_CUSTOM = Detector("custom", "custom")
_WORD = Detector(MASKED_WORD, "custom")
_FILE = Detector("file contents dropped", "custom")
_ROLES = get_args(Role)
"""Where two names have one spelling, the earlier role gives the pseudonym."""
_SHORTEST_CUT_OFF = 4
_UNFINISHED_WORD = re.compile(r"(?<=\s)\S{1,200}\Z")


class Rewriter:
    """Applies one profile to the batches of one session.

    It numbers its masks in the order in which they are written, so it serves one pass.
    """

    def __init__(self, analysis: Analysis, known_values: KnownValues, profile: Profile, key: bytes) -> None:
        self._redaction = profile.redaction
        self._allowed = Allowed(profile.redaction.allow)
        self._patterns = [compile_pattern(pattern) for pattern in profile.redaction.patterns]
        self.known = {
            value: entry.detector
            for value, entry in known_values.items()
            if self.wants(entry.detector, value)
        }
        self.copies = KnownValueSearch(self.known, analysis.sizes.search_window) if self.known else None
        self.pseudonyms = Pseudonyms(key)
        self._names = None
        if profile.anonymization.enabled:
            configured = [IdentityHint("name", name.strip()) for name in profile.anonymization.names]
            hints = [
                hint
                for hint in sorted(analysis.hints, key=lambda hint: (_ROLES.index(hint.role), hint.text))
                if (hint.role != "repo" or profile.anonymization.repository) and not is_stand_in(hint)
            ]
            ids_are_hashed = analysis.before and analysis.before.anonymized
            self._names = Names([*configured, *hints], () if ids_are_hashed else analysis.ids)
        self.hides_repository = profile.anonymization.enabled and profile.anonymization.repository
        self.words = MaskedWords(profile.masked_words)
        self._before = analysis.before
        self.masks: dict[bytes, int] = {}
        """The number of each value's mask. With a cache, values are keyed by their hashes."""
        self._mask_key: Callable[[bytes], bytes] = analysis.cache.digest if analysis.cache else bytes
        self.counts = Counter[str](self._before.findings if self._before else ())

    def wants(self, detector: Detector, value: bytes) -> bool:
        """Whether the profile masks this."""
        if detector.kind == "pii":
            return self._redaction.pii and value not in self._allowed
        return (detector.high or self._redaction.secrets == "all") and value not in self._allowed

    def needles(self) -> Iterator[tuple[bytes, object]]:
        """Yield each text that is sought because of what the session holds, with what it would become."""
        yield from self.copies.needles() if self.copies else ()
        yield from self._names.needles() if self._names else ()

    def rewrite(
        self, batch: TextBatch, findings: BatchFindings, plan: DropPlan, extra: Iterable[Finding] = ()
    ) -> list[bytes]:
        """Return the batch's strings as they may leave. An unchanged one is the batch's own object."""
        found = [
            finding
            for finding in (*findings.findings, *extra)
            if finding.value in self.known or self.wants(finding.detector, finding.value)
        ]
        if self.copies or self._names or self._patterns or self.words:
            found += search_decoded(
                batch.text, findings.steps, partial(self._search, batch.text, sorted(found))
            )
        limits = plan.limits
        if self._before:
            found = _outside_stand_ins(batch.text, found)
            # What was cut once is not cut again for the room that its stand-ins take.
            limits = {
                i: most
                for i, most in limits.items()
                if len(STAND_IN.sub(b"", batch.strings[i]).decode()) > most
            }
        edits = by_string(batch, found)
        strings = batch.strings.copy()
        long = {index for index, limit in limits.items() if len(strings[index]) > limit}
        for index in sorted((edits.keys() | plan.excerpts.keys() | long) - plan.replaced.keys()):
            changes = edits.get(index, ())
            if index in plan.excerpts:
                changes = _around(plan.excerpts[index], list(changes), strings[index])
            limit = limits.get(index)
            strings[index] = (
                self.render(strings[index], changes)
                if limit is None
                else self._render_within(strings[index], changes, limit)
            )
        for index, replacement in plan.replaced.items():
            strings[index] = replacement
        if self.hides_repository:
            for index, string in enumerate(strings):
                if len(string) >= 7 and index not in plan.replaced:
                    strings[index] = self.pseudonyms.without_commits(string)
        return strings

    def _search(self, source: bytes, seen: list[Finding], text: bytes) -> list[Finding]:
        """Search `source`, less what is in the sorted list `seen`, or a text that was decoded from it."""
        copies = self.copies.find(text) if self.copies else ()
        found = [copy for copy in copies if text is not source or not _is_in(seen, copy)]
        if self.words:
            found += [
                Finding(start, end, _WORD, word.encode(errors="replace"))
                for start, end, word in self.words.find(text)
            ]
        for pattern in self._patterns:
            for match in pattern.finditer(text):
                if match[0] and match[0].strip(b"*") and match[0] not in self._allowed:
                    found.append(Finding(match.start(), match.end(), _CUSTOM, match[0]))
        return found + self._names.find(text) if self._names else found

    def render(self, string: bytes, changes: Iterable[Change]) -> bytes:
        """Return the string with a stand-in for each change."""
        rendered = bytearray()
        at = 0
        for start, end, detector, value in changes:
            rendered += string[at:start]
            rendered += self._stand_in(detector, value)
            at = end
        rendered += string[at:]
        return bytes(rendered)

    def _render_within(self, string: bytes, changes: Iterable[Change], room: int) -> bytes:
        """As `render`, but cut after `room` characters. Neither a mask nor a word is cut in two."""
        pieces: list[bytes] = []
        at = 0
        for start, end, detector, value in chain(changes, [(len(string), len(string), _FILE, b"")]):
            plain = string[at : min(start, at + 4 * max(room, 0) + 4)].decode(errors="ignore")
            if len(plain) > room:
                # Half a token would get past the gate, which knows only whole ones.
                kept = plain[: max(room, 0)]
                if not plain[len(kept)].isspace() and (
                    word := _UNFINISHED_WORD.search(kept, max(0, len(kept) - 201))
                ):
                    kept = kept[: word.start()]
                head = kept.encode()
                return b"".join([*pieces, head, note("truncated", string[at + len(head) :])])
            pieces += (string[at:start], self._stand_in(detector, value))
            room -= len(plain) + len(pieces[-1])
            room, at = max(room, 0), end
        return b"".join(pieces)

    def _stand_in(self, detector: Detector, value: bytes) -> bytes:
        if detector.kind == "identity":
            return self.pseudonyms.of(detector, value)
        if detector is _FILE:
            return value
        number = self.masks.setdefault(self._mask_key(value), len(self.masks) + 1)
        name = self.known.get(value, detector).id
        self.counts[name] += 1
        return mask(name, number + (self._before.last_mask if self._before else 0))


def _is_in(ordered: list[Finding], finding: Finding) -> bool:
    """Return whether a sorted list has the finding. A set would take seven times the memory."""
    at = bisect_left(ordered, finding)
    return at < len(ordered) and ordered[at] == finding


def _outside_stand_ins(text: bytes, found: list[Finding]) -> list[Finding]:
    """Drop what lies within an earlier stand-in, such as the login `user` in `user_1a2b3c4d`."""
    spans = [(0, 0), *(match.span() for match in STAND_IN.finditer(text))]
    return [
        each for each in found if spans[bisect_right(spans, each.start, key=itemgetter(0)) - 1][1] < each.end
    ]


def by_string(batch: TextBatch, found: list[Finding]) -> dict[int, Iterable[Change]]:
    """The findings of each string, in order and apart, with offsets into that string. Read each once."""
    touching: dict[int, list[Change]] = {}
    starts = batch.starts
    for change in _merged(found):
        index = bisect_right(starts, change[0]) - 1
        while starts[index] < change[1]:
            touching.setdefault(index, []).append(change)
            index += 1
    return {index: _within(batch.strings[index], starts[index], each) for index, each in touching.items()}


def _within(string: bytes, offset: int, changes: list[Change]) -> Iterator[Change]:
    for start, end, detector, value in changes:
        first, last = max(start - offset, 0), min(end - offset, len(string))
        if first < last:
            if string[first] >= 0x80 or string[last - 1] >= 0x80:
                first, last = _whole_characters(string, first, last)
            yield first, last, detector, value


def _merged(found: list[Finding]) -> list[Change]:
    """Overlapping findings become one, named by the surest and then the longest."""
    merged: list[Change] = []
    reach, best = 0, None
    for finding in sorted(found):
        if best is None or finding[0] >= reach:
            merged.append(finding)
            reach, best = finding[1], finding
        else:
            reach = max(reach, finding.end)
            best = max(best, finding, key=lambda each: (rank(each.detector), each.end - each.start))
            merged[-1] = (merged[-1][0], reach, best.detector, best.value)
    return merged


def _whole_characters(string: bytes, start: int, end: int) -> Span:
    while start and string[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(string) and string[end] & 0xC0 == 0x80:
        end += 1
    return start, end


def _around(excerpts: list[Span], changes: list[Change], string: bytes) -> list[Change]:
    """The excerpts' findings, and what is left of the changes outside them."""
    result: list[Change] = []
    pending = changes[::-1]
    for first, last in excerpts:
        while pending and pending[-1][0] < last:
            start, end, detector, value = pending.pop()
            if start < first:
                result.append((start, min(end, first), detector, value))
            if end > last:
                pending.append((last, end, detector, value))
        result.append((first, last, _FILE, note(_FILE.id, string[first:last])))
    return result + pending[::-1]


def rewrite_labels(analysis: Analysis, rewriter: Rewriter) -> list[bytes]:
    """Return `analysis.labels` as they may leave. The title, if there is one, comes first."""
    return rewriter.rewrite(
        analysis.label_batch,
        analysis.label_findings,
        DropPlan([], {}, {}, {}),
        _cut_off_secret(analysis, rewriter),
    )


def _cut_off_secret(analysis: Analysis, rewriter: Rewriter) -> Iterator[Finding]:
    """Find the beginning of a secret at the end of a title, which may have been cut from the first prompt."""
    if not analysis.session.title or not rewriter.known:
        return
    title = analysis.label_batch.strings[0].removesuffix("…".encode()).rstrip(b". ")
    starts = [
        at
        for at in range(max(0, len(title) - 64), len(title) - _SHORTEST_CUT_OFF + 1)
        if not title[at - 1 : at].isalnum() or not at
    ]
    heads = {title[at : at + _SHORTEST_CUT_OFF] for at in starts}
    for value, detector in rewriter.known.items():
        if value[:_SHORTEST_CUT_OFF] in heads:
            yield from (
                Finding(at, len(title), detector, value) for at in starts if value.startswith(title[at:])
            )


def masked_title(analysis: Analysis, known_values: KnownValues, profile: Profile, key: bytes) -> str | None:
    """The title under the profile, but with secrets of every confidence masked."""
    if not analysis.session.title:
        return analysis.session.title
    cautious = replace(profile, redaction=replace(profile.redaction, secrets="all"))
    return rewrite_labels(analysis, Rewriter(analysis, known_values, cautious, key))[0].decode()
