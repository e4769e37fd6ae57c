"""The shape of one log's conversation: the order of its records, and which of them were taken back.

A log can have a million records, so each is a position in a few arrays, and its uuid is only a hash.
"""

from __future__ import annotations

import heapq
from array import array
from collections import defaultdict

from agentsyncd.adapters.claude_code import speech
from agentsyncd.adapters.claude_code.records import Record

NOWHERE = -1
_FARTHEST = 1000
"""How many records may wait for a parent that was written after them."""

# An aside is no step of the main conversation: an attachment, a notice, an inline subagent's record.
_ASIDE, _STEP, _REPLY, _COMMAND, _PROMPT = range(5)


def _kind(record: Record) -> int:
    if record.is_sidechain or record.is_meta:
        return _ASIDE
    if record.type == "assistant":
        return _REPLY
    if record.type != "user":
        return _STEP if record.subtype == "compact_boundary" else _ASIDE
    if not speech.is_prompt(record):
        return _STEP
    return _COMMAND if speech.is_command(record) else _PROMPT


class Tree:
    """Give it each record with `add`, then call `finish`."""

    def __init__(self) -> None:
        self._ids = array("q")
        self._parent_ids = array("q")
        self._kinds = bytearray()
        self._restarts: set[int] = set()
        self._slots = array("i")
        self.parents = array("i")
        self.order = array("i")
        """Positions, parents first and otherwise as written, without those of replayed records."""
        self.replayed = bytearray()
        self.abandoned = bytearray()

    def __len__(self) -> int:
        return len(self._ids)

    def add(self, record: Record) -> None:
        parent = record.parent_uuid or record.logical_parent_uuid
        kind = _kind(record)
        # Versions too old for `promptId` also begin a new chain on /clear, which takes nothing back.
        if not parent and record.prompt_id and kind == _PROMPT:
            self._restarts.add(len(self._ids))
        self._ids.append(hash(record.uuid) if record.uuid else 0)
        self._parent_ids.append(hash(parent) if parent else 0)
        self._kinds.append(kind)

    def __contains__(self, uuid: str) -> bool:
        return self._slots[self._slot(hash(uuid))] != NOWHERE

    def holds(self, position: int, record: Record) -> bool:
        """Whether this is the record that was at that position."""
        return self._ids[position] == (hash(record.uuid) if record.uuid else 0)

    def _slot(self, key: int) -> int:
        """Open addressing, in a tenth of the memory that a dict would take."""
        slots, ids, mask = self._slots, self._ids, len(self._slots) - 1
        slot = key & mask
        while slots[slot] != NOWHERE and ids[slots[slot]] != key:
            slot = (slot + 1) & mask
        return slot

    def finish(self) -> None:
        ids, count = self._ids, len(self._ids)
        self._slots = slots = array("i", [NOWHERE]) * (2 << count.bit_length())
        self.replayed = bytearray(count)
        for position, key in enumerate(ids):
            if key:
                slot = self._slot(key)
                if slots[slot] == NOWHERE:
                    slots[slot] = position
                else:
                    self.replayed[position] = True
        self.parents = parents = array("i", range(-1, count - 1))  # Most records follow their parent.
        for position, key in enumerate(self._parent_ids):
            if not key:
                parents[position] = NOWHERE
            elif not position or key != ids[position - 1] or self.replayed[position - 1]:
                parents[position] = slots[self._slot(key)]
        del self._parent_ids[:]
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
        """A rewind writes nothing: the next prompt just follows the same step as the one taken back."""
        self.abandoned = abandoned = bytearray(len(self))
        if not (rivalries := self._rival_prompts()):
            return
        latest = array("i", [NOWHERE]) * len(self)  # The last prompt or reply that descends from each.
        for position in reversed(self.order):
            if self._kinds[position] in (_PROMPT, _REPLY):
                latest[position] = max(latest[position], position)
            if (parent := self.parents[position]) != NOWHERE:
                latest[parent] = max(latest[parent], latest[position])
        for rivals in rivalries:
            live = max(latest[position] for position in rivals)
            for position in rivals:
                abandoned[position] = NOWHERE < latest[position] < live
        for position in self.order:
            if (parent := self.parents[position]) != NOWHERE and abandoned[parent]:
                abandoned[position] = True

    def _rival_prompts(self) -> list[list[int]]:
        steps = array("i", [NOWHERE]) * len(self)  # The nearest step at or above each record.
        first: dict[int, int] = {}
        rivals: dict[int, list[int]] = {}
        kinds, parents = self._kinds, self.parents
        for position in self.order:
            kind, parent = kinds[position], parents[position]
            step = NOWHERE if parent == NOWHERE else steps[parent]
            steps[position] = position if kind or parent == NOWHERE else step
            is_placed = kind >= _COMMAND and (step != NOWHERE or position in self._restarts)
            if is_placed and (earlier := first.setdefault(step, position)) != position:
                rivals.setdefault(step, [earlier]).append(position)
        return list(rivals.values())
