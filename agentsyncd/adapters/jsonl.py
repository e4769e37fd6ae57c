"""Reads JSON Lines so that damage costs only the damaged record."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Generic, TypeVar

import msgspec

from agentsyncd.adapters import json_repair, logfile
from agentsyncd.adapters.contract import AdapterContext, LogFile
from agentsyncd.config.model import Limits
from agentsyncd.errors import LimitExceeded
from agentsyncd.transcript import Metrics

T = TypeVar("T")

_REFUSED = (msgspec.DecodeError, ValueError, RecursionError)
_PREVIEW_BYTES = 4_000_000
"""How many bytes of a log's head or tail are worth reading to learn one fact."""


class Reader(Generic[T]):
    """Decodes lines as `shape`, whose fields all have defaults. What the shape does not name is skipped.

    `is_record` tells a whole record from an object inside a broken one. A field of the wrong type is left
    out, and counted as damage if the record is one that `matters`.
    """

    def __init__(
        self,
        shape: type[T],
        is_record: json_repair.IsRecord = bool,
        matters: Callable[[T], bool] = lambda _: True,
    ) -> None:
        self._shape = shape
        self._decode = msgspec.json.Decoder(shape, strict=False).decode  # Not strict: 5.0 is a count too.
        self._is_record = is_record
        self._matters = matters

    def read(
        self, file: LogFile, limits: Limits, metrics: Metrics, *, vetted: bool = False
    ) -> Iterator[tuple[bytes, T]]:
        """Each record with its JSON. `vetted` says that an earlier pass has checked the nesting."""
        return chain.from_iterable(
            self.decode(lines, file, limits, metrics, vetted=vetted)
            for lines in line_batches(file, limits, metrics)
        )

    def decode(
        self, lines: list[bytes], file: LogFile, limits: Limits, metrics: Metrics, *, vetted: bool = False
    ) -> Iterator[tuple[bytes, T]]:
        """The records in some pieces of a log, each piece taken by itself."""
        with suppress(*_REFUSED):
            records = list(map(self._decode, lines))
            if vetted or not json_repair.any_nests_deeper(lines, limits.max_nesting):
                return zip(lines, records, strict=True)
        return self._decode_each(lines, file, limits, metrics)

    def _decode_each(
        self, lines: list[bytes], file: LogFile, limits: Limits, metrics: Metrics
    ) -> Iterator[tuple[bytes, T]]:
        for line in lines:
            try:
                record = self._decode(line)
            except _REFUSED:
                yield from self.repair(line, file, limits, metrics)
                continue
            if json_repair.nests_deeper(line, limits.max_nesting):
                raise _too_deep(file, limits)
            yield line, record

    def repair(self, line: bytes, file: LogFile, limits: Limits, metrics: Metrics) -> list[tuple[bytes, T]]:
        """The records in a line that did not decode as it stands."""
        records, damaged = [], False
        try:
            for data in json_repair.salvage(line, self._is_record):
                if data is None:
                    damaged = True
                    continue
                if json_repair.nests_deeper(data, limits.max_nesting):
                    raise _too_deep(file, limits)
                try:
                    record = self._decode(data)
                except msgspec.ValidationError:
                    record = json_repair.fitting_parts(data, self._shape)
                    damaged = damaged or self._matters(record)
                records.append((data, record))
        except RecursionError:
            raise _too_deep(file, limits) from None
        metrics.unreadable_lines += damaged
        return records

    def head(self, file: LogFile, limits: Limits) -> Iterator[T]:
        """The first records. A log that cannot be read has none: `parse` is the one to report it."""
        left = _PREVIEW_BYTES
        with suppress(OSError, LimitExceeded):
            for line in chain.from_iterable(logfile.batches(file, limits)):
                yield from (record for _, record in self._preview(line, file, limits))
                if (left := left - len(line) - 1000) < 0:
                    return

    def tail(self, file: LogFile, limits: Limits, most: int = _PREVIEW_BYTES) -> Iterator[T]:
        """The last records, last first. Like `head`, it never raises."""
        return (record for _, record in self.tail_with_json(file, limits, most))

    def tail_with_json(
        self, file: LogFile, limits: Limits, most: int = _PREVIEW_BYTES
    ) -> Iterator[tuple[bytes, T]]:
        with suppress(OSError):
            for line in logfile.last_lines(file, most):
                yield from reversed(self._preview(line, file, limits))

    def _preview(self, line: bytes, file: LogFile, limits: Limits) -> list[tuple[bytes, T]]:
        with suppress(*_REFUSED):
            record = self._decode(line)
            return [] if json_repair.nests_deeper(line, limits.max_nesting) else [(line, record)]
        with suppress(LimitExceeded):
            return self.repair(line, file, limits, Metrics())
        return []


def line_batches(file: LogFile, limits: Limits, metrics: Metrics) -> Iterator[list[bytes]]:
    """Yield a log's lines, some at a time. The lost end of a compressed one counts as a damaged line."""
    lines: list[bytes] = []
    try:
        for lines in logfile.batches(file, limits):
            yield lines
    except logfile.BrokenArchive:
        if not lines:
            raise
        metrics.unreadable_lines += 1


def _too_deep(file: LogFile, limits: Limits) -> LimitExceeded:
    return LimitExceeded(
        f"{file.path} has a record nested more than {limits.max_nesting} levels deep",
        hint="Raise `max_nesting` to read it.",
    )


def read_records(file: LogFile, ctx: AdapterContext, metrics: Metrics) -> Iterator[dict[str, Any]]:
    """Stream the objects of a JSON Lines file, plain or zstd, and count damage in `metrics`.

    Raises OSError if the file cannot be read, and LimitExceeded past `ctx.limits`.
    """
    for _, record in Reader(dict[str, Any]).read(file, ctx.limits, metrics):
        yield record


def first_records(file: LogFile, ctx: AdapterContext) -> Iterator[dict[str, Any]]:
    """Stream the objects near the start of a JSON Lines file. A file that cannot be read has none."""
    return Reader(dict[str, Any]).head(file, ctx.limits)


def last_records(file: LogFile, ctx: AdapterContext) -> Iterator[dict[str, Any]]:
    """Stream the objects near the end of a JSON Lines file, last first. Nothing is raised."""
    return Reader(dict[str, Any]).tail(file, ctx.limits)
