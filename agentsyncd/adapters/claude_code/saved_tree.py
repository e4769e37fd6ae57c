"""What ordering a long log leaves for its next reading, so that only the new lines are decoded for that.

The file holds checksums, line numbers and hashes of uuids. Deleting or damaging it costs only time.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from isal.isal_zlib import crc32
from msgspec import Struct

from agentsyncd import __version__
from agentsyncd.adapters.claude_code.tree import Nodes, Tree
from agentsyncd.config.model import Limits
from agentsyncd.files import private_file

_CHECKSUM_BYTES = 4


class _Contents(Struct, array_like=True):
    nodes: Nodes
    batches: dict[int, tuple[int, list[int]]]
    """By the position of its first record, a batch's checksum and the lines that matter beyond the tree."""


class SavedTree:
    """One log's file. Give it each batch of lines in order with `restore`, and then call `save`."""

    def __init__(self, path: Path, tree: Tree, limits: Limits) -> None:
        self._path, self._tree = path, tree
        self._checksum = self._seed = crc32(ascii((__version__, sys.version, limits)).encode())
        """Of all the lines so far, since what a record means depends on those before it."""
        self._start = 0
        self._batches: dict[int, tuple[int, list[int]]] = {}
        self._earlier = _Contents(Nodes(), {})
        with suppress(OSError, msgspec.DecodeError):
            stored = memoryview(path.read_bytes())
            if self._checksum_of(stored[_CHECKSUM_BYTES:]) == stored[:_CHECKSUM_BYTES]:
                self._earlier = msgspec.msgpack.decode(stored[_CHECKSUM_BYTES:], type=_Contents)

    def _checksum_of(self, data: bytes | memoryview) -> bytes:
        return crc32(data, self._seed).to_bytes(_CHECKSUM_BYTES)

    def restore(self, lines: list[bytes]) -> list[int] | None:
        """Add the next lines to the tree if they are as they were, and return those that were noted."""
        self._start, self._checksum = len(self._tree), crc32(b"".join(lines), self._checksum)
        checksum, noted = self._earlier.batches.get(self._start, (None, []))
        if checksum != self._checksum:
            return None
        self._tree.extend(self._earlier.nodes, len(lines))
        self.note(noted)
        return noted

    def note(self, lines: list[int]) -> None:
        """Say that the last batch had one sound record on each line, and which must always be decoded."""
        self._batches[self._start] = self._checksum, lines

    def save(self) -> None:
        """Write the file. Call it before the tree is finished."""
        data = msgspec.msgpack.encode(_Contents(self._tree.nodes, self._batches))
        with suppress(OSError), private_file(self._path) as file:
            file.writelines((self._checksum_of(data), data))
