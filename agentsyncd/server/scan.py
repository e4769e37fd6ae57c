"""Scanning a body's strings for secrets as they are read, in batches of bounded size."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

BATCH_CHARACTERS = 2**19
OVERLAP = 2**14
_COST_OF_A_STRING = 16  # So that a flood of empty strings fills a batch too.
_SPACE = re.compile(r"\s")

DetectorsIn = Callable[[list[str]], Iterable[str]]


class SecretScan:
    def __init__(self, detectors_in: DetectorsIn) -> None:
        self._detectors_in = detectors_in
        self._found: set[str] = set()
        self._batch: list[str] = []
        self._size = 0
        self._carried = ""

    def feed(self, text: str, is_last: bool) -> None:
        """Take a string, or the next piece of a long one."""
        if self._carried:
            text, self._carried = self._carried + text, ""
        if not is_last:
            # Pieces overlap, and are cut between words if possible: half a mask can look like a secret.
            end = _cut_near(text, len(text) - OVERLAP)
            text, self._carried = text[:end], text[_cut_near(text, end - 2 * OVERLAP) :]
        self._batch.append(text)
        self._size += len(text) + _COST_OF_A_STRING
        if self._size >= BATCH_CHARACTERS:
            self._scan()

    def finish(self) -> list[str]:
        """The ids of the detectors that found something."""
        self._scan()
        return sorted(self._found)

    def _scan(self) -> None:
        self._found.update(self._detectors_in(self._batch))
        self._batch, self._size = [], 0


def _cut_near(text: str, start: int) -> int:
    """Just after the first line, else word, that ends within OVERLAP of `start`."""
    if start <= 0:
        return 0
    if (newline := text.find("\n", start, start + OVERLAP)) >= 0:
        return newline + 1
    space = _SPACE.search(text, start, start + OVERLAP)
    return space.end() if space else start
