"""Redacting a session into a payload in the spool, under a revision number that is free."""

from __future__ import annotations

import dataclasses
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from msgspec.structs import replace

from agentsyncd.config.credentials import key_id
from agentsyncd.config.model import MEGABYTE
from agentsyncd.config.profiles import Profile
from agentsyncd.destinations import Destination
from agentsyncd.errors import ConfigError, DeliveryError, GateRefused
from agentsyncd.files import locked
from agentsyncd.payload import DAMAGE, RedactedPayload, RevisionHeader, unpack
from agentsyncd.pipeline import fingerprints
from agentsyncd.pipeline.access import open_at
from agentsyncd.pipeline.built import BuiltPayload
from agentsyncd.pipeline.context import ActiveDestination, PipelineContext, PipelineEvent
from agentsyncd.pipeline.facts.disk import RecentAnswers
from agentsyncd.pipeline.learning import LearnedValues
from agentsyncd.pipeline.read import SessionReader
from agentsyncd.pipeline.readback import Readback, Unavailable
from agentsyncd.store.rows import DeliveryRow, PayloadRow, SessionRow
from agentsyncd.transcript import Event, Submitter, iso_time

if TYPE_CHECKING:
    from agentsyncd.privacy.redactor import Analysis, Redactor

_COMPILING = "compiling the rules that find secrets, which takes a few seconds and is done once"


def new_header(
    revision: int, profile: Profile, key: bytes, api_key: str | None, now: float
) -> RevisionHeader:
    """Return what names a new revision, and its sender, to the recipient with this pseudonym key."""
    return RevisionHeader(
        transcript_id=str(uuid.uuid4()),
        revision=revision,
        captured_at=iso_time(now),
        submitter=Submitter(
            key_id=key_id(api_key),
            pseudonym=fingerprints.submitter_pseudonym(key),
            identity_linked=profile.identity_linked,
        ),
    )


class PayloadBuilder:
    """Redacts sessions into payloads, and gives each a revision number that is free."""

    def __init__(self, ctx: PipelineContext) -> None:
        self._ctx = ctx
        self._redactor: Redactor | None = None
        self._learned, self._learned_for_copies = LearnedValues(ctx), LearnedValues(ctx)
        self._projects = RecentAnswers()
        self._listers: dict[int, Destination] = {}

    @property
    def is_warm(self) -> bool:
        return self._redactor is not None

    def warm(self) -> Redactor:
        """Load the scanners, which a worker that only sends does without."""
        if self._redactor is None:
            from agentsyncd.privacy.redactor import Redactor

            redactor = Redactor(self._ctx.store.home.cache, ask=self._projects)
            if not redactor.is_compiled:
                with locked(self._ctx.store.home.lock("compile")), suppress(GateRefused):
                    if not redactor.is_compiled:  # Another worker may have done it meanwhile.
                        self._ctx.report(PipelineEvent("compiling", reason=_COMPILING))
                        redactor.warm()
            with suppress(GateRefused):  # It is refused again for each session, which is then held.
                redactor.warm()
            self._redactor = redactor
        return self._redactor

    def analyze(self, reader: SessionReader, profiles: list[Profile]) -> Analysis:
        """Find all that any of the profiles must mask, in the reader's own pass if that is to come."""
        session, redactor, done = reader.session, self.warm(), []
        self._projects.renew(session.written_at)

        def analyze(events: Iterator[Event] | None = None) -> None:
            run = partial(
                redactor.analyze,
                reader.transcript,
                profiles,
                session=session.id,
                cache_key=reader.cache_key,
                events=events,
            )
            done.append(self._learned.analyze(run))

        if reader.is_done:
            analyze()
        reader.read(analyze)
        return done[0]

    def check_projects(self, session: SessionRow, profile: Profile) -> None:
        """Raise GateRefused if a file of the session's projects that the profile needs cannot be read."""
        self._projects.renew(session.written_at)
        directories = [each.logged for each in session.facts.directories] if session.facts else []
        self.warm().check_projects(directories, profile, learns=self._ctx.config.learn_secrets)

    def build(
        self, reader: SessionReader, analysis: Analysis, target: ActiveDestination, delivery: DeliveryRow
    ) -> BuiltPayload:
        """Write a delivery's payload from its log."""
        return self._numbered(
            reader.session, target, delivery, partial(self.write, reader, analysis, target, delivery)
        )

    def build_again(
        self,
        session: SessionRow,
        old: PayloadRow,
        path: Path,
        target: ActiveDestination,
        delivery: DeliveryRow,
    ) -> BuiltPayload:
        """Write a delivery's payload from the one at `path`, which is all that is left of its log."""
        return self._numbered(
            session, target, delivery, partial(self.write_again, session, old, path, target, delivery)
        )

    def header(self, target: ActiveDestination, delivery: DeliveryRow, revision: int) -> RevisionHeader:
        """Return the header of a new revision."""
        ctx, api_key = self._ctx, None
        with suppress(ConfigError):  # Damaged credentials are reported when it comes to sending.
            api_key = ctx.api_key(target)
        return new_header(
            revision, ctx.profile_for(target, delivery), self._key(target), api_key, ctx.clock()
        )

    def _key(self, target: ActiveDestination) -> bytes:
        return fingerprints.pseudonym_key(self._ctx.salt, target.config.address)

    def write(
        self,
        reader: SessionReader,
        analysis: Analysis,
        target: ActiveDestination,
        delivery: DeliveryRow,
        header: RevisionHeader,
    ) -> BuiltPayload:
        """Redact a log under this header."""
        ctx, profile, key = self._ctx, self._ctx.profile_for(target, delivery), self._key(target)
        path, max_bytes = ctx.store.payloads.new_path(), int(ctx.config.limits.max_payload_mb * MEGABYTE)
        with ExitStack() as opened:
            last = self._open_last_payload(opened, reader.session, target) if analysis.cache else None
            redacted = self.warm().write(
                analysis, profile, header, key, path, max_bytes=max_bytes, last_payload=last
            )
        row = _row(redacted, header, delivery, profile, ctx.build_key(reader.session, target, delivery))
        row = replace(row, values_known=self._learned.count, awaits_backlog=ctx.config.learn_secrets)
        return BuiltPayload(redacted, row, reader.read().event_hashes, delivery.profile)

    def _open_last_payload(
        self, opened: ExitStack, session: SessionRow, target: ActiveDestination
    ) -> BinaryIO | None:
        """Open the JSON of the delivery's newest payload, if it is on this machine."""
        store = self._ctx.store
        rows, view = store.payloads.of(session.id, target.id), store.overview.delivery(session.id, target.id)
        if rows and view and (rows[-1].file or target.can.is_local):
            readback = opened.enter_context(Readback(store, self._ctx.config))
            with suppress(Unavailable, *DAMAGE):
                return opened.enter_context(unpack(opened.enter_context(readback.packed(view, rows[-1]))))
        return None

    def write_again(
        self,
        session: SessionRow,
        old: PayloadRow,
        path: Path,
        target: ActiveDestination,
        delivery: DeliveryRow,
        header: RevisionHeader,
    ) -> BuiltPayload:
        """Redact the payload at `path` again under this header. The result can only hide more."""
        ctx, profile, learned = self._ctx, self._ctx.profile_for(target, delivery), self._learned_for_copies
        is_linked = header.submitter.identity_linked and old.header.submitter.identity_linked
        header = replace(header, submitter=replace(header.submitter, identity_linked=is_linked))
        redacted = self.warm().write_again(
            path,
            profile,
            header,
            self._key(target),
            ctx.store.payloads.new_path(),
            max_bytes=int(ctx.config.limits.max_payload_mb * MEGABYTE),
            known=learned.known(),
            kept_file_contents=old.keeps_file_contents,
        )
        row = _row(redacted, header, delivery, profile, ctx.build_key(session, target, delivery))
        counts = {each.detector: each for each in (*row.credential_counts, *old.credential_counts)}
        row = replace(  # What was masked the first time is not found again, and still counts.
            row,
            secrets=tuple(sorted({*old.secrets, *row.secrets})),
            credential_counts=tuple(counts.values()),
            values_known=learned.count,
        )
        return BuiltPayload(redacted, row, ctx.store.payloads.event_hashes(old) or b"", delivery.profile)

    def _numbered(
        self,
        session: SessionRow,
        target: ActiveDestination,
        delivery: DeliveryRow,
        write: Callable[[RevisionHeader], BuiltPayload],
    ) -> BuiltPayload:
        """Write a payload under the header that it had, unless that revision's number is no longer free."""
        profile, earlier = self._ctx.profile_for(target, delivery), self._ctx.store.payloads.current(delivery)
        header_for = partial(self.header, target, delivery)
        has_number = earlier and earlier.revision >= delivery.revision
        header = earlier.header if earlier and has_number else header_for(delivery.revision)
        submitter = replace(header.submitter, identity_linked=profile.identity_linked)
        built = write(replace(header, submitter=submitter))
        if earlier and not earlier.sent_at and (earlier.may_be_stored or delivery.approved_sha256):
            built = built.beside(self._ctx.store, earlier)
        if earlier and earlier.may_be_stored and earlier.sha256 == built.row.sha256:
            return built
        used = earlier.revision if earlier and earlier.may_be_stored else 0
        used = max([used, *self.stored_revisions(target, session.agent, built.row.public_id)])
        if used < built.row.revision:
            return built
        built.throw_away()
        return dataclasses.replace(write(header_for(used + 1)), hides_more_than=built.hides_more_than)

    def stored_revisions(self, target: ActiveDestination, agent: str, public_id: str) -> list[int]:
        """Return the revisions that a destination holds, so that a person approves bytes whose name is free.

        It is asked again before they are sent, which is soon enough for a bucket unless the state was lost.
        """
        if target.can.is_local or (target.can.can_fetch and self._ctx.store.meta.time("rebuilt_at")):
            with suppress(DeliveryError):
                if target.id not in self._listers:
                    self._listers[target.id] = open_at(
                        self._ctx.store, self._ctx.config, target.config, timeout=5
                    )
                return self._listers[target.id].revisions(agent, public_id)
        return []


def _row(
    redacted: RedactedPayload, header: RevisionHeader, delivery: DeliveryRow, profile: Profile, build_key: str
) -> PayloadRow:
    return PayloadRow(
        session=delivery.session,
        destination=delivery.destination,
        revision=header.revision,
        header=header,
        public_id=redacted.payload.session_id,
        profile=profile.name,
        profile_hash=fingerprints.profile_hash(profile),
        build_key=build_key,
        sha256=redacted.payload.sha256,
        size=redacted.payload.size,
        file=redacted.payload.path.name,
        file_size=redacted.payload.path.stat().st_size,
        file_sha256=redacted.file_sha256,
        findings=redacted.findings,
        secrets=redacted.secrets,
        credential_counts=redacted.credential_counts,
        shows_words=dict.fromkeys(map(fingerprints.word_hash, profile.masked_words), False),
        keeps_file_contents=profile.content.file_contents,
    )
