"""The rows of the state database. None holds a secret or any transcript text but a redacted title."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct

from agentsyncd.adapters import DetectedSession, LogFile
from agentsyncd.policy.facts import Cause, Facts
from agentsyncd.privacy.payload import Sighting, Stamp

GONE = "-gone"
OUTSIDE = "-outside"
LARGE_BYTES = 50_000_000
"""Larger logs are read one at a time, so that their peaks of memory do not add up."""


class State(StrEnum):
    ACTIVE = "active"
    QUEUED = "queued"
    HELD = "held"
    APPROVED = "approved"
    SENT = "sent"
    SKIPPED = "skipped"
    REJECTED = "rejected"
    FAILED = "failed"
    WITHDRAWN = "withdrawn"


class Row(Struct, frozen=True, kw_only=True):
    id: int = 0
    """0 until it is saved."""


class DestinationRow(Row, frozen=True, kw_only=True):
    name: str
    url: str
    endpoint: str | None = None
    first_seen: float
    returned_at: float = 0
    """When it last came back into the config."""
    configured: bool = True
    one_off: bool = False
    """Known only from `submit --endpoint`."""
    basis: str | None = None
    """A digest of all that its deliveries are judged by."""
    failures: int = 0
    failed_at: float = 0
    retry_at: float = 0
    needs_attention: bool = False
    problem: str | None = None
    hint: str | None = None


class SessionRow(Row, frozen=True, kw_only=True):
    agent: str
    session_id: str
    files: tuple[LogFile, ...]
    size: int
    signature: str
    """A digest of `files`, with `GONE` appended while they are, or `OUTSIDE` while no root has them."""
    written_at: float
    gone_at: float | None = None
    finished: bool = False
    in_use: bool = False
    pending: bool = True
    """Some delivery may have to be judged."""
    peeked: bool = False
    """Its opening ids are known."""
    read_signature: str | None = None
    """The signature when `digest` and `facts` were read."""
    digest: str | None = None
    facts: Facts | None = None
    unknown_types: tuple[str, ...] = ()
    opt_out: str | None = None
    attempts: int = 0
    """Strikes, for readings that began and did not end."""
    reader: int | None = None
    """The process that is reading it."""
    retry_at: float = 0
    fault: str | None = None
    fault_key: str | None = None
    """It is parked with `fault` for as long as the log, the product and the limits give this key."""

    @property
    def ref(self) -> DetectedSession:
        return DetectedSession(id=self.session_id, files=self.files)

    @property
    def is_large(self) -> bool:
        return self.size > LARGE_BYTES

    @property
    def gone(self) -> bool:
        return self.gone_at is not None


class DeliveryRow(Row, frozen=True, kw_only=True):
    """The last decision on a session for a destination. It stands while `signature` is the session's and
    `basis` the destination's; otherwise the delivery counts as active or queued."""

    session: int
    destination: int
    state: State = State.QUEUED
    cause: Cause = Cause.POLICY
    reason: str = ""
    own_reason: str = ""
    """Why policy allows it, whatever its relatives or the destination are doing."""
    signature: str | None = None
    basis: str | None = None
    digest: str | None = None
    """Of the events of `revision`."""
    revision: int = 0
    sent_revision: int | None = None
    payload: int | None = None
    title: str | None = None
    profile: str | None = None
    """The profile that `submit` chose for this revision, in place of the destination's."""
    approved_sha256: str | None = None
    """The bytes that a person approved."""
    caution: str | None = None
    """A reason to hold it, which stands until bytes that a person approved have been sent."""
    written_at: float = 0
    attempts: int = 0
    failed_at: float = 0
    retry_at: float = 0


class PayloadRow(Row, frozen=True, kw_only=True):
    session: int
    destination: int
    revision: int
    stamp: Stamp
    public_id: str
    """The session's id as the payload gives it."""
    profile: str
    profile_digest: str
    recipe: str
    """A digest of the profile and the rules version. The same events and recipe give the same bytes."""
    sha256: str
    size: int
    file: str | None
    """Its name in the spool, while it is there."""
    file_size: int
    file_sha256: str
    findings: dict[str, int]
    secrets: tuple[str, ...]
    sightings: tuple[Sighting, ...]
    attempted: bool = False
    """The destination may hold it."""
    owed: bool = False
    """It was approved, and has events that the next revision lacks, so it is sent ahead of that one."""
    sent_at: float | None = None
    removed: bool = False
    """Replaced or withdrawn at the destination."""


class Problem(Struct, frozen=True):
    message: str
    hint: str | None = None
