"""The values known to be secret in one session, and the search for their other copies."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import NamedTuple
from urllib.parse import quote_plus, unquote_to_bytes

from agentsyncd.privacy.detect import shapes
from agentsyncd.privacy.detect.decoding import decode_base64
from agentsyncd.privacy.detect.rules import Detector, Finding
from agentsyncd.privacy.detect.values import is_password
from agentsyncd.privacy.needles import Needles

_PIECE = 8
_LEAST_PART = 12
"""A part of a random value is masked from this length on. Any such part holds one whole indexed piece."""
_STRIDE = _LEAST_PART - _PIECE + 1
_MOST_PIECES = 50_000
"""Past this many needles, further values are sought only whole, in the text and in what it decodes to."""
_MOST_SOUGHT_WHOLE = 10_000
_HEAD = 5
_MOST_SHARING = 8
_LONGEST_NEEDLE = 4096


class KnownValue(NamedTuple):
    """The detector that names a value, and when the value first appeared."""

    detector: Detector
    first_at: str | None


_known_value = lru_cache(maxsize=64)(KnownValue)  # The many values of one table share an entry.


class KnownValues(dict[bytes, KnownValue]):
    """Each value that must be masked throughout one session."""

    def add(self, value: bytes, detector: Detector, at: str | None) -> None:
        """Record a value. The first detector to find it names it, unless a surer one follows."""
        known = self.get(value)
        if known is None:
            self[value] = _known_value(detector, at)
        elif rank(detector) > rank(known.detector):
            self[value] = KnownValue(detector, known.first_at)


def rank(detector: Detector) -> tuple[bool, ...]:
    """Return a key that sorts detectors from the least sure to the surest."""
    return detector.high, detector.is_evidence, detector.kind == "secret", detector.kind != "identity"


def spellings(value: bytes) -> set[bytes]:
    """Return the encodings of a value that decoding misses, or that hide in too short a text."""
    if len(value) > 200:
        return {value}
    forms = {value}
    if decoded := decode_base64(value):  # A Kubernetes Secret, or `user:password` from a header.
        plain = decoded.rpartition(b":")[2].strip()
        if len(plain) >= 6 and is_password(plain):
            forms.add(plain)
    if not value.isalnum():
        forms |= {unquote_to_bytes(value), quote_plus(value).encode(), value.replace(b"'", b"''")}
        forms.add(re.sub(rb"([^\w.,:/@%+=-])", rb"\\\1", value))
    elif shapes.HEX.fullmatch(value):
        forms |= {value.lower(), value.upper()}
    return {spelling for spelling in forms if _can_be_told_apart(spelling)}


def _encodings(value: bytes) -> Iterator[bytes]:
    """Hex, and the base64 that the value gives wherever it begins in the encoded text."""
    yield value.hex().encode()
    yield value.hex().upper().encode()
    yield value.hex(" ").encode()
    yield b64encode(value)
    for shift in range(3):
        encoded = b64encode(b"\0" * shift + value)[(0, 2, 3)[shift] : (shift + len(value)) * 4 // 3]
        yield encoded
        yield encoded.replace(b"+", b"-").replace(b"/", b"_")


class _Copy(NamedTuple):
    """What a needle is a copy of."""

    value: bytes
    bounded: bool
    """It counts only as a whole word."""


class _Candidates:
    """Finds where some needles may be. With many, only their heads are sought, which takes little memory."""

    def __init__(self, needles: Iterable[bytes], count: int, window: int) -> None:
        head_size = _HEAD if count > _MOST_SOUGHT_WHOLE else _LONGEST_NEEDLE
        sizes: dict[bytes, tuple[int, ...]] = {}
        shared: dict[tuple[int, ...], tuple[int, ...]] = {}
        # A long value is found by its parts; an automaton of all its bytes would be large.
        for needle in (each for each in needles if len(each) <= _LONGEST_NEEDLE):
            if len(needle) not in (seen := sizes.get(head := needle[:head_size], ())):
                sizes[head] = shared.setdefault(seen := (*seen, len(needle)), seen)
        self._search, self._sizes = Needles(sizes, window), list(sizes.values())

    def spans(self, text: bytes) -> Iterator[tuple[int, int]]:
        for index, start, _ in self._search.matches(text):
            for size in self._sizes[index]:
                if start + size <= len(text):
                    yield start, start + size


class KnownValueSearch:
    """Finds the other copies of known values: whole, in part or encoded."""

    def __init__(self, known: Mapping[bytes, Detector], window: int) -> None:
        self._known = known
        self._spelled: dict[bytes, _Copy] = {}
        """The spellings other than the values themselves."""
        self._pieces: dict[bytes, list[tuple[bytes, int]]] = {}
        plain = []
        for value, detector in known.items():
            if not _can_be_told_apart(value):
                continue
            plain.append(value)
            if len(self._pieces) + len(self._spelled) + len(plain) <= _MOST_PIECES:
                self._index_spellings(value, detector)
        needles = chain(plain, self._spelled)
        self._whole = _Candidates(needles, len(plain) + len(self._spelled), window)
        self._piece_list = list(self._pieces.values())
        self._piece_search = Needles(self._pieces, window)

    def _index_spellings(self, value: bytes, detector: Detector) -> None:
        for text in sorted(spellings(value) - {value}):
            self._spelled.setdefault(text, _Copy(value, _is_bounded(text, detector)))
        if detector.kind == "secret":
            for text in _encodings(value) if 6 <= len(value) <= 64 else ():
                self._spelled.setdefault(text, _Copy(value, False))
            self._index_parts(value, detector)

    def _index_parts(self, value: bytes, detector: Detector) -> None:
        if len(value) < 16 or not (detector.high or detector.id == "seed-phrase" or shapes.is_random(value)):
            return
        # The header of a JWT is the same in all of them.
        start = value.find(b".") if detector.id == "jwt" else 0
        for offset in range(max(start, 0), min(len(value), 16384) - _PIECE + 1, _STRIDE):
            piece = value[offset : offset + _PIECE]
            if len(set(piece)) > 3:
                sharing = self._pieces.setdefault(piece, [])
                if len(sharing) < _MOST_SHARING:
                    sharing.append((value, offset))

    def needles(self) -> Iterator[tuple[bytes, object]]:
        """Yield each text that `find` seeks, with what it takes it for."""
        yield from self._known.items()
        yield from self._spelled.items()
        for piece, sharing in self._pieces.items():
            yield from (
                (piece, (rank, value[:_LONGEST_NEEDLE], at)) for rank, (value, at) in enumerate(sharing)
            )

    def find(self, text: bytes) -> Iterator[Finding]:
        """Yield each copy in the text, under the value that it is a copy of."""
        for start, end in self._whole.spans(text):
            found = text[start:end]
            detector = self._known[found] if found in self._known and _can_be_told_apart(found) else None
            if detector and (not _is_bounded(found, detector) or _is_whole_word(text, start, end)):
                yield Finding(start, end, detector, found)
            elif (copy := self._spelled.get(found)) and (
                not copy.bounded or _is_whole_word(text, start, end)
            ):
                yield Finding(start, end, self._known[copy.value], copy.value)
        covered = 0
        for index, start, end in self._piece_search.matches(text):
            if end > covered and (part := self._longest_part(text, start, index)):
                yield part
                covered = part.end

    def _longest_part(self, text: bytes, at: int, index: int) -> Finding | None:
        best = None
        for value, offset in self._piece_list[index]:
            start, end = _common_span(text, at, value, offset)
            if end - start >= (best.end - best.start + 1 if best else _LEAST_PART):
                best = Finding(start, end, self._known[value], value)
        return best if best and _is_telling(text[best.start : best.end], best.value) else None


def _is_bounded(text: bytes, detector: Detector) -> bool:
    return len(text) < _LEAST_PART or detector.kind != "secret"


def _is_telling(part: bytes, value: bytes) -> bool:
    """Whether a part gives away some of the secret, and not only its public prefix or its PEM header."""
    if len(part) == len(value) or (part.count(b" ") >= 5 and part.islower()):
        return True
    if value.startswith(part) and len(part) < 24:
        part = re.sub(rb"^(?:[A-Za-z0-9]{1,8}[_-])+", b"", part)
    return shapes.is_random(part, 6) or part.isdigit()


def _common_span(text: bytes, at: int, value: bytes, offset: int) -> tuple[int, int]:
    shift = at - offset
    if shift >= 0 and text.startswith(value, shift):
        return shift, shift + len(value)
    start, end = at, at + _PIECE
    while start > max(0, shift) and text[start - 1] == value[start - 1 - shift]:
        start -= 1
    stop = min(len(text), shift + len(value))
    while end < stop and text[end] == value[end - shift]:
        end += 1
    return start, end


def _can_be_told_apart(value: bytes) -> bool:
    """A password such as `orange` is masked where it is given, but the word stays elsewhere."""
    return len(value) >= 4 and value.lower() not in shapes.dictionary() and len(set(value[:256])) > 1


def _is_whole_word(text: bytes, start: int, end: int) -> bool:
    before, after = text[start - 1 : start], text[end : end + 1]
    if text[start:end].isdigit():
        return not (
            before.isalnum() or after.isalnum() or re.search(rb"\d[.:-]$", text[max(0, start - 2) : start])
        )
    if not text[start:end].isalpha() and end - start >= 7:
        return not (
            (before.isdigit() and text[start : start + 1].isdigit())
            or (after.isdigit() and text[end - 1 : end].isdigit())
        )
    return not (before.isalnum() or after.isalnum()) or text[start - 2 : start] == b"-p"
