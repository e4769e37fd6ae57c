"""The daemon's main loop. One thread owns the store; events, timers, signals and workers only wake it."""

from __future__ import annotations

import os
import signal
import sqlite3
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol

import msgspec

from agentsyncd import __version__
from agentsyncd.config import file as config_file
from agentsyncd.config.home import Home
from agentsyncd.config_loader import LoadedConfig
from agentsyncd.daemon import run_once
from agentsyncd.daemon.catch_up import CatchUp
from agentsyncd.daemon.config_reload import ConfigFollower
from agentsyncd.daemon.notifications import Notifier
from agentsyncd.daemon.scan_scheduler import ScanScheduler
from agentsyncd.daemon.sd_notify import ServiceManager
from agentsyncd.daemon.supervisor import Supervisor
from agentsyncd.daemon.timers import Timers, WakeReason
from agentsyncd.errors import AgentSyncError, Problem, describe
from agentsyncd.pipeline.backlog import Progress
from agentsyncd.pipeline.backup.retention import advice_once
from agentsyncd.pipeline.context import PipelineEvent, apply_config
from agentsyncd.pipeline.retry import next_retry
from agentsyncd.store import Store
from agentsyncd.store.database import is_damage

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

TICK_SECONDS = (0.5, 2.5)
"""While things are happening, and while idle."""
STALL_SECONDS = 5
_WARNINGS = {"failed", "retrying", "unreachable", "attention", "crashed", "dropped", "problem"}


class Display(Protocol):
    """What shows a person the progress through a backlog."""

    def show(self, progress: Progress) -> None: ...

    def advise(self, advice: str) -> None: ...

    def end(self) -> None: ...


class Daemon:
    """The resident process: it scans, follows the config, and starts workers when there is work."""

    def __init__(
        self,
        home: Home,
        loaded: LoadedConfig,
        log: FilteringBoundLogger,
        manager: ServiceManager,
        display: Display | None = None,
    ) -> None:
        """`display` shows a backlog in a terminal. Without it, one line is logged when that is done."""
        self._home = home
        self._log = log
        self._manager = manager
        self._display = display
        self._catch_up = CatchUp(display.show if display else lambda _: None, self._caught_up)
        self._follower = ConfigFollower(home, loaded)
        self._timers = Timers(*(min(tick, manager.ping_seconds or tick) for tick in TICK_SECONDS))
        self._notifier = Notifier()
        self._supervisor = Supervisor(self._report, lambda: self._timers.wake(WakeReason.WORKER_EXIT))
        self._scan_scheduler = ScanScheduler(self._timers, self._report_problems)
        self._inputs: tuple[object, ...] = ()
        self._keys = config_file.file_hash(home.credentials)
        self._has_work = False
        self._retry_at: float | None = None
        self._stall: str | None = None
        self._stalled_until = 0.0
        self._is_damaged = False
        try:
            self._apply_config(Store(home, verify=True))
        except BaseException:
            self._timers.stop()
            raise

    def run(self) -> None:
        """Run until SIGTERM or SIGINT, which the caller turns into an exception."""
        signal.signal(signal.SIGHUP, lambda *_: self._timers.wake(WakeReason.RELOAD))
        try:
            self._log.info("started", version=__version__, pid=os.getpid(), home=str(self._home.path))
            self._manager.send("READY=1", "STATUS=Scanning")
            self._ctx.store.destinations.end_waiting_for_attention()
            self._ctx.store.meta.set_problems("stall", {})
            reasons = {WakeReason.START}
            while True:
                self._guarded_step(reasons)
                self._manager.made_progress()
                reasons = self._timers.wait()
        finally:
            self._manager.send("STOPPING=1")
            self._supervisor.stop(self._ctx)
            self._scan_scheduler.stop()
            self._timers.stop()
            with suppress(sqlite3.Error, OSError):
                self._ctx.store.close()
            self._log.info("stopped")

    def _guarded_step(self, reasons: set[WakeReason]) -> None:
        """Take one step. A full disk or a damaged database is reported once, and tried again now and then."""
        if self._stall and time.monotonic() < self._stalled_until and WakeReason.RELOAD not in reasons:
            return
        try:
            if self._is_damaged or self._ctx.store.is_replaced():
                self._reopen()
            elif self._stall:
                self._apply_config(self._ctx.store)
            self._step(reasons, time.time())
            if self._stall:
                self._ctx.store.meta.set_problems("stall", {})
                self._log.info("recovered")
                self._stall = None
        except (sqlite3.Error, OSError, AgentSyncError) as error:
            self._note_stall(error)

    def _note_stall(self, error: Exception) -> None:
        stall = f"the state database failed: {error}" if isinstance(error, sqlite3.Error) else describe(error)
        if stall != self._stall:
            self._log.error("stalled", reason=stall)
            self._manager.status(f"Stalled: {stall}")
        self._stall, self._stalled_until = stall, time.monotonic() + STALL_SECONDS
        self._is_damaged |= is_damage(error)
        with suppress(sqlite3.Error, OSError, AgentSyncError):
            problem = Problem(f"The daemon is stalled: {stall}", "It goes on by itself once that is fixed.")
            self._ctx.store.meta.set_problems("stall", {"": problem})

    def _reopen(self) -> None:
        self._supervisor.stop(self._ctx)
        self._ctx.store.close()
        self._is_damaged = True  # Until a new store is open.
        self._apply_config(Store(self._home, verify=True))
        self._is_damaged = False
        self._log.warning("problem", reason="the state database was lost or damaged, and has been rebuilt")

    def _apply_config(self, store: Store) -> None:
        self._ctx = apply_config(store, self._follower.loaded, time.time())
        self._scan_scheduler.use(store, self._ctx.config)
        problems = {}
        if error := self._follower.error:
            hint = f"{error.hint} `agentsyncd pause` stops sending meanwhile."
            problems[""] = Problem(f"The last good config stays in force, as {error.message}", hint)
        self._report_problems(store.meta.set_problems("config", problems))
        self._inputs = ()

    def _step(self, reasons: set[WakeReason], now: float) -> None:
        store = self._ctx.store
        if self._follower.follow(now, forced=WakeReason.RELOAD in reasons):
            self._apply_config(store)
            if not self._follower.error:
                self._log.info("reloaded")
        if (keys := config_file.file_hash(self._home.credentials)) != self._keys:
            store.destinations.end_waiting_for_attention()
            self._keys = keys
        # While nothing has changed and nothing is due, a tick asks the store nothing more.
        inputs = (store.foreign_writes(), self._home.paused.exists(), keys)
        changed, self._inputs = inputs != self._inputs, inputs
        if changed and self._destinations_were_removed():
            self._apply_config(store)
        changed |= self._scan_scheduler.poll(reasons, now, store_changed=changed)
        if WakeReason.START in reasons:
            self._supervisor.start(self._ctx, now, warm=True)
            if at_risk := advice_once(store, self._ctx.config, now):
                self._advise(at_risk)
        if self._follower.settles_at:
            self._timers.at(WakeReason.CONFIG_EDIT, self._follower.settles_at)
        elif (
            changed
            or self._has_work
            or WakeReason.CLOCK_JUMP in reasons
            or now >= (self._retry_at or float("inf"))
        ):
            self._has_work = self._other_config_is_syncing() or self._supervisor.update(self._ctx, now)
            self._retry_at = next_retry(store, now)
            self._catch_up.update(store, now, has_work=self._has_work)
            self._manager.status(self._summary())
        self._timers.at(WakeReason.RETRY, self._retry_at)
        if self._ctx.config.notify and not self._supervisor.is_busy:
            self._notifier.announce(now)

    def _destinations_were_removed(self) -> bool:
        """Return whether a command has followed an edit to the config that was undone before we saw it."""
        config_hashes = self._ctx.store.destinations.config_hashes()
        is_missing = any(config_hashes[target.id] is None for target in self._ctx.targets)
        return is_missing and config_file.file_hash(self._home.config) == self._ctx.file_hash

    def _other_config_is_syncing(self) -> bool:
        """Return True while an `agentsyncd sync` runs under a different config.

        We start no workers meanwhile, as each side would redo the other's decisions for ever.
        """
        return not self._ctx.is_current() and run_once.is_under_way(self._home)

    def _advise(self, advice: str) -> None:
        if self._display:
            self._display.advise(advice)
        else:
            self._log.info("advice", reason=advice)

    def _caught_up(self, reached: Progress) -> None:
        if self._display:
            self._display.end()
        elif reached.sessions:
            places = {name: each.url for name, each in self._ctx.config.destinations.items()}
            rows = self._ctx.store.overview.state_counts()
            counts = {
                each.config.name: {row.state.value: row.count for row in rows if row.destination == each.id}
                for each in self._ctx.targets
            }
            sizes = {"sessions": reached.sessions, "bytes": reached.bytes}
            self._log.info("caught up", **sizes, destinations=places, counts=counts)

    def _summary(self) -> str:
        if self._follower.error:
            return "The config is broken; the last good one is in force"
        if self._home.paused.exists():
            return "Paused"
        return "Working" if self._has_work else "Watching"

    def _report(self, outcome: PipelineEvent) -> None:
        self._notifier.note(outcome)
        (self._log.warning if outcome.event in _WARNINGS else self._log.info)(**msgspec.to_builtins(outcome))

    def _report_problems(self, problems: list[Problem]) -> None:
        for problem in problems:
            self._log.warning("problem", reason=problem.message, fix=problem.hint)
