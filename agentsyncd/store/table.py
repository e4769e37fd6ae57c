"""Saving and loading the frozen records, whose fields are their table's columns."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from agentsyncd.store.database import Database
from agentsyncd.store.rows import Row

R = TypeVar("R", bound=Row)
_PLAIN = (int, float, str, int | None, float | None, str | None, bool | None)
_RECENT_ROWS = 256
"""A row is read again before each step. If it has not changed, it need not be decoded again."""


def storable(text: str) -> str:
    """Return text that SQLite takes: valid Unicode, which a file name need not be."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


class Table(Generic[R]):
    """One table of rows. Structured fields are stored as JSON in BLOB columns."""

    name: ClassVar[str]
    record: type[R]

    def __init__(self, database: Database) -> None:
        self._database = database
        self._fields = self.record.__struct_fields__
        self._select = f"SELECT {', '.join(f't.{field}' for field in self._fields)} FROM {self.name} t"
        self._load = functools.lru_cache(_RECENT_ROWS)(functools.partial(_to_record, self.record))
        self._insert = (
            f"INSERT INTO {self.name} ({', '.join(self._fields[1:])}) "
            f"VALUES ({', '.join('?' * (len(self._fields) - 1))})"
        )

    def get(self, row_id: int) -> R:
        return self._where("WHERE id = ?", row_id)[0]

    def add(self, row: R) -> R:
        cursor = self._database.execute(self._insert, *map(_to_column, msgspec.structs.astuple(row)[1:]))
        return msgspec.structs.replace(row, id=cursor.lastrowid)

    def update(self, row: R, **changes: Any) -> R:
        """Write these fields alone, so that what another process wrote to the others stands."""
        sql = f"UPDATE {self.name} SET {' = ?, '.join(changes)} = ? WHERE id = ?"
        self._database.execute(sql, *map(_to_column, changes.values()), row.id)
        return msgspec.structs.replace(row, **changes)

    def save(self, row: R) -> R:
        """Write the whole row. Read it in the same transaction."""
        if not row.id:
            return self.add(row)
        return self.update(row, **{field: getattr(row, field) for field in self._fields[1:]})

    def _where(self, clauses: str, *arguments: Any) -> list[R]:
        return [self._load(row) for row in self._database.rows(f"{self._select} {clauses}", *arguments)]

    def _first(self, clauses: str, *arguments: Any) -> R | None:
        return next(iter(self._where(f"{clauses} LIMIT 1", *arguments)), None)


def _to_record(record: type[R], row: Sequence[Any]) -> R:
    values = dict(zip(record.__struct_fields__, row, strict=True))
    for field, read in _readers(record):
        values[field] = read(values[field])
    return record(**values)


@functools.cache
def _readers(record: type[Row]) -> list[tuple[str, Callable[[Any], Any]]]:
    """Return a converter for each field that SQLite does not give back as it was."""
    return [
        (each.name, _reader(each.type)) for each in msgspec.structs.fields(record) if each.type not in _PLAIN
    ]


def _reader(kind: Any) -> Callable[[Any], Any]:
    if isinstance(kind, type) and issubclass(kind, bool | Enum):
        return kind
    decode = msgspec.json.Decoder(kind).decode

    def read(data: bytes | None) -> Any:
        try:
            return data and decode(data)
        except msgspec.DecodeError:  # See `_to_column`.
            return msgspec.convert(json.loads(data or b""), kind)

    return read


def _to_column(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if value is None or isinstance(value, (int, float)):
        return value
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # Only the standard library keeps the surrogates of an undecodable file name.
        return json.dumps(msgspec.to_builtins(value)).encode()
