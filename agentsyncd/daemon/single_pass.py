"""`sync`: the daemon's work, done once."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from agentsyncd.config import text
from agentsyncd.daemon.crew import Crew
from agentsyncd.errors import AgentSyncError
from agentsyncd.store import Store
from agentsyncd.sync.configuration import Configuration
from agentsyncd.sync.context import Report, put_in_force
from agentsyncd.sync.scan import Scanner
from agentsyncd.sync.schedule import end_waiting

POLL_SECONDS = 0.2
MOST_FAILURES = 3


def sync_once(
    store: Store, configuration: Configuration, report: Report, on_poll: Callable[[], None]
) -> None:
    since = time.time()
    ctx = put_in_force(store, configuration, since)
    scanner = Scanner(store, ctx.config)
    scanner.scan(since)
    scanner.settle(time.time())
    end_waiting(store)
    exited = threading.Event()
    crew = Crew(report, exited.set, since)
    try:
        while crew.tend(ctx, time.time()):
            on_poll()
            if exited.wait(POLL_SECONDS):
                exited.clear()
                if text.stamp(store.home.config) != ctx.stamp:
                    raise AgentSyncError(
                        "The config was edited, so the pass has stopped", hint="Run it again."
                    )
                scanner.settle(time.time())  # A log may have changed as it was read.
            if crew.failures >= MOST_FAILURES:
                raise AgentSyncError("Workers keep stopping", hint="Run `agentsyncd doctor`.")
    finally:
        crew.stop(ctx)
