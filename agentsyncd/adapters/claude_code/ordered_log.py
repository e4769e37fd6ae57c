"""The log of a session or of one subagent, indexed once and then read in order as often as needed."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice, repeat
from operator import itemgetter
from pathlib import Path

from agentsyncd.adapters.claude_code import attachments
from agentsyncd.adapters.claude_code.records import READER, TITLES, Record, best_title, text_of
from agentsyncd.adapters.claude_code.saved_tree import SavedTree
from agentsyncd.adapters.claude_code.tree import Tree, lasting_hash
from agentsyncd.adapters.contract import LogFile
from agentsyncd.adapters.fields import remember, utc_time
from agentsyncd.adapters.jsonl import line_batches
from agentsyncd.adapters.logfile import rewritten
from agentsyncd.config.model import Limits
from agentsyncd.transcript import Metrics

_SMALL = 6_000_000
"""The records of a log up to this many bytes are kept from the index, and not decoded again."""


class _Queue:
    """Finds the prompts typed in mid-turn of which the queue's own records are the only trace."""

    def __init__(self) -> None:
        self.absorbed: set[int] = set()
        self.is_used = False
        self._waiting: dict[int, int] = {}  # Position to the hash of its text.
        self._removed: dict[int, int] = {}
        self._seen: set[int] = set()

    def operate(self, position: int, record: Record) -> None:
        text, self.is_used = hash(text_of(record.content)), True
        if record.operation == "enqueue":
            self._waiting[position] = text
        elif record.operation == "popAll":
            self._waiting.clear()
        elif self._waiting:
            taken = _find(self._waiting, text, next(iter(self._waiting)))
            text = self._waiting.pop(taken)
            if record.operation == "remove" and taken not in self._seen:
                self._removed[taken] = text
                self.absorbed.add(taken)

    def follow(self, record: Record) -> bool:
        """Take note of a record that may repeat a queued prompt. Return False if it has changed nothing."""
        if not self._waiting and not self._removed:
            self.is_used = False
        elif record.type == "assistant" and self._removed:
            self._removed.clear()
        elif record.type == "user" and not record.is_tool_traffic():
            text = hash(text_of(record.said))
            self._logged(_find(self._removed, text, -1))
            # An entry left by a killed process would otherwise put every later one out of step.
            self._waiting.pop(_find(self._waiting, text, -1), None)
        elif record.type == "attachment" and (prompt := attachments.queued_prompt(record)) is not None:
            text, oldest = hash(text_of(prompt)), next(iter(self._removed), -1)
            self._logged(_find(self._removed, text, _find(self._waiting, text, oldest)))
        else:
            return False
        return True

    def _logged(self, position: int) -> None:
        self._seen.add(position)
        self._removed.pop(position, None)
        self.absorbed.discard(position)


def _find(texts: dict[int, int], wanted: int, default: int) -> int:
    return next((position for position, text in islice(texts.items(), 100) if text == wanted), default)


_Line = tuple[bytes, Record]


def _merged(logs: list[Iterator[_Line]]) -> Iterator[tuple[int, _Line]]:
    """Yield the lines of several logs in order of time, each with the number of its log."""

    def timed(number: int) -> Iterator[tuple[str, int, _Line]]:
        latest = ""
        for line in logs[number]:
            latest = max(latest, utc_time(line[1].timestamp) or "")
            yield latest, number, line

    # The logs may begin alike. The tree drops a uuid that repeats, but a record of the queue has none.
    queued: dict[int, int] = {}
    for _, number, line in heapq.merge(*map(timed, range(len(logs))), key=itemgetter(0)):
        if line[1].type != "queue-operation" or queued.setdefault(hash(line[0]), number) == number:
            yield number, line


class Log:
    """A conversation's tree and title. Iterating gives its records in order, each with its position.

    It is usually one file. A session that moved while it was open elsewhere has two with one id.
    """

    def __init__(self, files: list[LogFile], limits: Limits, cache: Path | None = None) -> None:
        """The index of a long log is kept in the file `cache`, for when the log has grown."""
        self.files = files
        cache = cache if len(files) == 1 and files[0].size > _SMALL else None
        self.tree = Tree(lasting_hash if cache else hash)
        self.first = Record()
        """The first record that has a uuid."""
        self._limits = limits
        self._records: list[Record] | None = None
        self._queue, damage = _Queue(), Metrics()
        self._titles: dict[tuple[str, str | None], Record] = {}
        if cache:
            self._index_with(SavedTree(cache, self.tree, limits), damage)
        else:
            self._index(damage)
        self.tree.finish()
        self.unreadable = damage.unreadable_lines
        self.absorbed = self._queue.absorbed
        # A summary often describes another session.
        titles = reversed(self._titles.values())
        self.title = best_title(t for t in titles if t.type != "summary" or (t.leaf_uuid or "") in self.tree)

    def _index(self, damage: Metrics) -> None:
        records, size = [], 0
        for position, (file, (line, record)) in enumerate(self._read(damage, vetted=False)):
            self.tree.add(position, record, file)
            self._note(position, record)
            if (size := size + len(line) + 400) <= _SMALL:
                records.append(record)
        self._records = records if size <= _SMALL else None

    def _index_with(self, saved: SavedTree, damage: Metrics) -> None:
        file, limits = self.files[0], self._limits
        for lines in line_batches(file, limits, damage):
            start, damaged = len(self.tree), damage.unreadable_lines
            if (noted := saved.restore(lines)) is not None:
                again = READER.decode([lines[at] for at in noted], file, limits, damage, vetted=True)
                for at, (_, record) in zip(noted, again, strict=True):
                    self._note(start + at, record)
                continue
            decoded, noted = list(READER.decode(lines, file, limits, damage)), []
            for at, (_, record) in enumerate(decoded):
                self.tree.add(start + at, record, 0)
                if self._note(start + at, record):
                    noted.append(at)
            if damaged == damage.unreadable_lines and [data for data, _ in decoded] == lines:
                saved.note(noted)
        saved.save()

    def _note(self, position: int, record: Record) -> bool:
        """Take note of a record if it is the first, a title or the queue's concern. Return whether it is."""
        if is_first := not self.first.uuid:
            self.first = record
        if record.type == "queue-operation":
            self._queue.operate(position, record)
        elif record.type in TITLES and record.title:
            remember(self._titles, (record.type, record.leaf_uuid), record)
        elif not (self._queue.is_used and self._queue.follow(record)):
            return is_first
        return True

    def _read(self, damage: Metrics, *, vetted: bool) -> Iterator[tuple[int, _Line]]:
        logs = [READER.read(file, self._limits, damage, vetted=vetted) for file in self.files]
        return zip(repeat(0), logs[0]) if len(logs) == 1 else _merged(logs)

    def release(self) -> None:
        """Keep the index, but not the records."""
        self._records = None

    def __iter__(self) -> Iterator[tuple[int, Record]]:
        if (records := self._records) is not None:
            return zip(self.tree.order, map(records.__getitem__, self.tree.order), strict=True)
        return self._reread()

    def _reread(self) -> Iterator[tuple[int, Record]]:
        source = enumerate(self._read(Metrics(), vetted=True))
        replayed = self.tree.replayed
        end = (len(replayed), (0, (b"", Record())))
        early: dict[int, Record] = {}
        for wanted in self.tree.order:
            while wanted not in early:
                position, (file, (_, record)) = next(source, end)
                if position >= len(replayed) or not self.tree.holds(position, record):
                    raise rewritten(self.files[file])
                if not replayed[position]:
                    early[position] = record
            yield wanted, early.pop(wanted)
