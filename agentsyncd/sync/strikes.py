"""Telling a log that kills its reader from one that was merely being read when something else did.

A session collects strikes until a reading of it ends, and is parked at `LIMIT`.
"""

from __future__ import annotations

import os

from agentsyncd.store import Store
from agentsyncd.store.records import SessionRow

LIMIT = 20
BEGUN = 1
"""Counted before a reading starts, in case no process lives to say how it ended."""
CRASHED = 3
STALLED = 6
"""These two are added by a parent that saw it happen; a stalled worker is killed, and so has crashed too."""


class Attempt:
    def __init__(self, store: Store, session: SessionRow) -> None:
        self._store = store
        self._session = session
        self._is_under_way = False

    def begin(self) -> None:
        if not self._is_under_way:
            self._write(self._session.attempts + BEGUN, os.getpid())

    def take_back(self) -> None:
        if self._is_under_way:
            self._write(self._session.attempts, None)

    def _write(self, attempts: int, reader: int | None) -> None:
        with self._store.write(durable=False):
            self._store.sessions.update(self._session, attempts=attempts, reader=reader)
        self._is_under_way = reader is not None
