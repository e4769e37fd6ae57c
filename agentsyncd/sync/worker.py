"""The short-lived process that reads, redacts and sends. Only it ever holds transcript text.

Its parent writes pickled `Orders` to stdin and keeps that pipe open: when it closes, the worker exits.
Outcomes come back on stdout, a JSON line each.
"""

from __future__ import annotations

import fcntl
import gc
import json
import os
import pickle
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, NoReturn

from agentsyncd.config import text
from agentsyncd.config.model import MEGABYTE
from agentsyncd.errors import describe
from agentsyncd.files import open_lock
from agentsyncd.store import Store
from agentsyncd.sync.context import Context, Report, Target, put_in_force
from agentsyncd.sync.deliver import Courier
from agentsyncd.sync.kin import reconsider
from agentsyncd.sync.orders import Orders
from agentsyncd.sync.prepare import Preparer
from agentsyncd.sync.schedule import next_due, next_retry

BATCH = 64
BATCH_SECONDS = 1.0
POLL_SECONDS = 0.05
LARGE_CLAIM = 0
"""No session has this id; whoever reads a large log claims it too."""
LINGER_SECONDS = 3.0
"""A retry that is due this soon is waited for, which costs less than a new worker."""


class Worker:
    """Prepares in its own thread, and sends in a thread per destination, so that none delays another."""

    def __init__(self, ctx: Context, since: float | None = None) -> None:
        self._ctx = ctx
        self._store = ctx.store
        self._since = since
        self.preparer = Preparer(ctx)
        self._couriers: dict[int, Future[None]] = {}

    def run(self) -> None:
        """Work until nothing is left to do, or the config changes."""
        with (
            ThreadPoolExecutor(max(len(self._ctx.targets), 1)) as pool,
            open(open_lock(self._store.home.lock("sessions")), "wb") as claims,
        ):
            while self._ctx.is_current():
                was_sending = self._is_sending()
                worked = self._prepare_batch(claims.fileno())
                self._release_waiting()
                self._dispatch(pool)
                if not (worked or was_sending or self._is_sending() or self._expects_work()):
                    break
                if not worked:
                    time.sleep(POLL_SECONDS)
        self._store.payloads.evict(self._ctx.config.limits.keep_sent_mb * MEGABYTE)
        self._store.payloads.sweep()

    def _prepare_batch(self, claims: int) -> bool:
        deadline, worked = time.monotonic() + BATCH_SECONDS, False
        for row_id in self._store.sessions.ready(self._ctx.clock(), BATCH):
            worked |= self._prepare(claims, row_id)
            if time.monotonic() > deadline:
                break
        return worked

    def _prepare(self, claims: int, row_id: int) -> bool:
        with ExitStack() as held:
            if not held.enter_context(_claim(claims, row_id)):
                return False
            session = self._store.sessions.get(row_id)
            if not (session.pending and session.finished):
                return False
            if session.is_large and not held.enter_context(_claim(claims, LARGE_CLAIM)):
                return False
            self.preparer.prepare(session)
            gc.collect(1)
            return True

    def _release_waiting(self) -> None:
        """Those that waited for a relative's decision, or for room in the spool."""
        ctx, store = self._ctx, self._store
        for target in ctx.targets:
            for delivery in reconsider(store, ctx.config, target.id):
                ctx.tell(store.sessions.get(delivery.session), target, delivery)
            self.preparer.room.release_waiters(target.id, target.config.name)

    def _dispatch(self, pool: ThreadPoolExecutor) -> None:
        for target in self._ctx.targets:
            if target.id not in self._couriers and next_due(
                self._store, target.id, self._ctx.clock(), self._since
            ):
                self._couriers[target.id] = pool.submit(self._drain, target)

    def _drain(self, target: Target) -> None:
        ctx = self._ctx.with_own_store()
        with ctx.store, closing(Courier(ctx, target, self._since)) as courier:
            while courier.send_next():
                pass

    def _is_sending(self) -> bool:
        for destination, courier in list(self._couriers.items()):
            if courier.done():
                self._couriers.pop(destination).result()
        return bool(self._couriers)

    def _expects_work(self) -> bool:
        now = self._ctx.clock()
        if self._store.sessions.ready(now, 1):
            return True  # Another worker has it, and may not live to finish it.
        if self._since is not None or self._store.home.paused.exists():
            return False
        return (next_retry(self._store, now) or float("inf")) <= now + LINGER_SECONDS


@contextmanager
def _claim(descriptor: int, session: int) -> Iterator[bool]:
    """A lock on the session's own byte of one file. The system lets go of it if this process dies."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, session)
    except (BlockingIOError, PermissionError):
        yield False
        return
    try:
        yield True
    finally:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, session)


def _exit_with_parent(pipe: int) -> NoReturn:
    while os.read(pipe, 1):
        pass
    os._exit(1)


def _reporter(pipe: int) -> Report:
    lock = threading.Lock()

    def report(fields: dict[str, Any]) -> None:
        with lock:
            os.write(pipe, json.dumps(fields).encode() + b"\n")

    return report


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGHUP):  # A terminal's signals are the parent's to act on.
        signal.signal(number, signal.SIG_IGN)
    orders: Orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, args=(os.dup(0),), daemon=True).start()
    report = _reporter(os.dup(1))
    os.dup2(2, 1)  # What a plugin prints goes nowhere.
    try:
        os.nice(orders.niceness)
        gc.set_threshold(100_000)  # Parsing makes many objects and few cycles; those go after each session.
        with Store(orders.home) as store:
            if text.stamp(orders.home.config) == orders.configuration.stamp:
                ctx = replace(put_in_force(store, orders.configuration, time.time()), report=report)
                worker = Worker(ctx, orders.since)
                if orders.warm:
                    worker.preparer.drafter.warm()
                worker.run()
    except BaseException as error:
        detail = (
            f"the state database failed: {error}" if isinstance(error, sqlite3.Error) else describe(error)
        )
        report({"event": "stopped", "reason": detail})
        os._exit(1)
    os._exit(0)  # Nothing is left to flush, and a plugin's threads must not keep the process.


if __name__ == "__main__":
    main()
