"""The short-lived process that reads, redacts and sends. Only it ever holds transcript text.

Its parent writes pickled `WorkerOptions` to stdin and keeps that pipe open: when it closes, the worker exits.
Outcomes come back on stdout, a JSON line each.
"""

from __future__ import annotations

import fcntl
import gc
import itertools
import json
import os
import pickle
import signal
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import NoReturn

import msgspec

from agentsyncd.config import file as config_file
from agentsyncd.config.home import sweep_session_cache
from agentsyncd.config.model import MEGABYTE
from agentsyncd.errors import describe
from agentsyncd.files import open_lock
from agentsyncd.pipeline import states, upkeep
from agentsyncd.pipeline.backup import state as backup_state
from agentsyncd.pipeline.context import (
    ActiveDestination,
    PipelineContext,
    PipelineEvent,
    Report,
    WorkerOptions,
    apply_config,
)
from agentsyncd.pipeline.indexing import follow_changes
from agentsyncd.pipeline.learning import BacklogWatch
from agentsyncd.pipeline.prepare import Preparer
from agentsyncd.pipeline.recheck import Rechecker
from agentsyncd.pipeline.resend.replacing import Replacer, check_new_words
from agentsyncd.pipeline.retry import is_due, is_replacing_due, is_upkeep_due, next_retry
from agentsyncd.pipeline.send import Sender
from agentsyncd.store import Store
from agentsyncd.store.rows import SessionRow

BATCH = 128
BATCH_SECONDS = 0.3
STUCK_SECONDS = 2.0
"""A batch that lasts so long is held up by its last session, and lets another worker have the others."""
ALONE_BYTES = 5 * MEGABYTE
ROUND_SECONDS = 0.6
"""How long preparing goes on before sending has its turn, and the longest that it then waits for that."""
POLL_SECONDS = 0.05
LARGE_CLAIM = 0
"""No session has this id; whoever reads a large log claims it too."""
BACKUP = 0
"""No destination has this id; the backup's thread is kept under it."""
LINGER_SECONDS = 3.0
"""A retry that is due this soon is waited for, which costs less than a new worker."""


class Worker:
    """Prepares in its own thread, and sends in a thread per destination, so that none delays another."""

    def __init__(
        self, ctx: PipelineContext, since: float | None = None, *, linger: float = LINGER_SECONDS
    ) -> None:
        """`since` is the start of a single pass. A retry that is due within `linger` is waited for."""
        self._linger = linger
        self._ctx = ctx
        self._store = ctx.store
        self._since = since
        self.preparer = Preparer(ctx)
        self._rechecker, self._backlog = Rechecker(ctx), BacklogWatch()
        self._senders: dict[int, Future[None]] = {}

    def run(self) -> None:
        """Work until nothing is left to do, or the config changes."""
        with (
            ThreadPoolExecutor(len(self._ctx.targets) + 1) as pool,
            open(open_lock(self._store.home.lock("sessions")), "wb") as claims,
        ):
            while self._ctx.is_current():
                was_sending = self._is_sending()
                worked = self._prepare_some(claims.fileno())
                worked = self._rechecker.check_some() or worked
                self._release_waiting()
                dispatched = self._dispatch(pool)
                if not (worked or dispatched or was_sending or self._expects_work()):
                    break
                if not (worked or dispatched) and (self._senders or not was_sending):
                    self._pause()
        self._store.payloads.evict(self._ctx.config.limits.keep_sent_mb * MEGABYTE)
        self._store.payloads.sweep()
        sweep_session_cache(self._store.home.cache)
        follow_changes(self._store, self._ctx.config)

    def _pause(self) -> None:
        """Wait a moment, or until an upload ends."""
        if self._senders:
            wait(self._senders.values(), POLL_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(POLL_SECONDS)

    def _prepare_some(self, claims: int) -> bool:
        deadline, worked = time.monotonic() + ROUND_SECONDS, False
        while time.monotonic() < deadline and self._ctx.is_current():
            with ExitStack() as held:
                batch = self._claim_batch(claims, held)
                if not (first := next(batch, None)):
                    break
                self.preparer.prepare(itertools.chain([first], batch))
            worked = True
            gc.collect(1)
        return worked

    def _claim_batch(self, claims: int, held: ExitStack) -> Iterator[SessionRow]:
        """Yield a batch of sessions, claiming each as it is asked for.

        One that is slow or suspect makes a batch of its own, so that no finished work waits on it, or dies
        with it.
        """
        deadline = time.monotonic() + BATCH_SECONDS
        claimed: list[int] = []
        for row_id in self._store.sessions.ready(self._ctx.clock(), BATCH):
            with ExitStack() as trying:
                if not (session := self._claim_session(claims, row_id, trying)):
                    continue
                is_alone = session.crash_score > 0 or session.size > ALONE_BYTES
                if is_alone and claimed:
                    return
                held.enter_context(trying.pop_all())
            claimed.append(row_id)
            if len(claimed) == 2:
                timer = threading.Timer(STUCK_SECONDS, lambda: _release(claims, claimed[:-1]))
                held.callback(timer.cancel)
                timer.start()
            yield session
            if is_alone or time.monotonic() > deadline:
                return

    def _claim_session(self, claims: int, row_id: int, held: ExitStack) -> SessionRow | None:
        if not held.enter_context(_claim(claims, row_id)):
            return None
        session = self._store.sessions.get(row_id)
        if session.is_large and not held.enter_context(_claim(claims, LARGE_CLAIM)):
            return None
        return session if session.needs_decision and session.finished else None

    def _release_waiting(self) -> None:
        ctx, store = self._ctx, self._store
        for target in ctx.targets:
            for delivery in states.release_waiting(store, ctx.config, target.id, self.preparer.quota):
                ctx.tell(store.sessions.get(delivery.session), target, delivery)

    def _dispatch(self, pool: ThreadPoolExecutor) -> bool:
        """Start sending to each destination that has something due, and return whether there was one.

        A quick destination is waited for: threads that run together spend seconds passing the GIL.
        """
        started = {
            target.id: pool.submit(self._drain, target)
            for target in self._ctx.targets
            if target.id not in self._senders
            and is_due(self._store, target.id, self._ctx.clock(), self._since)
            and not self._backlog.holds_back(self._ctx, target)
        }
        if BACKUP not in self._senders and backup_state.is_due(
            self._store, self._ctx.config, self._ctx.clock()
        ):
            started[BACKUP] = pool.submit(self._back_up)
        self._senders |= started
        wait(started.values(), timeout=ROUND_SECONDS)
        return bool(started)

    def _drain(self, target: ActiveDestination) -> None:
        ctx = self._ctx.with_own_store()
        with ctx.store, closing(Sender(ctx, target, self._since)) as sender:
            if self._since is None and is_upkeep_due(ctx.store, target.id, ctx.clock()):
                upkeep.run(ctx, target)
            if is_replacing_due(ctx.store, target.id, ctx.clock()):
                check_new_words(ctx, target)
                Replacer(ctx, target).run()
            while not self._backlog.holds_back(ctx, target) and sender.send_next():
                pass

    def _back_up(self) -> None:
        from agentsyncd.pipeline.backup.keeper import BackupKeeper

        ctx = self._ctx.with_own_store()
        with ctx.store:
            keeper = BackupKeeper(ctx)
            while keeper.save_next():
                pass

    def _is_sending(self) -> bool:
        for destination, sender in list(self._senders.items()):
            if sender.done():
                self._senders.pop(destination).result()
        return bool(self._senders)

    def _expects_work(self) -> bool:
        now = self._ctx.clock()
        if self._store.sessions.ready(now, 1):
            return True  # Another worker has it, and may not live to finish it.
        if self._since is not None or self._store.home.paused.exists():
            return False
        return (next_retry(self._store, now) or float("inf")) <= now + self._linger


@contextmanager
def _claim(descriptor: int, session: int) -> Iterator[bool]:
    """Try to lock the session's own byte of one file. The system lets go of it if this process dies."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, session)
    except (BlockingIOError, PermissionError):
        yield False
        return
    try:
        yield True
    finally:
        _release(descriptor, [session])


def _release(descriptor: int, sessions: list[int]) -> None:
    for session in sessions:
        fcntl.lockf(descriptor, fcntl.LOCK_UN, 1, session)


def _exit_with_parent(pipe: int) -> NoReturn:
    while os.read(pipe, 1):
        pass
    os._exit(1)


def _reporter(pipe: int) -> Report:
    lock = threading.Lock()

    def report(event: PipelineEvent) -> None:
        with lock:
            os.write(pipe, json.dumps(msgspec.to_builtins(event)).encode() + b"\n")

    return report


def main() -> NoReturn:
    for number in (signal.SIGINT, signal.SIGHUP):  # A terminal's signals are the parent's to act on.
        signal.signal(number, signal.SIG_IGN)
    options: WorkerOptions = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, args=(os.dup(0),), daemon=True).start()
    report = _reporter(os.dup(1))
    os.dup2(2, 1)  # What a plugin prints goes nowhere.
    try:
        os.nice(options.niceness)
        gc.set_threshold(100_000)  # Parsing makes many objects and few cycles; those go after each batch.
        with Store(options.home) as store:
            if config_file.file_hash(options.home.config) == options.loaded.file_hash:
                ctx = replace(apply_config(store, options.loaded, time.time()), report=report)
                worker = Worker(ctx, options.since)
                if options.warm:
                    worker.preparer.builder.warm()
                worker.run()
    except BaseException as error:
        detail = (
            f"the state database failed: {error}" if isinstance(error, sqlite3.Error) else describe(error)
        )
        report(PipelineEvent("stopped", reason=detail))
        os._exit(1)
    os._exit(0)  # Nothing is left to flush, and a plugin's threads must not keep the process.


if __name__ == "__main__":
    main()
