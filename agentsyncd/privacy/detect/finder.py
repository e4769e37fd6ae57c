"""Runs the rules over a text and over its decoded views."""

from __future__ import annotations

from array import array
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from agentsyncd.privacy.detect import prose, views
from agentsyncd.privacy.detect.checks import CHECKS
from agentsyncd.privacy.detect.engine import Engine, Lines, best_engine
from agentsyncd.privacy.detect.rules import Finding, Kind, Rule, Span, load_rules
from agentsyncd.privacy.detect.views import Recipe, View, pairs

_DEEPEST_VIEW = 3
EVERYTHING: frozenset[Kind] = frozenset(("secret", "pii", "identity"))


class Finder:
    """Safe to share between threads."""

    def __init__(self, rules: Sequence[Rule], make_engine: Callable[[list[str]], Engine]) -> None:
        self._rules = rules
        self._escapes, self._hex_bytes = len(rules), len(rules) + 1
        triggers = [rule.trigger_source for rule in rules]
        self._engine = make_engine([*triggers, views.ESCAPE_TRIGGER, views.HEX_BYTES_TRIGGER])

    @classmethod
    def of_all_rules(cls, cache: Path) -> Finder:
        return cls(load_rules(), lambda triggers: best_engine(triggers, cache))

    def find(
        self, text: bytes, kinds: Collection[Kind] = EVERYTHING, depth: int = 0
    ) -> tuple[list[Finding], list[Recipe]]:
        """The findings, in the order of the rules, and the views in which they were also sought."""
        lines = self._engine.lines(text)
        found = confirm(self._rules, text, lines, kinds)
        runs = views.random_runs(text)
        recipes = []
        sure = sorted(finding.start for finding in found if finding.detector.high)
        for decoder, regions in self._regions(text, lines, runs) if depth < _DEEPEST_VIEW else ():
            if regions:
                view = View(text, decoder, regions)
                inner, inner_recipes = self.find(view.text, kinds, depth + 1)
                inner = view.in_source(inner)
                if decoder is views.rejoin:
                    inner = [finding for finding in inner if _is_one_token(text, finding, sure)]
                found += inner
                recipes.append(Recipe(decoder, array("q", regions), inner_recipes))
        found += filter(None, (prose.judge_run(text, start, end) for start, end in runs))
        return found, recipes

    def find_plainly(self, text: bytes) -> list[Finding]:
        """The secrets that the rules find in the text as it stands."""
        return confirm(self._rules, text, self._engine.lines(text), ("secret",))

    def _regions(
        self, text: bytes, lines: Lines, runs: list[Span]
    ) -> Iterator[tuple[views.Decoder, list[int]]]:
        yield views.unescape, lines.get(self._escapes, [])
        yield views.decode, views.encoded_regions(text, runs, lines.get(self._hex_bytes, []))
        yield views.rejoin, views.broken_regions(text, runs)


def _is_one_token(text: bytes, finding: Finding, sure: list[int]) -> bool:
    """Rejoining lines also glues together lists of tokens, hashes and addresses."""
    if finding.detector.kind != "secret" or finding.detector == prose.ALONE:
        return False
    following = bisect_right(sure, finding.start)
    return (
        following == len(sure) or sure[following] >= finding.end or text[sure[following] - 1] not in b"\n\t "
    )


def confirm(rules: Sequence[Rule], text: bytes, lines: Lines, kinds: Collection[Kind]) -> list[Finding]:
    """Try each rule on the lines where its trigger occurs."""
    found: list[Finding] = []
    for index in sorted(lines):
        if index < len(rules) and rules[index].kind in kinds:
            found += _apply(rules[index], text, lines[index])
    return found


def _apply(rule: Rule, text: bytes, stretches: list[int]) -> Iterator[Finding]:
    check, search, detector = CHECKS[rule.check], rule.regex.search, rule.detector
    at = 0
    for start, end in pairs(stretches):
        for _ in range(rule.below):
            end = text.find(b"\n", end + 1) % (len(text) + 1)
        at = max(at, start)
        while at < end and (match := search(text, at, end)):
            at = max(match.end(), at + 1)
            for first, last in check(text, match):
                at = max(at, last)  # What a check has read need not be read again.
                yield Finding(first, last, detector, text[first:last])
