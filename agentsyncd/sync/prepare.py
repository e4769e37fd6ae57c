"""Preparing a finished session: read it once, build what each destination may get, record the decisions."""

from __future__ import annotations

import errno
import os
import sqlite3
from collections.abc import Iterator

from msgspec.structs import replace

from agentsyncd import __version__
from agentsyncd.adapters.registry import installed, is_enabled
from agentsyncd.config.model import ARCHIVE, MEGABYTE
from agentsyncd.errors import ConfigError, GateRefused, LimitExceeded, describe
from agentsyncd.policy.facts import Cause
from agentsyncd.store.records import DeliveryRow, PayloadRow, Problem, SessionRow, State
from agentsyncd.sync import judge
from agentsyncd.sync.context import Context, Target, digest_of
from agentsyncd.sync.drafts import Draft, Drafter, enter, recipe_of
from agentsyncd.sync.health import is_disk_full
from agentsyncd.sync.reading import Reading
from agentsyncd.sync.scan import Scanner, is_unchanged

MAX_ATTEMPTS = 5
RETRY_SECONDS = 15
_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EROFS}

Refusal = tuple[State, Cause, str]
Built = dict[int, Draft | Refusal]
"""By destination: its new payload, or why it has none."""


class Preparer:
    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._store = ctx.store
        self.drafter = Drafter(ctx)
        self._spooled: dict[int, int] = {}
        self._is_counted = False

    def prepare(self, session: SessionRow) -> None:
        """The caller holds the session's claim."""
        built: Built = {}
        stale = self._stale_targets(session)
        profiles = {self._ctx.profile_for(*each) for each in stale} | {
            target.config.profile for target, _ in stale
        }
        reading = Reading(self._ctx, session, profiles)
        with self._store.payloads.building():
            try:
                if not self._attempt(reading, built):
                    return
                if not session.gone and not is_unchanged(session):
                    # What the first pass learnt may not cover what the second one read.
                    Scanner(self._store, self._ctx.config).refresh(session, self._ctx.clock())
                    return
                self._record(reading, built)
            finally:
                for draft in built.values():
                    if isinstance(draft, Draft):
                        draft.throw_away()
                self._count_attempt(session, under_way=False)

    def _attempt(self, reading: Reading, built: Built) -> bool:
        """False if it has to be tried later, for a reason that is not the log's."""
        session, key = reading.session, self._fault_key(reading.session)
        if session.fault_key != key:
            crashed = "reading it crashed or stalled a worker again and again (see `read_timeout_seconds`)"
            fault = crashed if session.attempts >= MAX_ATTEMPTS else None
            reading.session = replace(session, fault=fault, fault_key=fault and key)
        try:
            self._read_and_build(reading, built)
        except sqlite3.Error:
            raise
        except (Exception, SystemExit) as error:
            if self._is_passing(error):
                self._postpone(session, error)
                return False
            reading.session = replace(
                reading.session, fault=f"could not be read: {describe(error)}", fault_key=key
            )
        return True

    def _fault_key(self, session: SessionRow) -> str:
        adapter = installed().adapters.get(session.agent)
        return digest_of(session.signature, __version__, adapter and adapter.version, self._ctx.config.limits)

    def _is_passing(self, error: BaseException) -> bool:
        if not isinstance(error, OSError):
            return isinstance(error, ConfigError)
        return error.errno in _PASSING or str(error.filename).startswith(f"{self._store.home.path}/")

    def _postpone(self, session: SessionRow, error: BaseException) -> None:
        hint = "Free some space, or mend that; it is tried again by itself."
        problem = Problem(f"Sessions cannot be prepared: {describe(error)}", hint)
        if self._store.notes.set_problems("prepare", {"": problem}):
            self._ctx.report({"event": "problem", "reason": problem.message})
        self._store.sessions.update(session, retry_at=self._ctx.clock() + RETRY_SECONDS)

    def _read_and_build(self, reading: Reading, built: Built) -> None:
        session = reading.session
        if session.gone or session.fault or not is_enabled(session.agent, self._ctx.config):
            return
        if not reading.profiles or not is_unchanged(session):
            return
        if reading.is_needed() and not session.opt_out:
            self._count_attempt(session, under_way=True)
            reading.read()
        reading.look_for_marker()
        wanted = dict(self._wanting_a_payload(reading, built))
        if wanted:
            self._build(reading, wanted, built)

    def _build(self, reading: Reading, wanted: dict[Target, DeliveryRow], built: Built) -> None:
        before = reading.session
        self._require_room()
        if not self.drafter.is_warm:  # Being killed while the rules load is not this log's doing.
            self._count_attempt(before, under_way=False)
            self.drafter.warm()
        self._count_attempt(before, under_way=True)
        reading.read()
        if reading.session is not before:  # Read only now; and after an upgrade, its events may differ.
            wanted = dict(self._wanting_a_payload(reading, built))
        study = self.drafter.study(reading, [self._ctx.profile_for(*each) for each in wanted.items()])
        for target, delivery in wanted.items():
            try:
                built[target.id] = self.drafter.draft(reading, study, target, delivery)
            except GateRefused as error:
                built[target.id] = (State.HELD, Cause.GATE, str(error))
            except LimitExceeded as error:
                built[target.id] = (State.FAILED, Cause.UNREADABLE, str(error))

    def _count_attempt(self, session: SessionRow, *, under_way: bool) -> None:
        """An attempt counts while under way, in case this process does not live to say that it failed."""
        if under_way != self._is_counted:
            with self._store.write(durable=False):
                reader = os.getpid() if under_way else None
                self._store.sessions.update(session, attempts=session.attempts + under_way, reader=reader)
            self._is_counted = under_way

    def _require_room(self) -> None:
        if is_disk_full(self._store.home.path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._store.home.path))

    def _stale_targets(self, session: SessionRow) -> list[tuple[Target, DeliveryRow]]:
        pairs = [(target, self._store.deliveries.find(session.id, target.id)) for target in self._ctx.targets]
        return [
            (t, each) for t, each in pairs if (each.signature, each.basis) != (session.signature, t.basis)
        ]

    def _wanting_a_payload(self, reading: Reading, built: Built) -> Iterator[tuple[Target, DeliveryRow]]:
        session = reading.session
        for target, stored in self._stale_targets(session):
            delivery = judge.advance(self._ctx, session, target, stored)
            payload, profile = self._payload(delivery), self._ctx.profile_for(target, delivery)
            if judge.without_payload(self._ctx, session, target, delivery, payload):
                continue
            is_good = payload and payload.file and payload.recipe == recipe_of(profile)
            if is_good or not judge.can_be_built(session) or profile not in reading.profiles:
                continue
            replaced = self._payload(stored)
            if self._has_room(target) or (replaced and replaced.file and not replaced.sent_at):
                yield target, delivery
            else:
                reason = "the spool is full (`max_spool_mb`); it goes on when others are sent or rejected"
                built[target.id] = (State.FAILED, Cause.SPOOL, reason)

    def spool_waiters(self, target: Target) -> list[DeliveryRow]:
        """Some of the deliveries that found the spool full, if it now has room."""
        waiters = self._store.deliveries.with_cause(Cause.SPOOL, target.id, 16)
        return waiters if waiters and self._has_room(target) else []

    def _has_room(self, target: Target) -> bool:
        """Each destination has its own share of the spool, so that one that is down cannot block another."""
        limit = self._ctx.config.limits.max_spool_mb * MEGABYTE
        if target.config.name != ARCHIVE and self._spooled.get(target.id, limit) >= limit:
            self._spooled[target.id] = self._store.payloads.unsent_bytes(target.id)
        return target.config.name == ARCHIVE or self._spooled[target.id] < max(limit, 1)

    def _payload(self, delivery: DeliveryRow) -> PayloadRow | None:
        return self._store.payloads.get(delivery.payload) if delivery.payload else None

    def _record(self, reading: Reading, built: Built) -> None:
        """Takes out of `built` the drafts that it keeps."""
        store, changes = self._store, []
        kept: list[int] = []
        with store.write(durable=bool(built)):
            if store.sessions.get(reading.session.id).signature != reading.session.signature:
                return
            if not self._ctx.is_current():
                return
            session = store.sessions.update(
                reading.record(), pending=False, attempts=0, reader=None, retry_at=0
            )
            for target, stored in self._stale_targets(session):
                delivery = self._conclude(session, target, stored, built.get(target.id), kept)
                if delivery is None:
                    store.sessions.update(session, pending=True)
                    continue
                fresh = {
                    "signature": session.signature,
                    "basis": target.basis,
                    "written_at": session.written_at,
                }
                delivery = store.deliveries.save(replace(delivery, **fresh))
                if (delivery.state, delivery.revision) != (stored.state, stored.revision):
                    changes.append((target, delivery))
            store.notes.set_problems("prepare", {})
        self._is_counted = False
        for target_id in kept:
            del built[target_id]
        for target, delivery in changes:
            self._ctx.tell(session, target, delivery)

    def _conclude(
        self,
        session: SessionRow,
        target: Target,
        stored: DeliveryRow,
        made: Draft | Refusal | None,
        kept: list[int],
    ) -> DeliveryRow | None:
        """None if the delivery has changed meanwhile in a way that calls for another payload."""
        ctx = self._ctx
        delivery = judge.advance(ctx, session, target, stored)
        payload = self._payload(delivery)
        if outcome := judge.without_payload(ctx, session, target, delivery, payload):
            return self._without_leftovers(outcome)
        if isinstance(made, tuple):
            return replace(judge.moved(delivery, *made), approved_sha256=None)
        if made:
            if not made.fits(ctx, target, delivery, payload):
                return None
            delivery, payload = enter(self._store, made, stored, delivery)
            self._spooled[target.id] = self._spooled.get(target.id, 0) + payload.file_size
            kept.append(target.id)
        if not (payload and payload.file):
            return None
        if judge.can_be_built(session) and payload.recipe != recipe_of(ctx.profile_for(target, delivery)):
            return None
        return judge.with_payload(ctx, session, target, delivery, payload)

    def _without_leftovers(self, delivery: DeliveryRow) -> DeliveryRow:
        """Nothing of a session that has opted out stays in the spool."""
        if delivery.cause is not Cause.OPT_OUT:
            return delivery
        for payload in self._store.payloads.of(delivery.session, delivery.destination):
            self._store.payloads.discard(payload)
        return replace(delivery, payload=None, title=None, approved_sha256=None)
