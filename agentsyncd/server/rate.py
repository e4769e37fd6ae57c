"""A token bucket for each key, kept in this instance's memory."""

from __future__ import annotations


class RateLimit:
    """Allows a minute's requests at once, and refills evenly. Used only from the event loop."""

    def __init__(self, per_minute: int) -> None:
        self._capacity = per_minute
        self._per_second = per_minute / 60
        self._buckets: dict[str, tuple[float, float]] = {}

    def wait(self, key_id: str, now: float) -> float:
        """0 if the request may go ahead, and is then counted; else the seconds until one may."""
        tokens, then = self._buckets.get(key_id, (self._capacity, now))
        tokens = min(self._capacity, tokens + (now - then) * self._per_second)
        if tokens < 1:
            return (1 - tokens) / self._per_second
        self._buckets[key_id] = (tokens - 1, now)
        return 0
