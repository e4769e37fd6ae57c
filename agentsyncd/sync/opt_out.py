"""The two ways to keep a session from every destination. Either is remembered for good."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator

from agentsyncd.policy.facts import Facts
from agentsyncd.store import Store
from agentsyncd.store.records import SessionRow

MARKER = ".agentsyncignore"
BY_MESSAGE = "opted out by #nosync in a message"
BY_MARKER = f"opted out by a {MARKER} file"


def directories_of(facts: Facts | None) -> set[str]:
    return {path for each in (facts.directories if facts else ()) for path in (each.logged, each.real)}


def marked(directories: Iterable[str]) -> list[str]:
    """Those with a marker in or above them."""
    has_marker = functools.cache(lambda folder: os.path.lexists(os.path.join(folder, MARKER)))
    return [directory for directory in directories if any(map(has_marker, upwards(directory)))]


def upwards(directory: str) -> Iterator[str]:
    """The directory, then each one above it."""
    yield directory
    while (parent := os.path.dirname(directory)) != directory:
        yield (directory := parent)


def opt_out(store: Store, session: SessionRow, reason: str) -> None:
    with store.write():
        store.sessions.update(session, opt_out=reason)
        store.deliveries.reopen(session.id)


def apply_markers(store: Store) -> None:
    """Catch the markers that were placed after a session was read."""
    for directory in marked(store.sessions.directories()):
        for session in store.sessions.sharing_in(directory):
            opt_out(store, session, BY_MARKER)
