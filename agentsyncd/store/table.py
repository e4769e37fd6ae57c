"""Saving and loading the frozen records, whose fields are their table's columns."""

from __future__ import annotations

import json
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from agentsyncd.store.database import Database
from agentsyncd.store.records import Row

R = TypeVar("R", bound=Row)


def storable(text: str) -> str:
    """SQLite takes only valid Unicode, which a file name need not be."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


class Table(Generic[R]):
    """Structured fields are stored as JSON in BLOB columns."""

    name: ClassVar[str]
    record: type[R]

    def __init__(self, database: Database) -> None:
        self._database = database
        self._fields = self.record.__struct_fields__
        self._select = f"SELECT {', '.join(f't.{field}' for field in self._fields)} FROM {self.name} t"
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
        changed = msgspec.structs.replace(row, **changes)
        if changes:
            columns = ", ".join(f"{field} = ?" for field in changes)
            values = map(_to_column, changes.values())
            self._database.execute(f"UPDATE {self.name} SET {columns} WHERE id = ?", *values, row.id)
        return changed

    def save(self, row: R) -> R:
        """Write the whole row. Read it in the same transaction."""
        if not row.id:
            return self.add(row)
        return self.update(row, **{field: getattr(row, field) for field in self._fields[1:]})

    def _where(self, clauses: str, *arguments: Any) -> list[R]:
        rows = self._database.rows(f"{self._select} {clauses}", *arguments)
        plain = [dict(zip(self._fields, map(_from_column, row), strict=True)) for row in rows]
        return [msgspec.convert(each, self.record, strict=False) for each in plain]

    def _first(self, clauses: str, *arguments: Any) -> R | None:
        return next(iter(self._where(f"{clauses} LIMIT 1", *arguments)), None)


def _to_column(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, tuple | dict | msgspec.Struct):
        # The standard encoder, because it keeps the surrogates that stand for undecodable file names.
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()
    return value


def _from_column(value: Any) -> Any:
    return json.loads(value) if type(value) is bytes else value
