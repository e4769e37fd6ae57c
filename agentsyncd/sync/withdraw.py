"""Taking a session back from a destination."""

from __future__ import annotations

from contextlib import closing

from msgspec.structs import replace

from agentsyncd.config.credentials import key_for
from agentsyncd.config.model import Config
from agentsyncd.destinations import Copy, Destination, open_destination
from agentsyncd.policy.facts import Cause
from agentsyncd.store import Store
from agentsyncd.store.records import DestinationRow, PayloadRow, SessionRow, State
from agentsyncd.sync.deliver import copy_of
from agentsyncd.sync.judge import moved
from agentsyncd.sync.readback import config_of
from agentsyncd.sync.schedule import upload_lock


def withdraw(store: Store, config: Config, session: SessionRow, row: DestinationRow) -> int:
    """Delete every revision that the destination may hold, and say how many. Raises DeliveryError if some
    remain; even so the session is never sent there again, and calling this again goes on from there."""
    with store.write():
        delivery = moved(
            store.deliveries.find(session.id, row.id), State.WITHDRAWN, Cause.PERSON, "withdrawn by you"
        )
        store.deliveries.save(replace(delivery, payload=None, approved_sha256=None))
    with upload_lock(store, row.id):  # An upload under way ends first, and is deleted with the rest.
        payloads = store.payloads.of(session.id, row.id)
        with store.write():
            for payload in payloads:
                store.payloads.discard(payload)
        settings = config_of(row, config)
        key = key_for(store.home, config, settings, chosen=row.one_off)
        with closing(
            open_destination(settings, key=key, timeout=config.upload_timeout_seconds)
        ) as destination:
            return _delete_copies(store, destination, session.agent, payloads)


def _delete_copies(store: Store, destination: Destination, agent: str, payloads: list[PayloadRow]) -> int:
    recorded = [payload for payload in payloads if payload.attempted and not payload.removed]
    for payload in recorded:
        destination.delete(copy_of(payload, agent))
        store.payloads.update(payload, removed=True)
    # A folder or bucket may also hold revisions from before the state was lost.
    unrecorded = [
        Copy(agent=agent, session_id=public_id, revision=revision, transcript_id="")
        for public_id in {payload.public_id for payload in payloads}
        for revision in destination.revisions(agent, public_id)
    ]
    for copy in unrecorded:
        destination.delete(copy)
    return len(recorded) + len(unrecorded)
