"""The shape of one log's conversation: the order of its records, and which of them were taken back.

A log can have a million records, so each is a position in a few arrays, and its uuid is only a hash.
"""

from __future__ import annotations

import heapq
from array import array
from collections import defaultdict
from collections.abc import Callable
from hashlib import blake2s
from itertools import repeat
from operator import gt, ne

from msgspec import Struct

from agentsyncd.adapters.claude_code import messages
from agentsyncd.adapters.claude_code.records import Record

NOWHERE = -1
_FARTHEST = 1000
"""How many records may wait for a parent that was written after them."""
_FEW = 100_000
"""Up to this many records are indexed in a dict."""

# An aside is no step of the main conversation: an attachment, a notice, an inline subagent's record.
# A restart is a prompt with no parent.
_ASIDE, _STEP, _REPLY, _COMMAND, _PROMPT, _RESTART = range(6)
_ID_BYTES = 8


class Nodes(Struct, array_like=True):
    """The arrays of a tree of one file, as bytes."""

    ids: bytes = b""
    parent_ids: bytes = b""
    kinds: bytes = b""


def lasting_hash(uuid: str) -> int:
    """Hash a uuid alike in every process. `hash` is quicker, and differs from one to the next."""
    return int.from_bytes(blake2s(uuid.encode(errors="replace"), digest_size=_ID_BYTES).digest(), signed=True)


def _user_kind(record: Record) -> int:
    if not messages.is_prompt(record):
        return _STEP
    return _COMMAND if messages.is_command(record) else _PROMPT


class _CompactIndex:
    """Maps each id to its first position, in a tenth of the memory that a dict would take."""

    def __init__(self, ids: array[int]) -> None:
        self._ids = ids
        self._slots = slots = array("i", [NOWHERE]) * (2 << len(ids).bit_length())
        for position, slot in enumerate(map(self._slot, ids)):
            if slots[slot] == NOWHERE:
                slots[slot] = position

    def _slot(self, key: int) -> int:
        slots, ids, mask = self._slots, self._ids, len(self._slots) - 1
        slot = key & mask
        while slots[slot] != NOWHERE and ids[slots[slot]] != key:
            slot = (slot + 1) & mask
        return slot

    def get(self, key: int, default: int, /) -> int:
        position = self._slots[self._slot(key)]
        return default if position == NOWHERE else position

    def __len__(self) -> int:
        return len(self._slots) - self._slots.count(NOWHERE)


class Tree:
    """Orders a log's records and finds those taken back. Give it each with `add`, then call `finish`."""

    def __init__(self, hash_of: Callable[[str], int] = hash) -> None:
        self._hash = hash_of
        self._ids = array("q")
        """For a record without a uuid, a hash of its position."""
        self._parent_ids = array("q")
        self._kinds = bytearray()
        self._files = array("H")
        self._index: dict[int, int] | _CompactIndex = {}
        self.parents = array("i")
        self.order = array("i")
        """Positions, parents first and otherwise as written, without those of replayed records."""
        self.replayed = bytearray()
        self.abandoned = bytearray()

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, position: int, record: Record, file: int) -> None:
        """Add the next record. `file` numbers the log that it is from, if the session has several."""
        parent = record.parent_uuid or record.logical_parent_uuid
        if record.is_sidechain or record.is_meta:
            kind = _ASIDE
        elif record.type == "assistant":
            kind = _REPLY
        elif record.type != "user":
            kind = _STEP if record.subtype == "compact_boundary" else _ASIDE
        # Versions too old for `promptId` also begin a new chain on /clear, which takes nothing back.
        elif (kind := _user_kind(record)) == _PROMPT and not parent and record.prompt_id:
            kind = _RESTART
        self._ids.append(self._hash(record.uuid) if record.uuid else hash((position,)))
        self._parent_ids.append(self._hash(parent) if parent else 0)
        self._kinds.append(kind)
        self._files.append(file)

    @property
    def nodes(self) -> Nodes:
        return Nodes(self._ids.tobytes(), self._parent_ids.tobytes(), bytes(self._kinds))

    def extend(self, nodes: Nodes, count: int) -> None:
        """Add the next records from the nodes of an earlier tree, which began as this one does."""
        start, end = len(self), len(self) + count
        self._ids.frombytes(nodes.ids[start * _ID_BYTES : end * _ID_BYTES])
        self._parent_ids.frombytes(nodes.parent_ids[start * _ID_BYTES : end * _ID_BYTES])
        self._kinds += nodes.kinds[start:end]
        self._files.extend(repeat(0, count))

    def __contains__(self, uuid: str) -> bool:
        return self._index.get(self._hash(uuid), NOWHERE) != NOWHERE

    def holds(self, position: int, record: Record) -> bool:
        """Whether this is the record that was at that position."""
        return self._ids[position] == (self._hash(record.uuid) if record.uuid else hash((position,)))

    def finish(self) -> None:
        """Work out `order`, `replayed` and `abandoned`."""
        ids, positions = self._ids, range(len(self._ids))
        few = len(ids) <= _FEW
        self._index = (
            dict(zip(reversed(ids), reversed(positions), strict=True)) if few else _CompactIndex(ids)
        )
        self.parents = array("i", map(self._index.get, self._parent_ids, repeat(NOWHERE)))
        del self._parent_ids[:]
        if len(self._index) == len(ids) and not any(map(gt, self.parents, positions)):
            self.replayed, self.order = bytearray(len(ids)), array("i", positions)
        else:
            self.replayed = bytearray(map(ne, map(self._index.get, ids, repeat(NOWHERE)), positions))
            self._put_in_order()
        self._find_abandoned()

    def _put_in_order(self) -> None:
        waiting: defaultdict[int, list[int]] = defaultdict(list)
        held: set[int] = set()
        awaited = 0
        for position, parent in enumerate(self.parents):
            if self.replayed[position]:
                continue
            if position < parent <= position + _FARTHEST or parent in held:
                waiting[parent].append(position)
                held.add(position)
                awaited = max(awaited, parent)
            elif held:
                ready = [position]
                while ready:
                    self.order.append(done := heapq.heappop(ready))
                    held.discard(done)
                    for child in waiting.pop(done, ()):
                        heapq.heappush(ready, child)
            else:
                self.order.append(position)
            if held and (position >= awaited or len(held) > _FARTHEST):  # Their parents form a cycle.
                self.order.extend(sorted(held))
                held.clear()
                waiting.clear()
        self.order.extend(sorted(held))

    def _find_abandoned(self) -> None:
        """Mark the branches that were rewound.

        A rewind writes nothing: the next prompt just follows the same step as the one taken back.
        A branch that goes on after its rival began was not rewound, but written from another terminal.
        """
        self.abandoned = abandoned = bytearray(len(self))
        if not (rivalries := self._rival_prompts()):
            return
        latest = array("i", [NOWHERE]) * len(self)  # The last prompt or reply that descends from each.
        for position in reversed(self.order):
            if self._kinds[position] in (_PROMPT, _RESTART, _REPLY):
                latest[position] = max(latest[position], position)
            if (parent := self.parents[position]) != NOWHERE:
                latest[parent] = max(latest[parent], latest[position])
        for rivals in rivalries:
            last_begun = max((each for each in rivals if latest[each] != NOWHERE), default=NOWHERE)
            for position in rivals:
                abandoned[position] = position != last_begun and NOWHERE < latest[position] < last_begun
        for position in self.order:
            if (parent := self.parents[position]) != NOWHERE and abandoned[parent]:
                abandoned[position] = True

    def _rival_prompts(self) -> list[list[int]]:
        """Return each group of prompts that follow one and the same step, in one file."""
        if sum(map(self._kinds.count, (_COMMAND, _PROMPT, _RESTART))) < 2:
            return []
        steps = array("i", [NOWHERE]) * len(self)  # The nearest step at or above each record.
        first: dict[tuple[int, int], int] = {}
        rivals: dict[tuple[int, int], list[int]] = {}
        kinds, parents = self._kinds, self.parents
        for position in self.order:
            kind, parent = kinds[position], parents[position]
            step = NOWHERE if parent == NOWHERE else steps[parent]
            steps[position] = position if kind or parent == NOWHERE else step
            if kind >= _COMMAND and (step != NOWHERE or kind == _RESTART):
                place = (step, self._files[position])
                if (earlier := first.setdefault(place, position)) != position:
                    rivals.setdefault(place, [earlier]).append(position)
        return list(rivals.values())
