"""Reading one session, and building a payload for each of its deliveries that needs one."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from agentsyncd.adapters.registry import is_enabled
from agentsyncd.config.profiles import Profile
from agentsyncd.errors import GateRefused, LimitExceeded
from agentsyncd.payload import packed_sha256
from agentsyncd.pipeline import decisions
from agentsyncd.pipeline.built import BuiltPayload, NotBuilt
from agentsyncd.pipeline.context import ActiveDestination, PipelineContext
from agentsyncd.pipeline.crashes import CrashMarker
from agentsyncd.pipeline.facts.gather import ProjectReader
from agentsyncd.pipeline.quota import SpoolQuota, is_disk_full
from agentsyncd.pipeline.read import SessionReader
from agentsyncd.pipeline.redact import PayloadBuilder
from agentsyncd.pipeline.resend.exposure import search_for
from agentsyncd.pipeline.scan import is_unchanged
from agentsyncd.policy.facts import Cause
from agentsyncd.store.rows import DeliveryRow, SessionRow, State

if TYPE_CHECKING:
    from agentsyncd.privacy.redactor import Analysis

_SPOOL_IS_FULL = "the spool is full (`max_spool_mb`); it goes on when others are sent or rejected"


class SessionBuild:
    """One session's reading, and a payload for each of its deliveries that needs one. It records nothing."""

    def __init__(
        self,
        ctx: PipelineContext,
        session: SessionRow,
        builder: PayloadBuilder,
        quota: SpoolQuota,
        marker: CrashMarker,
        projects: ProjectReader,
    ) -> None:
        self._ctx, self._builder, self._quota, self._marker = ctx, builder, quota, marker
        self._deliveries = decisions.out_of_date(ctx, session)
        profiles = {target.config.profile for target, _ in self._deliveries}
        self.reader = SessionReader(
            ctx, session, profiles | {ctx.profile_for(*each) for each in self._deliveries}, projects
        )
        self.payloads: dict[int, BuiltPayload] = {}
        """By destination, those that are still this build's to throw away."""
        self._early: tuple[list[Profile], Analysis] | None = None
        self.not_built: dict[int, NotBuilt] = {}

    def run(self) -> None:
        """Read the session if that is needed, and build what is wanted."""
        reader, session = self.reader, self.reader.session
        # With no delivery to decide, a payload for a disabled destination must still learn of an opt-out.
        is_wanted = self._deliveries or self._ctx.config.backup.enabled
        if session.opt_out or not (is_wanted or self._ctx.store.deliveries.of(session.id)):
            return
        is_readable = not (session.gone or session.error) and is_enabled(session.agent, self._ctx.config)
        if is_readable and not is_unchanged(session, self._ctx.config):
            return
        if is_readable and reader.is_needed():
            self._read()
        else:
            self._marker.clear()  # The session before this one is not to blame for what follows.
            reader.look_at_disk()
        if is_readable and (wanted := self._wanted()):
            self._build(wanted)
        if not decisions.can_be_built(reader.session):
            for target, stored in self._deliveries:
                with self._noting_refusal(target):
                    self._redo_last_copy(
                        target, decisions.start_revision(self._ctx, reader.session, target, stored)
                    )

    def _read(self) -> None:
        """Make the first pass. A long log that has had payloads needs more, so analyze it meanwhile."""
        session = self.reader.session
        profiles = [
            self._ctx.profile_for(target, delivery)
            for target, delivery in self._deliveries
            if delivery.payload and delivery.state in (State.SENT, State.APPROVED, State.HELD)
        ]
        if profiles and self.reader.cache_key:
            self._begin_redacting()
            self._early = profiles, self._builder.analyze(self.reader, profiles)
        else:
            self._marker.begin(session)
            self.reader.read()

    def _begin_redacting(self) -> None:
        if not self._builder.is_warm:
            self._marker.clear()  # Being killed while the rules load is not this log's doing.
            self._builder.warm()
        self._marker.begin(self.reader.session)

    def release(self) -> None:
        """Let go of the session's text, so that the next is read into the same memory."""
        self._early = None
        self.reader.release()

    def throw_away(self) -> None:
        for built in self.payloads.values():
            built.throw_away()

    def _wanted(self) -> dict[ActiveDestination, DeliveryRow]:
        """Return the deliveries that need a new payload, and have space for it."""
        ctx, session, payloads = self._ctx, self.reader.session, self._ctx.store.payloads
        wanted = {}
        for target, stored in self._deliveries:
            delivery = decisions.start_revision(ctx, session, target, stored)
            payload = payloads.current(delivery)
            is_decided = decisions.decide_without_payload(ctx, session, target, delivery, payload)
            if is_decided or not decisions.can_be_built(session):
                continue
            if payload and decisions.is_up_to_date(ctx, session, target, delivery, payload):
                continue
            replaced = payloads.current(stored)
            frees_space = replaced and replaced.file and not replaced.sent_at
            if frees_space or target.config.is_archive or self._quota.has_space(target.id):
                wanted[target] = delivery
            else:
                self.not_built[target.id] = NotBuilt(State.FAILED, Cause.SPOOL, _SPOOL_IS_FULL)
        return wanted

    def _build(self, wanted: dict[ActiveDestination, DeliveryRow]) -> None:
        ctx, reader = self._ctx, self.reader
        if is_disk_full(ctx.store.home.path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(ctx.store.home.path))
        self._begin_redacting()
        if not reader.is_done:
            if self._are_all_held_by_a_file(wanted):
                return
            reader.read()
            wanted = self._wanted()  # After an upgrade, the same log may give other events.
        profiles = [ctx.profile_for(*each) for each in wanted.items()]
        if self._early and set(profiles) <= set(self._early[0]):
            analysis = self._early[1]
        else:
            analysis = self._builder.analyze(reader, profiles)
        for target, delivery in wanted.items():
            with self._noting_refusal(target):
                built = self.payloads[target.id] = self._builder.build(reader, analysis, target, delivery)
                self._quota.take(target.id, built.row.file_size)

    def _redo_last_copy(self, target: ActiveDestination, delivery: DeliveryRow) -> None:
        """Redact again a waiting payload whose log is gone, if it shows what has been masked since."""
        ctx, session, payloads = self._ctx, self.reader.session, self._ctx.store.payloads
        row = payloads.current(delivery)
        if not row or decisions.decide_without_payload(ctx, session, target, delivery, row):
            return
        payload = payloads.sendable(row, session.agent)
        if not payload or decisions.is_up_to_date(ctx, session, target, delivery, row):
            return
        if packed_sha256(payload.path) != row.file_sha256:
            payloads.drop_file(row)
            return
        with payload.open() as file:
            found = search_for(ctx.profile_for(target, delivery).masked_words, file)
        row = payloads.update(row, shows_words=row.shows_words | found)
        if not decisions.is_up_to_date(ctx, session, target, delivery, row):
            self.payloads[target.id] = self._builder.build_again(session, row, payload.path, target, delivery)

    @contextmanager
    def _noting_refusal(self, target: ActiveDestination) -> Iterator[None]:
        try:
            yield
        except GateRefused as error:
            self.not_built[target.id] = NotBuilt(State.HELD, Cause.GATE, str(error))
        except LimitExceeded as error:
            self.not_built[target.id] = NotBuilt(State.FAILED, Cause.UNREADABLE, str(error))

    def _are_all_held_by_a_file(self, wanted: dict[ActiveDestination, DeliveryRow]) -> bool:
        """Find that out without reading the log, since such a hold is tried again and again."""
        held = {}
        for target, delivery in wanted.items():
            try:
                self._builder.check_projects(self.reader.session, self._ctx.profile_for(target, delivery))
                return False
            except GateRefused as error:
                held[target.id] = NotBuilt(State.HELD, Cause.GATE, str(error))
        self.not_built |= held
        return True
