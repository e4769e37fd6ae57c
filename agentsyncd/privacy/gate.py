"""The second opinion on redacted text: Kingfisher's offline scanner, and our own surest rules."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress, pairwise
from operator import ne

from agentsyncd.errors import GateRefused
from agentsyncd.privacy.detect.batch import TextBatch, encoded
from agentsyncd.privacy.detect.decoding import BatchFindings, has_base64
from agentsyncd.privacy.detect.kingfisher import Kingfisher
from agentsyncd.privacy.detect.rules import Finding
from agentsyncd.privacy.detect.scanner import HighConfidenceScanner
from agentsyncd.privacy.known_values import KnownValues
from agentsyncd.privacy.rewrite import Rewriter, by_string

_MOST_ROUNDS = 4
HINT = "Add a pattern for them to `redaction.patterns`, or clear a false alarm with `redaction.allow`."


class Gate:
    """Scans redacted text with rules that others wrote, so that one mistake of ours is no leak."""

    def __init__(self, high_confidence: HighConfidenceScanner, kingfisher: Kingfisher) -> None:
        self._high_confidence, self._kingfisher = high_confidence, kingfisher

    def check(self, batch: TextBatch, *, has_base64: bool, clean: TextBatch | None = None) -> list[Finding]:
        """Return the secrets in a rewritten batch.

        `clean` is the batch as it was before, if Kingfisher found nothing in it then. Kingfisher is the
        slower scanner, so it reads the batch again only if it finds something in the changed strings.
        """
        found = self._high_confidence.find(batch.text)
        if clean:
            spans = compress(pairwise(batch.starts), map(ne, batch.strings, clean.strings))
            changed = b"".join([batch.text[start:end] for start, end in spans])
            if not self._kingfisher.find(changed, has_base64=has_base64):
                return found
        return found + self._kingfisher.find(batch.text, has_base64=has_base64)


class GatePass:
    """Puts one pass's rewritten text through the gate, and masks what the gate finds."""

    def __init__(self, gate: Gate, rewriter: Rewriter, known_values: KnownValues) -> None:
        self._gate, self._rewriter, self._known_values = gate, rewriter, known_values
        self.found_new_secret = False
        """If so, the pass must start again: copies of the secret may have been written already."""
        self.has_taught = False
        """It has added to the known values, which a pass that copied these batches would not do."""

    def cleared(self, strings: list[bytes], source: TextBatch, before: BatchFindings) -> list[bytes]:
        """Return the rewritten strings of `source`, once no secret or known value is found in them."""
        clean = None if before.kingfisher_found else source
        for _ in range(_MOST_ROUNDS):
            batch = source if strings == source.strings else TextBatch(strings, source.events, source.firsts)
            reported = self._gate.check(batch, has_base64=has_base64(before.steps), clean=clean)
            found = [finding for finding in reported if self._learn(finding, batch)]
            if self._rewriter.copies:
                found += self._rewriter.copies.find(batch.text)
            if not found:
                return strings
            for index, changes in by_string(batch, found).items():
                strings[index] = self._rewriter.render(strings[index], changes)
        names = ", ".join(sorted({finding.detector.id for finding in found}))
        raise GateRefused(f"the gate still finds a secret after masking ({names})", hint=HINT)

    def check_ids(self, ids: Iterable[str | None]) -> None:
        """Refuse ids that look like secrets. A mask in their place would break the links that they make."""
        batch = TextBatch(encoded(sorted(set(filter(None, ids)))))
        found = self._gate.check(batch, has_base64=False)
        if any(self._rewriter.wants(each.detector, each.value) for each in found):
            raise GateRefused(
                "the id of a session, thread or call looks like a secret",
                hint="Use a profile that anonymizes, or `redaction.allow`.",
            )

    def _learn(self, finding: Finding, batch: TextBatch) -> bool:
        """Record what the gate found, and return whether the profile masks it."""
        wanted = self._rewriter.wants(finding.detector, finding.value)
        self.found_new_secret |= wanted and finding.value not in self._rewriter.known
        event = batch.event_at(finding.start)
        before = self._known_values.get(finding.value)
        self._known_values.add(finding.value, finding.detector, event.timestamp if event else None)
        self.has_taught |= self._known_values[finding.value] != before
        return wanted
