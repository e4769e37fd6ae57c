"""`sync`: the daemon's work, done once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from agentsyncd.config import text
from agentsyncd.config.home import Home
from agentsyncd.daemon.crew import Crew
from agentsyncd.errors import AgentSyncError
from agentsyncd.files import is_locked, locked
from agentsyncd.store import Store
from agentsyncd.sync.configuration import Configuration
from agentsyncd.sync.context import Context, Report, put_in_force
from agentsyncd.sync.decisions import follow_up
from agentsyncd.sync.scan import Scanner
from agentsyncd.sync.schedule import end_waiting

POLL_SECONDS = 0.2
MOST_FAILURES = 3
MOST_ROUNDS = 3
"""A log that changes as it is read gets so many chances to be finished; after that it is left active."""


def is_under_way(home: Home) -> bool:
    return is_locked(home.lock("sync"))


def sync_once(
    store: Store, configuration: Configuration, report: Report, on_poll: Callable[[], None]
) -> None:
    """A second pass waits for the first."""
    with locked(store.home.lock("sync")):
        since = time.time()
        ctx = put_in_force(store, configuration, since)
        scanner = Scanner(store, ctx.config)
        scanner.scan(since)
        end_waiting(store)
        follow_up(store, ctx.config)
        exited = threading.Event()
        crew = Crew(report, exited.set, since)
        try:
            for _ in range(MOST_ROUNDS):
                scanner.settle(time.time())
                while crew.tend(ctx, time.time()):
                    on_poll()
                    if exited.wait(POLL_SECONDS):
                        exited.clear()
                    _require_progress(ctx, crew)
        finally:
            crew.stop(ctx)


def _require_progress(ctx: Context, crew: Crew) -> None:
    if ctx.store.is_replaced() or text.stamp(ctx.store.home.config) != ctx.stamp:
        raise AgentSyncError("The config or the state was replaced during the pass", hint="Run it again.")
    if crew.failures >= MOST_FAILURES:
        raise AgentSyncError("Workers keep stopping", hint="Run `agentsyncd doctor`.")
