"""Room in the spool. Each destination has its own, so that one that is down cannot block another."""

from __future__ import annotations

from agentsyncd.config.model import ARCHIVE, MEGABYTE, Config
from agentsyncd.policy.facts import Cause
from agentsyncd.store import Store

RELEASED_AT_ONCE = 16


class Room:
    """Keeps a running total, and asks the store again only when that says a destination's share is full."""

    def __init__(self, store: Store, config: Config) -> None:
        self._store = store
        self._limit = max(config.limits.max_spool_mb * MEGABYTE, 1)
        self._used: dict[int, int] = {}

    def is_left(self, destination: int, name: str) -> bool:
        if name == ARCHIVE:
            return True
        if destination not in self._used:
            self._used[destination] = self._store.payloads.unsent_bytes(destination)
        return self._used[destination] < self._limit

    def take(self, destination: int, size: int) -> None:
        if destination in self._used:
            self._used[destination] += size

    def release_waiters(self, destination: int, name: str) -> None:
        """Queue some of the deliveries that found it full, if it no longer is. Call it between batches."""
        waiters = self._store.deliveries.with_cause(Cause.SPOOL, destination, RELEASED_AT_ONCE)
        if self._used.get(destination, 0) >= self._limit:
            del self._used[destination]
        if waiters and self.is_left(destination, name):
            for delivery in waiters:
                self._store.deliveries.reopen(delivery.session, destination)
