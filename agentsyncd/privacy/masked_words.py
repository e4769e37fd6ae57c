"""Finds the words that the user gave to `mask`, whatever their case, separators and normal form.

It loads no scanner, so that any command can look for the words in what was sent.
"""

from __future__ import annotations

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec

from agentsyncd.payload import read_events
from agentsyncd.privacy.masks import STAND_IN, is_hashed_id

_CHARACTER = rb"[\xc2-\xf4][\x80-\xbf]{1,3}"
_ESCAPE = (
    rb"%[c-fC-F][0-9a-fA-F](?:%[89abAB][0-9a-fA-F]){1,3}|%[0-7][0-9a-fA-F]|\\u[0-9a-fA-F]{4}|&(?:amp|nbsp);"
)
_NOT_ASCII = re.compile(b"(%s)" % _CHARACTER)
_NOT_PLAIN = re.compile(b"(%s|%s)" % (_CHARACTER, _ESCAPE))
_HAS_ESCAPE = re.compile(_ESCAPE)
_SEPARATOR = rb"(?:\\[nrt]|[^a-z0-9\x80-\xff]){0,40}"
_PART = re.compile(rb"[a-z\x80-\xfe]+|\d+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_ANYWHERE = 5
"""From this many letters a word is masked inside a longer one too. With one fewer, at either end of it."""
_ANY_SPLIT = 8
"""From this many letters a word is also masked where it is split in other places than it was given."""


class WordMatch(NamedTuple):
    """Where a masked word stands, in bytes, and the word as the user gave it."""

    start: int
    end: int
    word: str


class MaskedWords:
    """Finds some words. They are text, never patterns."""

    def __init__(self, words: Iterable[str]) -> None:
        self._words = [compiled for word in words if (compiled := _compile(word))]

    def __bool__(self) -> bool:
        return bool(self._words)

    def find(self, text: bytes) -> list[WordMatch]:
        """Return each place where a word stands in UTF-8 text. The places may overlap."""
        # `%ac` may be an escape, or the start of `%acme%`, so the text is read in both ways.
        readings = [_NOT_ASCII, _NOT_PLAIN] if _HAS_ESCAPE.search(text) else [_NOT_ASCII]
        return sorted({match for reading in readings for match in self._find(_Folded(text, reading))})

    def _find(self, folded: _Folded) -> Iterator[WordMatch]:
        for word, pattern, size in self._words:
            at = 0
            while match := pattern.search(folded.text, at):
                start, end = folded.in_source(*match.span())
                needed = 2 if match.lastindex or size < _ANYWHERE - 1 else 1 if size < _ANYWHERE else 0
                if _is_boundary(folded.source, start) + _is_boundary(folded.source, end) >= needed:
                    yield WordMatch(start, end, word)
                at = match.start() + 1

    def in_text(self, text: str) -> set[str]:
        """Return the words that a redacted text still holds. Masks, pseudonyms and notes do not count."""
        return {match.word for match in self.find(STAND_IN.sub(b"\xff", text.encode(errors="replace")))}

    def in_payload(self, lines: Iterable[bytes]) -> set[str]:
        """Return the words that an unpacked payload still holds, in any string that redaction would mask."""
        rest = iter(lines)
        head = msgspec.json.decode(next(rest, b"") + b"]}")
        session = head["session"]
        found = self._in_value([session.get("title"), *_values(session.get("environment"))])
        for event in read_events(chain([b""], rest)):
            thread = None if is_hashed_id(event.thread or "") else event.thread
            found |= self._in_value([thread, *(getattr(event, field, None) for field in _TEXT_FIELDS)])
        return found

    def _in_value(self, value: Any) -> set[str]:
        return self.in_text(("\n" + "\0" * 41).join(_strings(value)))


_TEXT_FIELDS = ("text", "output", "input", "name", "native_name", "model")


def _values(value: Any) -> list[Any]:
    return [leaf for item in value.values() for leaf in _values(item)] if isinstance(value, dict) else [value]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _strings(item)


class _Folded:
    """A text in lower case and without accents, and the way back to its offsets."""

    def __init__(self, source: bytes, pieces: re.Pattern[bytes]) -> None:
        self.source = source
        self._before = (
            [source]
            if pieces is _NOT_ASCII and source.replace(b"\xff", b"").isascii()
            else pieces.split(source)
        )
        self._after = self._before.copy()
        self._after[1::2] = map(_fold_piece, self._before[1::2])
        self.text = b"".join(self._after).lower()
        self._offsets: list[list[int]] = []

    def in_source(self, start: int, end: int) -> tuple[int, int]:
        self._offsets = self._offsets or [
            list(accumulate(map(len, each), initial=0)) for each in (self._after, self._before)
        ]
        folded, source = self._offsets
        first, last = bisect_right(folded, start) - 1, bisect_right(folded, end - 1) - 1
        start = source[first] + (0 if first % 2 else start - folded[first])
        if not last % 2 and end < folded[last + 1]:
            return start, source[last] + end - folded[last]
        while last + 2 < len(folded) and folded[last + 2] == folded[last + 1]:
            last += 1  # An accent that follows belongs to the word.
        return start, source[last + 1]


@lru_cache(maxsize=16384)
def _fold_piece(piece: bytes) -> bytes:
    if piece.startswith(b"\\u"):
        return _fold(chr(int(piece[2:], 16)))
    return b" " if piece.startswith(b"&") else _fold(unquote_to_bytes(piece).decode(errors="replace"))


def _fold(text: str) -> bytes:
    # By way of upper case, which takes a dotless i to a plain one.
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).upper().casefold())
    kinds = ((char, unicodedata.category(char)) for char in plain if not "\u0300" <= char <= "\u036f")
    return "".join(
        " " if kind[0] in "PZ" and not char.isascii() else char for char, kind in kinds if kind != "Cf"
    ).encode(errors="replace")


def _compile(word: str) -> tuple[str, re.Pattern[bytes], int] | None:
    """Return the word, its expression and its length. Symbols at its ends, as in `C++`, are part of it."""
    folded = _fold(_HUMP.sub(" ", word.strip())).strip()
    parts = list(_PART.finditer(folded))
    if not parts:
        return (word, re.compile(re.escape(folded)), _ANYWHERE) if folded else None
    lead, trail = re.escape(folded[: parts[0].start()]), re.escape(folded[parts[-1].end() :])
    letters = b"".join(part[0] for part in parts)
    pattern = _SEPARATOR.join(part[0] for part in parts)
    if len(letters) >= _ANY_SPLIT and letters.isascii():
        rest = b"".join(b"[ _.-]?%c" % letter for letter in letters[1:])
        pattern = b"%s(?:%s|(%s))" % (pattern[:1], pattern[1:], rest)
    return (
        word,
        re.compile(lead + pattern + (b"(?:%s)?" % trail if len(letters) >= _ANYWHERE else trail)),
        len(letters),
    )


def _is_boundary(text: bytes, at: int) -> bool:
    """Return whether a word may begin or end here. A change of case or between letters and digits counts."""
    pair = text[at - 1 : at + 1] if at else b""
    if len(pair) < 2 or re.search(rb"\\[nrt]\Z|%[0-9a-fA-F]{2}\Z", text[max(0, at - 3) : at]):
        return True
    is_hump = pair[1:].isupper() and (pair[:1].islower() or text[at + 1 : at + 2].islower())
    return not pair.isdigit() and (not pair.isalpha() or is_hump)
