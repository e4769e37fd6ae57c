"""The search for many byte strings at once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property

from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

from agentsyncd.privacy.detect.batch import DEFAULT_SIZES

Match = tuple[int, int, int]
"""The needle's index, the start and the end."""

_MOST_DFA_BYTES = 4000
"""A full table searches three times as fast, but is slow to build for many needles."""
_GROUP = 48
"""The library seeks about this many needles with vector instructions, if matches need not overlap."""
_MOST_GROUPS = 5
_FILLERS = [bytes([byte]) * 4 for byte in b"\xf8\xf9\xfa\xfb"]
"""With needles that begin in under four ways, it would stop at each of their first letters instead."""
_SHORT_TEXT = 4096
_BYTES_PER_MATCH = 500
"""With more matches than one in so many bytes, the table is the quicker."""


class Needles:
    """Finds every match of some byte strings, none of which is empty.

    Matches may overlap, since one that the caller rejects must not hide another.
    """

    def __init__(self, needles: Iterable[bytes], window: int = DEFAULT_SIZES.search_window) -> None:
        """A long text is searched in windows, so that its matches never make one huge list."""
        self._needles, self._window = list(needles), window
        self._longest = max(map(len, self._needles), default=0)
        self._is_small = sum(map(len, self._needles)) <= _MOST_DFA_BYTES

    @cached_property
    def _table(self) -> BytesAhoCorasick:
        return BytesAhoCorasick(self._needles, implementation=Implementation.DFA if self._is_small else None)

    @cached_property
    def _groups(self) -> list[BytesAhoCorasick]:
        groups = (self._needles[at : at + _GROUP] + _FILLERS for at in range(0, len(self._needles), _GROUP))
        return [BytesAhoCorasick(group, MatchKind.LeftmostLongest, Implementation.DFA) for group in groups]

    def matches(self, text: bytes) -> Iterator[Match]:
        """Yield the matches in the order of their ends, within each window."""
        if not self._needles:
            return
        window = self._window if len(text) > 2 * self._window else 2 * self._window
        for base in range(0, len(text), window):
            part = text[base : base + window + self._longest]
            for first, last in self._stretches(part):
                for index, start, end in self._table.find_matches_as_indexes(part[first:last], True):
                    if first + start < window:
                        yield index, base + first + start, base + first + end

    def _stretches(self, text: bytes) -> list[list[int]]:
        """Return the parts of a text that hold all of its matches.

        The search that skips overlapping matches is ten times as fast, and each that it skips begins inside
        one that it finds.
        """
        if len(text) < _SHORT_TEXT or len(self._needles) > _GROUP * _MOST_GROUPS or not self._is_small:
            return [[0, len(text)]]
        found = [match[1:] for group in self._groups for match in group.find_matches_as_indexes(text)]
        if len(found) * _BYTES_PER_MATCH > len(text):
            return [[0, len(text)]]
        stretches: list[list[int]] = []
        for start, end in sorted(found):
            if stretches and start < stretches[-1][1]:
                stretches[-1][1] = max(stretches[-1][1], end + self._longest)
            else:
                stretches.append([start, end + self._longest])
        return stretches
