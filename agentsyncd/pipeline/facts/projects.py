"""Following the sessions' projects on disk between readings, since a project can change without a log."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

from agentsyncd.adapters.registry import AdapterFailed, ask
from agentsyncd.config.model import Config
from agentsyncd.errors import ProjectUnreadable
from agentsyncd.pipeline import states
from agentsyncd.pipeline.facts import opt_out
from agentsyncd.pipeline.facts.gather import ProjectReader
from agentsyncd.policy.facts import Cause
from agentsyncd.policy.matching import normalize_path
from agentsyncd.store import Store
from agentsyncd.store.rows import DeliveryRow, SessionRow


def note_openings(store: Store, config: Config, sessions: Iterable[SessionRow]) -> None:
    """Look at the project of each session that has just begun, before it can be renamed or deleted."""
    projects = ProjectReader(store, config)
    for session in sessions:
        if directory := _opening_directory(session, config):
            places = projects.places(directory)
            with store.write(durable=False):
                store.sessions.update(session, directory=directory)
                store.sessions.add_directories(session.id, places)
            _apply_markers(store, places)


def _opening_directory(session: SessionRow, config: Config) -> str | None:
    with suppress(AdapterFailed):  # The same error is reported when the session is read.
        found = ask(session.agent, config, lambda adapter, ctx: adapter.opening_directory(session.ref, ctx))
        return normalize_path(found or "")
    return None


def recheck(store: Store, config: Config) -> None:
    """Apply the markers that were placed after a reading, and look again at what could not be read."""
    _apply_markers(store, set(store.sessions.directories()))
    projects = ProjectReader(store, config)
    for delivery in _with_cause(store, Cause.UNKNOWN):
        session = store.sessions.get(delivery.session)
        if not (facts := session.facts):
            continue
        can_tell = not (session.gone or session.error) and opt_out.can_be_answered(facts)
        if can_tell or projects.complete(facts) != facts:
            states.reopen(store, delivery.session, delivery.destination)


def retry_unreadable(store: Store) -> None:
    """Prepare again what is held because a file that tells what to mask could not be read."""
    for delivery in _with_cause(store, Cause.GATE):
        if ProjectUnreadable.SIGN in delivery.reason:
            states.reopen(store, delivery.session, delivery.destination)


def _with_cause(store: Store, cause: Cause) -> Iterator[DeliveryRow]:
    """Yield the deliveries that have this cause, at the configured destinations."""
    for destination in store.destinations.all():
        if destination.configured:
            yield from store.deliveries.with_cause(cause, destination.id)


def _apply_markers(store: Store, directories: set[str]) -> None:
    for directory, marker in opt_out.find_markers(store, directories).items():
        for session in store.sessions.working_in(directory) if marker is True else ():
            states.record_opt_out(store, session, opt_out.BY_MARKER)
