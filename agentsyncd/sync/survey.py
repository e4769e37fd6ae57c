"""The first pass over a session: whether its events have changed, and what policy needs from them."""

from __future__ import annotations

import hashlib
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from agentsyncd.transcript import Event, Message, ToolCall, Transcript

KEEP_BYTES = 12_000_000
"""A session with fewer bytes of events than this stays in memory for the later passes."""
HASH_BYTES = 8
_NOSYNC = re.compile(r"#nosync(?![A-Za-z0-9])", re.IGNORECASE)


@dataclass(frozen=True)
class Survey:
    event_hashes: bytes
    """`HASH_BYTES` for each event, unredacted and without `seq`; salted, so they confirm no guess."""
    has_conversation: bool
    nosync: bool

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.event_hashes).hexdigest()


def survey(
    transcript: Transcript, salt: bytes = b"", on_call: Callable[[ToolCall], None] | None = None
) -> Survey:
    encode, replace, salted = msgspec.msgpack.Encoder().encode, msgspec.structs.replace, hashlib.sha256(salt)
    hashes = bytearray()
    kept: list[Event] = []
    size = 0
    conversation = nosync = False
    for event in transcript.events:
        bare = replace(event, seq=0, file_contents=())
        try:
            data = encode(bare)  # Unlike JSON, MessagePack copies text without looking through it.
        except OverflowError:  # But its integers end at 64 bits.
            data = msgspec.json.encode(bare)
        digest = salted.copy()
        digest.update(data)
        hashes += digest.digest()[:HASH_BYTES]
        size += len(data)
        if size <= KEEP_BYTES:
            kept.append(event)
        else:
            kept.clear()
        if type(event) is Message:
            conversation = conversation or event.role != "system"
            nosync = nosync or (event.role == "user" and bool(_NOSYNC.search(event.text)))
        else:
            conversation = True
            if on_call and type(event) is ToolCall:
                on_call(event)
    if size <= KEEP_BYTES:
        transcript.keep(kept)
    return Survey(bytes(hashes), conversation, nosync)


def contains_all(later: bytes, earlier: bytes) -> bool:
    """Whether every event of one survey is in a later one, as many times."""
    if later.startswith(earlier):
        return True
    remaining = iter(sorted(array("Q", later)))
    return all(wanted in remaining for wanted in sorted(array("Q", earlier)))
