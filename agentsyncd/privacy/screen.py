"""Finds secrets of high confidence in text that should hold none."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from agentsyncd.privacy.detect.engine import best_engine
from agentsyncd.privacy.detect.finder import SECRETS, confirm
from agentsyncd.privacy.detect.rules import Finding, load_rules
from agentsyncd.privacy.sheet import SHEET_CHARS, Sheet, encoded


class Screen:
    """Safe to share between threads. The gate runs it too, so it passes all that is sealed, bar `allow`."""

    def __init__(self, cache: Path) -> None:
        self._rules = [rule for rule in load_rules() if rule.high]
        self._engine = best_engine([rule.trigger_source for rule in self._rules], cache)

    def find(self, text: bytes) -> list[Finding]:
        return confirm(self._rules, text, self._engine.lines(text), SECRETS)

    def detectors_in(self, strings: Iterable[str]) -> set[str]:
        """The ids of the detectors that find something. Holds about a megabyte of the strings at a time."""
        detectors: set[str] = set()
        batch: list[str] = []
        size = 0
        for string in strings:
            batch.append(string)
            size += len(string) + 16
            if size >= SHEET_CHARS:
                detectors |= self._detectors(batch)
                batch, size = [], 0
        return detectors | self._detectors(batch)

    def _detectors(self, strings: list[str]) -> set[str]:
        return {finding.detector.id for finding in self.find(Sheet(encoded(strings)).text)}
