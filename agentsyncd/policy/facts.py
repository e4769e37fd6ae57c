"""What policy knows, and what it answers."""

from __future__ import annotations

from enum import StrEnum

from msgspec import Struct

from agentsyncd.config.model import Action


class Unknown(Struct, frozen=True, omit_defaults=True):
    """A fact that could not be found out. It is never taken to be absent."""

    cause: str
    """In words that can open a reason."""
    is_error: bool = False
    """A file could not be read, so looking again may tell."""
    known: tuple[str, ...] = ()
    """The part that is known all the same."""


NO_DIRECTORY = Unknown("its working directory is unknown")
NO_REMOTE = Unknown("its git remote is unknown")


class Directory(Struct, frozen=True):
    """A working directory."""

    logged: str
    real: str
    """With links resolved."""


class Facts(Struct, frozen=True, kw_only=True):
    """What the log and the disk say of a session. It is stored, to decide by once either is gone."""

    has_conversation: bool = True
    started_at: float
    ended_at: float
    event_count: int = 0
    unread_lines: int = 0
    """How many lines were damaged or of an unknown type."""
    directories: tuple[Directory, ...] = ()
    """For one in a git worktree, also the same place in the main checkout."""
    project_unknown: bool = False
    """The log does not say where it ran, so there may be more directories."""
    marker: bool | Unknown = False
    """Whether an opt-out marker is in or above one of the directories."""
    names_marked_file: bool | Unknown = False
    """Whether it named a file that had a marker above it when the log was read. If that is unknown, `known`
    has the folder that could not be read."""
    remotes: tuple[str, ...] | Unknown = ()
    """Normalized."""
    named: dict[str, bool] = {}
    """For each path pattern then in force, whether the session named a path under it. The paths themselves
    are transcript text, and are not kept."""

    @property
    def known_remotes(self) -> tuple[str, ...]:
        return self.remotes.known if isinstance(self.remotes, Unknown) else self.remotes


class History(Struct, frozen=True, kw_only=True):
    """What has passed between one session and one destination."""

    is_older: bool = False
    """It began before the destination was added."""
    has_grown: bool = False
    """It has been worked on since then."""
    is_agent_allowed: bool = True
    """The destination was set up with this agent in use, or the user has allowed it since."""
    hold_reason: str | None = None
    """A reason, left by an earlier decision, to ask a person this time."""
    secrets: tuple[str, ...] = ()
    """The detectors that found one."""


class Cause(StrEnum):
    """Why a delivery is in its state, where the program has to tell reasons apart."""

    POLICY = "policy"
    RULE = "rule"
    UNKNOWN = "unknown"
    NEW_AGENT = "new-agent"
    BACKFILL = "backfill"
    RESTORED = "restored"
    OPT_OUT = "opt-out"
    EMPTY = "empty"
    RELATIVE = "kin"
    GATE = "gate"
    PERSON = "person"
    UNREADABLE = "unreadable"
    LOST = "lost"
    SPOOL = "spool"
    REFUSED = "refused"


class Decision(Struct, frozen=True):
    """What policy answers, with the reason in plain words."""

    action: Action
    cause: Cause
    reason: str
    rule: int | None = None
    """The number of the rule that decided."""
