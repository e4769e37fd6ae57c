"""Finding a session by its id, listing deliveries, and opening a redacted transcript. Nothing is written."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from agentsyncd.app import ids
from agentsyncd.app.cached_config import load_cached_config
from agentsyncd.app.core import App, default_destination
from agentsyncd.config.home import Home
from agentsyncd.errors import AgentSyncError, UsageError
from agentsyncd.filters import SessionFilter
from agentsyncd.pipeline.readback import Readback, Unavailable
from agentsyncd.policy.facts import Cause
from agentsyncd.render.text import local_time, place
from agentsyncd.store import Store
from agentsyncd.store.overview import DeliveryView
from agentsyncd.store.rows import IMPORTED, PayloadRow, State

__all__ = ["IMPORTED", "Cause", "DeliveryView", "State", "Unavailable"]

SENT_ELSEWHERE = (
    "What another machine sent of a restored session may be missed. Under a profile that anonymizes, it is"
    " found only with that machine's `salt` file, and only a folder or a bucket can be searched for it."
)


def resolve(app: App, given: str) -> int:
    """Return the row id of the session that `given` names. Raises AgentSyncError, with the candidates."""
    agent, _, session_id = given.partition(":")
    if session_id and (session := app.store.sessions.find(agent, session_id)):
        return session.id
    return ids.pick(given, app.store.sessions.ids())


def short_ids(app: App) -> dict[str, str]:
    """Return, for each session's id, the shortest beginning that names it."""
    return ids.short_ids(app.store.sessions.session_ids())


def known_ids(home: Home) -> list[str]:
    """Return the ids of all sessions, newest first. It needs no config, and creates no state."""
    if not home.database.exists():
        return []
    with Store(home) as store:
        return [session_id for _, session_id in store.sessions.ids()]


def check_agent(home: Home, name: str) -> None:
    """Raise UsageError unless an installed adapter or a known session has this agent's name."""
    known = set(load_cached_config(home).roots)
    if name not in known and home.database.exists():
        with Store(home) as store:
            known.update(store.overview.agents())
    if name not in known:
        raise UsageError(f"There is no agent {name!r}", hint=f"Use one of: {', '.join(sorted(known))}.")


def deliveries(
    app: App,
    given: str | None = None,
    *,
    state: State | None = None,
    to: str | None = None,
    only: SessionFilter | None = None,
) -> list[DeliveryView]:
    """Return the deliveries of one session, or of all, newest session first."""
    return app.store.overview.deliveries(
        state=state,
        session=None if given is None else resolve(app, given),
        destination=None if to is None else app.destination(to).id,
        only=only,
    )


def unread_note(app: App) -> str | None:
    """Say that sessions wait to be read, so that finding nothing is not taken to mean there is nothing."""
    counts = app.store.overview.state_counts()
    if not counts:
        return "No session has been read yet. Run `agentsyncd sync`."
    if any(each.state is State.QUEUED for each in counts):
        return "Some sessions wait to be read. `agentsyncd sync` reads them now."
    return None


def lost_state_note(app: App) -> str | None:
    """Say that the record of what was sent is not whole, if it was rebuilt or is on another machine."""
    if not (rebuilt_at := app.store.meta.time("rebuilt_at")):
        has_others = any(not each.is_archive for each in app.config.destinations.values())
        return SENT_ELSEWHERE if has_others and app.store.backups.any_restored() else None
    return (
        f"The state was lost, and rebuilt on {local_time(rebuilt_at)}. What was sent before that is"
        " covered only if it is in a folder or a bucket, and its log was still there."
    )


@dataclass(frozen=True)
class OpenTranscript:
    """One payload, checked against its hash, with what the store knows of it."""

    view: DeliveryView
    file: BinaryIO
    """The payload's JSON. It can be rewound."""
    revision: int
    sha256: str
    secrets: tuple[str, ...]
    """The detectors that found one, in kept or dropped content."""
    about: dict[str, str]
    """Labelled facts for a heading."""
    caveat: str | None
    """Why this is not simply what will be sent next."""
    sent_first: tuple[int, ...]
    """The earlier revisions that wait, and go ahead of this one."""


@contextmanager
def open_transcript(
    app: App, given: str, *, to: str | None = None, revision: int | None = None
) -> Iterator[OpenTranscript]:
    """Open that revision, or what would be sent next, or else what was sent last. Raises Unavailable."""
    view = _meant_delivery(app, given, to)
    with Readback(app.store, app.config) as readback:
        if not (row := readback.latest(view) if revision is None else _numbered(readback, view, revision)):
            raise _nothing_to_show(app, readback, view)
        with readback.open(view, row) as file:
            about = describe(app, view, row)
            first = tuple(each.revision for each in readback.sent_first(view) if each.revision < row.revision)
            if first:
                about["Also"] = sent_first_note(view, first)
            caveat = _caveat(view, row)
            yield OpenTranscript(view, file, row.revision, row.sha256, row.secrets, about, caveat, first)


def _numbered(readback: Readback, view: DeliveryView, revision: int) -> PayloadRow:
    rows = {row.revision: row for row in readback.everything(view)}
    if revision not in rows:
        raise Unavailable(
            f"{view.session_id} has no revision {revision} at {view.destination_name}, or waiting for it",
            hint=f"Use one of: {', '.join(map(str, sorted(rows)))}." if rows else None,
        )
    return rows[revision]


def sent_first_note(view: DeliveryView, revisions: Sequence[int]) -> str:
    """Say which earlier revisions go with this one, and how to see them."""
    command = f"agentsyncd show {view.session_id} --to {view.destination_name} --revision"
    return " ".join(
        f"Revision {each} was approved earlier, has turns that this one lacks, and is sent first: "
        f"`{command} {each}`."
        for each in revisions
    )


def describe(app: App, view: DeliveryView, row: PayloadRow | None = None) -> dict[str, str]:
    """Return the labelled facts that the store knows of a delivery, and its payload does not."""
    return {
        "Session": view.session_id + (f", revision {row.revision}" if row else ""),
        **({"SHA-256": row.sha256} if row else {}),
        "To": place(view.destination_name, app.store.destinations.get(view.destination).url),
        "State": view.reason if view.reason.startswith(view.state) else f"{view.state}: {view.reason}",
    }


def _meant_delivery(app: App, given: str, to: str | None) -> DeliveryView:
    views = deliveries(app, given, to=to)
    if not views:
        raise AgentSyncError(
            f"{given} has no delivery" + (f" to {to}" if to else ""),
            hint=f"`agentsyncd submit {given} --dry-run` shows what one would hold.",
        )
    names = [view.destination_name for view in views]
    configured = [each.name for each in app.config.destinations.values() if not each.is_archive]
    return views[names.index(to or default_destination([n for n in names if n in configured] or names))]


def _nothing_to_show(app: App, readback: Readback, view: DeliveryView) -> Unavailable:
    others = [each for each in app.store.overview.deliveries(session=view.session) if readback.latest(each)]
    hint = None
    if view.state is State.QUEUED:
        hint = "Run `agentsyncd sync` first."
    elif others:
        hint = f"Add `--to {others[0].destination_name}` to see that copy."
    elif view.state is State.ACTIVE:
        hint = f"`agentsyncd submit {view.session_id} --dry-run` shows it as it is now."
    state = f"{view.state} for {view.destination_name} ({view.reason})"
    return Unavailable(f"There is nothing to show: {view.session_id} is {state}", hint=hint)


def _caveat(view: DeliveryView, row: PayloadRow) -> str | None:
    if row.send_first:
        return f"This is revision {row.revision}, which waits to be sent ahead of revision {view.revision}."
    if row.sent_at and view.state is not State.SENT:
        return f"This is revision {row.revision}, which was sent. The session is now {view.state}."
    if view.state in (State.ACTIVE, State.QUEUED):
        return "This is out of date: the session or the config has changed, and it will be judged again."
    if view.state in (State.SKIPPED, State.REJECTED):
        return f"This will not be sent: it is {view.state}."
    return None
