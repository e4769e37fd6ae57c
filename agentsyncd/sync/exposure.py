"""Which kinds of credential each session exposed, from what its payloads for all destinations recorded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from agentsyncd.config.model import Config
from agentsyncd.privacy.payload import Sighting
from agentsyncd.store import Store
from agentsyncd.store.overview import Entry
from agentsyncd.store.records import PayloadRow


@dataclass(frozen=True)
class Exposure:
    entry: Entry
    sighting: Sighting


def exposures(store: Store, config: Config) -> list[Exposure]:
    """The latest first."""
    by_session: dict[int, list[Sighting]] = defaultdict(list)
    for row in store.payloads.with_sightings():
        by_session[row.session] += row.sightings
    found = []
    for session, sightings in by_session.items():
        if not (entries := store.overview.entries(session=session)):
            continue
        entry = next((entry for entry in entries if entry.title), entries[0])
        cleared = list(_with_false_alarms_cleared(store, config, entries))
        fullest = {each.detector: each for each in sorted(sightings, key=lambda each: each.count)}
        for detector, sighting in sorted(fullest.items()):
            counts = [
                sum(each.count for each in row.sightings if each.detector == detector) for row in cleared
            ]
            if count := min([sighting.count, *counts]):
                found.append(Exposure(entry, replace(sighting, count=count)))
    return sorted(found, key=lambda each: each.sighting.first_at or "", reverse=True)


def _with_false_alarms_cleared(store: Store, config: Config, entries: list[Entry]) -> Iterator[PayloadRow]:
    """The payloads built under an allow list. One of older events has no say: it never saw the newer ones."""
    digest = store.sessions.get(entries[0].session).digest
    for entry in entries:
        delivery = store.deliveries.find(entry.session, entry.destination)
        if delivery.payload and delivery.digest == digest:
            row = store.payloads.get(delivery.payload)
            if row.profile in config.profiles and config.profiles[row.profile].redaction.allow:
                yield row
