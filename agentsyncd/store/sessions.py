"""Sessions: what is on disk, and what waits to be read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import NamedTuple

from agentsyncd.store.rows import LARGE_BYTES, SessionRow
from agentsyncd.store.table import Table, storable

_READY = "WHERE needs_decision AND finished AND (retry_at <= ?1 OR retry_at > ?1 + 3600)"


class Backlog(NamedTuple):
    """The sessions that are ready to be read."""

    sessions: int
    bytes: int
    small: int
    small_bytes: int


class Sessions(Table[SessionRow]):
    """Every session that was ever seen, and the directories that it worked in."""

    name = "sessions"
    record = SessionRow

    def find(self, agent: str, session_id: str) -> SessionRow | None:
        return self._first("WHERE agent = ? AND session_id = ?", agent, storable(session_id))

    def ids(self) -> dict[tuple[str, str], int]:
        """Return row ids by agent and session id, newest first."""
        rows = self._database.rows("SELECT agent, session_id, id FROM sessions ORDER BY written_at DESC")
        return {(agent, session_id): row_id for agent, session_id, row_id in rows}

    def session_ids(self) -> list[str]:
        """Return the agents' own ids, in no order."""
        return [session_id for (session_id,) in self._database.rows("SELECT session_id FROM sessions")]

    def log_versions(self, agent: str) -> dict[str, str]:
        """Return the log version of each session whose log was there at the last scan."""
        sql = "SELECT session_id, log_version FROM sessions WHERE agent = ? AND gone_at IS NULL"
        return dict(self._database.rows(sql, agent))

    def unfinished(self) -> list[SessionRow]:
        return self._where("WHERE NOT finished")

    def ready(self, now: float, limit: int) -> list[int]:
        """Return those to read: the newest first, so that a backlog delays none, and suspects last."""
        sql = f"SELECT id FROM sessions {_READY} ORDER BY crash_score, written_at DESC LIMIT ?2"
        return [row_id for (row_id,) in self._database.rows(sql, now, limit)]

    def backlog(self, now: float, limit: int = -1) -> Backlog:
        ready = f"SELECT size FROM sessions {_READY} LIMIT ?3"
        sql = f"SELECT count(*), total(size), total(size <= ?2), total(size * (size <= ?2)) FROM ({ready})"
        return Backlog(*map(int, self._database.rows(sql, now, LARGE_BYTES, limit)[0]))

    def unread(self, now: float, most_crash_score: int, limit: int) -> list[SessionRow]:
        """Return some of those that are ready to be read, or being read, and have crashed little."""
        return self._where(f"{_READY} AND crash_score <= ?2 LIMIT ?3", now, most_crash_score, limit)

    def next_retry(self) -> float | None:
        sql = "SELECT min(retry_at) FROM sessions WHERE needs_decision AND finished AND retry_at > 0"
        return self._database.value(sql)  # type: ignore[no-any-return]

    def end_waiting(self) -> None:
        self._database.execute(
            "UPDATE sessions SET retry_at = 0 WHERE needs_decision AND finished AND retry_at > 0"
        )

    def with_unread_opening_ids(self, limit: int) -> list[SessionRow]:
        return self._where("WHERE NOT opening_ids_read LIMIT ?", limit)

    def opted_out(self) -> list[SessionRow]:
        return self._where("WHERE opt_out IS NOT NULL")

    def read_by(self, pid: int) -> SessionRow | None:
        return self._first("WHERE reader_pid = ?", pid)

    def mark_all_for_decision(self) -> None:
        self._database.execute("UPDATE sessions SET needs_decision = 1 WHERE NOT needs_decision")

    def add_directories(self, session: int, paths: Iterable[str]) -> None:
        rows = [(os.fsencode(path), session) for path in paths]
        self._database.execute_many("INSERT OR IGNORE INTO directories VALUES (?, ?)", rows)

    def directories(self) -> list[str]:
        return [os.fsdecode(path) for (path,) in self._database.rows("SELECT DISTINCT path FROM directories")]

    def working_in(self, directory: str) -> list[SessionRow]:
        """Return the sessions that worked there and have not opted out."""
        clauses = "JOIN directories d ON d.session = t.id WHERE d.path = ? AND opt_out IS NULL"
        return self._where(clauses, os.fsencode(directory))
