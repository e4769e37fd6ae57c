"""Copying the start of a grown session's payload from its last one, as far as it would come out the same.

A batch comes out the same if it and all before it are unchanged, nothing that was known of the session has
changed, and its text has nothing that has become known since. Its bytes passed the gate when they were
first written, and a keyed hash shows that they are still those.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from agentsyncd.payload import DAMAGE
from agentsyncd.privacy.analysis import Analysis
from agentsyncd.privacy.needles import Needles
from agentsyncd.privacy.rewrite import Rewriter
from agentsyncd.privacy.session_cache import DIGEST_BYTES, Checkpoint, SessionCache, WrittenPayload
from agentsyncd.transcript import Metrics

_LONGEST_NEEDLE = 64


class Reuse:
    """One pass's use of the cache. Make it once the labels are rewritten, since they take the first masks.

    `settings` and `facts` are all that a batch's bytes depend on, besides the batch and the rewriter. More
    facts may come without a change to the batches before them.
    """

    def __init__(
        self,
        cache: SessionCache,
        analysis: Analysis,
        rewriter: Rewriter,
        metrics: Metrics,
        settings: object,
        facts: Iterable[object],
    ) -> None:
        self._cache, self._analysis, self._rewriter, self._metrics = cache, analysis, rewriter, metrics
        self._key = cache.digest_of(settings, list(rewriter.masks.items()), dict(rewriter.counts))
        self._known = {cache.digest_of(fact): b"" for fact in facts}
        self._known |= {cache.digest_of(*each): each[0] for each in rewriter.needles()}
        self.checkpoints: list[Checkpoint] = []

    def unchanged(self, last_payload: BinaryIO) -> Iterator[bytes]:
        """Yield the JSON of each batch that can be copied, and leave the pass as if it had written them."""
        if not (earlier := self._cache.payloads.get(self._key)):
            return
        known = {earlier.known[at : at + DIGEST_BYTES] for at in range(0, len(earlier.known), DIGEST_BYTES)}
        if not known <= self._known.keys():
            return
        new = {needle[:_LONGEST_NEEDLE].lower() for key, needle in self._known.items() if key not in known}
        search, digests = Needles(sorted(new := new - {b""})), self._analysis.digests
        clear = digests[: self._analysis.batches_without(frozenset(new))] if new else digests
        chunks = self._chunks(last_payload, earlier.checkpoints)
        for digest, checkpoint, chunk in zip(clear, earlier.checkpoints, chunks, strict=False):
            if digest != checkpoint.source or (new and any(search.matches(chunk.lower()))):
                break
            self.checkpoints.append(checkpoint)
            yield chunk
        if self.checkpoints:
            self._resume(earlier, self.checkpoints[-1])

    def _chunks(self, payload: BinaryIO, checkpoints: list[Checkpoint]) -> Iterator[bytes]:
        """Yield each batch's JSON, until one is not what was written."""
        with suppress(*DAMAGE):
            payload.seek(0)
            payload.readline()
            for checkpoint in checkpoints:
                chunk = payload.read(checkpoint.size)
                if self._cache.digest(chunk) != checkpoint.digest:
                    return
                payload.read(len(b",\n") if chunk else 0)
                yield chunk

    def _resume(self, earlier: WrittenPayload, last: Checkpoint) -> None:
        rewriter, metrics = self._rewriter, self._metrics
        rewriter.masks = dict(earlier.masks[: last.masks])
        rewriter.counts.clear()
        rewriter.counts.update(last.counts)
        metrics.event_count, metrics.message_count, metrics.tool_call_count = last.events

    def note(self, chunk: bytes) -> None:
        """Record the next batch, which has just been written."""
        rewriter, metrics = self._rewriter, self._metrics
        self.checkpoints.append(
            Checkpoint(
                source=self._analysis.digests[len(self.checkpoints)],
                size=len(chunk),
                digest=self._cache.digest(chunk),
                masks=len(rewriter.masks),
                counts=dict(rewriter.counts),
                events=(metrics.event_count, metrics.message_count, metrics.tool_call_count),
            )
        )

    def save(self) -> None:
        """Store how this payload was written, for the next."""
        written = WrittenPayload(b"".join(self._known), list(self._rewriter.masks.items()), self.checkpoints)
        self._cache.payloads.pop(self._key, None)
        self._cache.payloads[self._key] = written
        self._cache.save()
