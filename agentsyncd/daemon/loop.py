"""The daemon's main loop. One thread owns the store; events, timers, signals and workers only wake it."""

from __future__ import annotations

import os
import signal
import sqlite3
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from agentsyncd import __version__
from agentsyncd.config import text
from agentsyncd.config.home import Home
from agentsyncd.daemon.alarms import Alarms
from agentsyncd.daemon.crew import Crew
from agentsyncd.daemon.desktop import Desktop
from agentsyncd.daemon.lookout import Lookout
from agentsyncd.daemon.notify import ServiceManager
from agentsyncd.daemon.reloading import ConfigFollower
from agentsyncd.errors import AgentSyncError, describe
from agentsyncd.store import Store
from agentsyncd.store.database import is_damage
from agentsyncd.store.records import Problem
from agentsyncd.sync.configuration import Configuration
from agentsyncd.sync.context import put_in_force
from agentsyncd.sync.schedule import next_retry

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

TICK_SECONDS = 1.0
_WARNINGS = {"failed", "retrying", "unreachable", "attention", "crashed", "problem"}


class Daemon:
    def __init__(
        self, home: Home, configuration: Configuration, log: FilteringBoundLogger, manager: ServiceManager
    ) -> None:
        self._home = home
        self._log = log
        self._manager = manager
        self._follower = ConfigFollower(home, configuration)
        self._alarms = Alarms(min(TICK_SECONDS, manager.ping_seconds or TICK_SECONDS))
        self._desktop = Desktop()
        self._crew = Crew(self._report, lambda: self._alarms.ring("worker"))
        self._lookout = Lookout(self._alarms, self._report_problems)
        self._inputs: tuple[object, ...] = ()
        self._keys = text.stamp(home.credentials)
        self._has_work = False
        self._retry_at: float | None = None
        self._fault: str | None = None
        self._put_in_force(Store(home, verify=True))

    def run(self) -> None:
        """Until SIGTERM or SIGINT, which the caller turns into an exception."""
        signal.signal(signal.SIGHUP, lambda *_: self._alarms.ring("reload"))
        try:
            self._log.info("started", version=__version__, pid=os.getpid(), home=str(self._home.path))
            self._manager.send("READY=1", "STATUS=Scanning")
            self._ctx.store.destinations.end_waiting_for_attention()
            words = {"start"}
            while True:
                self._guarded_step(words)
                self._manager.made_progress()
                words = self._alarms.wait()
        finally:
            self._manager.send("STOPPING=1")
            self._crew.stop(self._ctx)
            self._lookout.stop()
            self._alarms.stop()
            self._log.info("stopped")

    def _guarded_step(self, words: set[str]) -> None:
        """A full disk or a damaged database is reported once, and the next tick tries again."""
        try:
            if self._ctx.store.is_replaced():
                self._reopen()
            self._step(words | ({"rescan", "reload"} if self._fault else set()), time.time())
        except (sqlite3.Error, OSError, AgentSyncError) as error:
            fault = (
                f"the state database failed: {error}" if isinstance(error, sqlite3.Error) else describe(error)
            )
            if fault != self._fault:
                self._log.error("stalled", reason=fault)
                self._manager.status(f"Stalled: {fault}")
            self._fault = fault
            if is_damage(error):
                with suppress(sqlite3.Error, OSError, AgentSyncError):
                    self._reopen()
        else:
            if self._fault:
                self._log.info("recovered")
            self._fault = None

    def _reopen(self) -> None:
        self._crew.stop(self._ctx)
        self._ctx.store.close()
        self._put_in_force(Store(self._home, verify=True))
        self._log.warning(
            "problem", reason="the state database was lost or damaged, and has been opened afresh"
        )

    def _put_in_force(self, store: Store) -> None:
        self._ctx = put_in_force(store, self._follower.configuration, time.time())
        self._lookout.use(store, self._ctx.config)
        fault = self._follower.fault
        problems = (
            {"": Problem(f"The last good config stays in force, as {fault.message}", fault.hint)}
            if fault
            else {}
        )
        self._report_problems(store.notes.set_problems("config", problems))
        self._inputs = ()

    def _step(self, words: set[str], now: float) -> None:
        store = self._ctx.store
        if self._follower.follow(now, forced="reload" in words):
            self._put_in_force(store)
            if not self._follower.fault and not self._fault:
                self._log.info("reloaded")
        if (keys := text.stamp(self._home.credentials)) != self._keys:
            store.destinations.end_waiting_for_attention()
            self._keys = keys
        # While nothing has changed and nothing is due, a tick asks the store nothing more.
        inputs = (store.foreign_writes(), self._home.paused.exists(), keys)
        changed, self._inputs = inputs != self._inputs, inputs
        changed |= self._lookout.look(words, now, store_changed=changed)
        if "start" in words:
            self._crew.start(self._ctx, now, warm=True)
        if self._follower.settles_at:
            self._alarms.at("config", self._follower.settles_at)
        elif changed or self._has_work or "jump" in words or now >= (self._retry_at or float("inf")):
            self._has_work = self._crew.tend(self._ctx, now)
            self._retry_at = next_retry(store, now)
            self._manager.status(self._summary())
        self._alarms.at("retry", self._retry_at)
        if self._ctx.config.notify and not self._crew.is_busy:
            self._desktop.announce(now)

    def _summary(self) -> str:
        if self._follower.fault:
            return "The config is broken; the last good one is in force"
        if self._home.paused.exists():
            return "Paused"
        return "Working" if self._has_work else "Watching"

    def _report(self, fields: dict[str, Any]) -> None:
        self._desktop.hear(fields)
        (self._log.warning if fields["event"] in _WARNINGS else self._log.info)(**fields)

    def _report_problems(self, problems: list[Problem]) -> None:
        for problem in problems:
            self._log.warning("problem", reason=problem.message, fix=problem.hint)
