"""Secrets and names that were learned outside a session, and the search for them by their hashes.

A search for the values themselves would need them in the state. So each distinct word of a text gets a
cheap checksum, and only where that fits a value's longest word is the text around it hashed.
"""

from __future__ import annotations

import hashlib
import re
from base64 import b64encode
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from itertools import chain, compress, islice, repeat
from zlib import crc32

from agentsyncd.config.profiles import Profile
from agentsyncd.payload import ValueHash, ValueKind, read_events
from agentsyncd.privacy.detect import shapes, values
from agentsyncd.privacy.detect.batch import DEFAULT_SIZES, TextBatch, batches
from agentsyncd.privacy.detect.people import is_ordinary
from agentsyncd.privacy.detect.rules import Detector, Finding
from agentsyncd.privacy.identity import IdentityHint
from agentsyncd.privacy.known_values import spellings
from agentsyncd.privacy.needles import Needles
from agentsyncd.privacy.user_patterns import Allowed

_LONGEST_VALUE = 512
_WORDS_WINDOW = 4096
_MOST_SOUGHT_DIRECTLY = 200
_CHECKSUM_BITS = 0xFFFF
_TO_WORDS = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in bytes(range(256)).lower())
# What `\n`, `-p`, `%3D` or a colour code leaves at the start of the word after it.
_GLUED = re.compile(rb" (?:\d{1,3}m|[nrtp]|[2-7][0-9a-f])(\w+)")
_SHARED_ROLES = ("user", "person", "host", "owner", "device", "name")


class SharedValues:
    """A set of hashed values. `key` comes from the installation's salt."""

    def __init__(self, key: bytes, hashes: Iterable[ValueHash] = ()) -> None:
        self._key = hashlib.sha256(key).digest()
        self._seed = crc32(self._digest(b"anchor"))
        self._by_anchor: dict[int, dict[tuple[int, int], dict[bytes, list[ValueHash]]]] = {}
        self._checksums: set[int] = set()
        self._numbers: dict[ValueHash, int] = {}
        """They are numbered from 1, in the order of `add`."""
        self._by_teacher: dict[int, list[ValueHash]] = {}
        self._version: tuple[object, bytes] = None, b""
        self._words: dict[bytes, bytes] = {}
        """By digest, the longest word of each value that this process has seen. It is never stored."""
        self.add(hashes)

    def add(self, hashes: Iterable[ValueHash]) -> list[ValueHash]:
        """Add some hashes, and return those that were new."""
        new = []
        for each in hashes:
            by_digest = self._by_anchor.setdefault(each.anchor, {}).setdefault(
                (each.anchor_at, each.size), {}
            )
            alike = by_digest.setdefault(each.digest, [])
            if all(other.kind != each.kind for other in alike):
                alike.append(each)
                new.append(each)
                self._by_teacher.setdefault(each.teacher, []).append(each)
                self._checksums.add(each.anchor & _CHECKSUM_BITS)
                self._numbers[each] = len(self._numbers) + 1
        return new

    def hash_secret(self, value: bytes, detector: Detector) -> Iterator[ValueHash]:
        """Yield the hashes of a secret's spellings, unless it could be mistaken for ordinary text."""
        if _is_distinctive(value, detector):
            kind: ValueKind = "high" if detector.high else "guess" if detector.weak else "secret"
            for spelling in sorted({*spellings(value), b64encode(value).rstrip(b"=")}):
                yield from self._hash(spelling, detector.id, kind)

    def hash_name(self, hint: IdentityHint) -> Iterator[ValueHash]:
        """Yield the hashes of a name, and of each part of a person's name, unless it is also a word."""
        if hint.role in _SHARED_ROLES:
            name = (hint.text.partition(".")[0] if hint.role == "host" else hint.text).encode(
                errors="replace"
            )
            for part in dict.fromkeys([name, *(name.split() if hint.role == "person" else ())]):
                if not is_ordinary(part) and part != b"localhost" and not shapes.is_placeholder(part):
                    yield from self._hash(part.lower(), hint.role, "name")

    def _hash(self, value: bytes, detector: str, kind: ValueKind) -> Iterator[ValueHash]:
        words = value.translate(_TO_WORDS)
        if longest := max(words.split(), key=len, default=None):
            self._words[digest := self._digest(value)] = longest
            yield ValueHash(digest, len(value), self._anchor(longest), words.index(longest), detector, kind)

    def _digest(self, value: bytes) -> bytes:
        return hashlib.blake2s(value, key=self._key, digest_size=16).digest()

    def _anchor(self, word: bytes) -> int:
        return len(word) << 16 | crc32(word, self._seed) & _CHECKSUM_BITS

    def taught_by(self, teacher: int) -> list[ValueHash]:
        """Return the hashes that this session was the first to teach."""
        return self._by_teacher.get(teacher, []) if teacher else []

    def version(self, kinds: Collection[ValueKind], reader: int) -> bytes:
        """Return a hash of all that `find` would seek."""
        if self._version[0] != (key := (len(self._numbers), sorted(kinds), reader)):
            sought = (each for each in self._numbers if self._is_sought(each, kinds, 0, reader))
            parts = sorted(each.digest + f"{each.kind} {each.detector} ".encode() for each in sought)
            self._version = key, self._digest(b"".join(parts))
        return self._version[1]

    def _is_sought(self, each: ValueHash, kinds: Collection[ValueKind], after: int, reader: int) -> bool:
        return each.kind in kinds and self._numbers[each] > after and not (reader and each.teacher == reader)

    def find(
        self, text: bytes, kinds: Collection[ValueKind], after: int = 0, reader: int = 0
    ) -> list[Finding]:
        """Find the values of these kinds, less the first `after` and the reader's own. A name comes once."""
        if not self._has_any(kinds, after, reader):
            return []
        plain = text.translate(_TO_WORDS)
        anchors, hits = self._anchors_in(plain, kinds, after, reader)
        places = [self._by_anchor[self._anchor(anchor)] for anchor in anchors]
        found: list[Finding] = []
        settled = set[tuple[int, int, bytes]]()
        for index, at, _ in hits:
            for (offset, size), by_digest in places[index].items():
                value = text[(start := at - offset) : start + size]
                if start < 0 or (index, offset, value) in settled:
                    continue
                alike = [
                    each
                    for each in self._alike(value, by_digest)
                    if self._is_sought(each, kinds, after, reader)
                ]
                self._words.update((each.digest, anchors[index]) for each in alike)
                found += (new := [one for each in alike for one in _confirmed(each, text, start)])
                if len(new) == len(alike) and all(each.kind == "name" for each in alike):
                    settled.add((index, offset, value))  # A name is needed once, and may be on every line.
        return sorted(found)

    def _anchors_in(
        self, plain: bytes, kinds: Collection[ValueKind], after: int, reader: int
    ) -> tuple[list[bytes], Iterable[tuple[int, int, int]]]:
        """Return some words, and every match of those that stand in the text and may belong to a value.

        Once this process has seen each value that is sought, the text need not be cut into words.
        """
        sought = (each for each in reversed(self._numbers) if self._is_sought(each, kinds, after, reader))
        few = list(islice(sought, _MOST_SOUGHT_DIRECTLY + 1))
        if len(few) <= _MOST_SOUGHT_DIRECTLY and all(each.digest in self._words for each in few):
            anchors = sorted({self._words[each.digest] for each in few})
            hits, standing = list(_search_for(*anchors).matches(plain)), set()
            for index, start, end in hits:
                if index not in standing and _stands_as_word(plain, start, end):
                    standing.add(index)
            return anchors, (hit for hit in hits if hit[0] in standing)
        words = list(_distinct_words(plain))
        words += _GLUED.findall(b" " + b" ".join(words))
        # No Python runs for a word whose checksum is unknown.
        checksums = map(_CHECKSUM_BITS.__and__, map(crc32, words, repeat(self._seed)))
        likely = compress(words, map(self._checksums.__contains__, checksums))
        anchors = sorted({word for word in likely if self._anchor(word) in self._by_anchor})
        return anchors, Needles(anchors).matches(plain)

    def _alike(self, value: bytes, by_digest: dict[bytes, list[ValueHash]]) -> Iterator[ValueHash]:
        yield from (each for each in by_digest.get(self._digest(value), ()) if each.kind != "name")
        yield from (each for each in by_digest.get(self._digest(value.lower()), ()) if each.kind == "name")

    def _has_any(self, kinds: Collection[ValueKind], after: int, reader: int = 0) -> bool:
        newer = islice(reversed(self._numbers), max(len(self._numbers) - after, 0))
        return any(self._is_sought(each, kinds, after, reader) for each in newer)

    def are_in_payload(self, lines: Iterable[bytes], profile: Profile, after: int = 0) -> bool:
        """Return whether an unpacked payload shows a value that its profile would mask."""
        kinds, rest = kinds_masked_by([profile]), iter(lines)
        if not self._has_any(kinds, after):
            return False
        head = next(rest, b"")
        texts = chain(
            [TextBatch([head])], batches(read_events(chain([head], rest)), DEFAULT_SIZES.batch_chars)
        )
        allowed = Allowed(profile.redaction.allow)
        return any(
            found.detector.kind == "identity" or found.value not in allowed
            for batch in texts
            for found in self.find(batch.text, kinds, after)
        )


@lru_cache(maxsize=8)
def _search_for(*anchors: bytes) -> Needles:
    return Needles(anchors)


def _stands_as_word(plain: bytes, start: int, end: int) -> bool:
    """Return whether cutting the text into words would give this one."""
    if plain[end : end + 1].strip():
        return False
    word, before = plain[start:end], plain[max(start - 6, 0) : start].rpartition(b" ")[2]
    return not before or _GLUED.findall(b" " + before + word) == [word]


def _distinct_words(plain: bytes) -> set[bytes]:
    """Return the words of a text. Taken a little at a time, they stay in the processor's cache."""
    words: set[bytes] = set()
    start = 0
    while (end := plain.find(b" ", start + _WORDS_WINDOW)) >= 0:
        words.update(plain[start:end].split())
        start = end
    words.update(plain[start:].split())
    return words


def _confirmed(each: ValueHash, text: bytes, start: int) -> Iterator[Finding]:
    end = start + each.size
    if each.kind != "name":
        detector = Detector(each.detector, high=each.kind == "high", weak=each.kind == "guess")
        yield Finding(start, end, detector, text[start:end])
    elif not _is_inside_word(text, start, end):
        yield Finding(start, end, Detector(each.detector, "identity"), text[start:end])


def kinds_masked_by(profiles: Collection[Profile]) -> set[ValueKind]:
    """Return the kinds of shared value that any of the profiles masks."""
    kinds: set[ValueKind] = {"high"}
    if any(profile.redaction.secrets == "all" for profile in profiles):
        kinds |= {"secret", "guess"}
    if any(profile.anonymization.enabled for profile in profiles):
        kinds.add("name")
    return kinds


def _is_inside_word(text: bytes, start: int, end: int) -> bool:
    before = text[max(0, start - 2) : start]
    return text[end : end + 1].isalpha() or (
        before[-1:].isalpha() and not re.fullmatch(rb"\\[nrt]|\d\w", before)
    )


def _is_distinctive(value: bytes, detector: Detector) -> bool:
    """Return whether a value may be masked in sessions that say nothing about it.

    A false alarm would spread to all of them, so a guess must be long, and have letters and digits.
    """
    if not 8 <= len(value) <= _LONGEST_VALUE or b"\n" in value or values.is_jargon(value):
        return False
    has_both = shapes.DIGIT.search(value) and shapes.LETTER.search(value)
    if detector.weak:
        return bool(has_both) and len(value) >= 10 and not values.is_technical(value)
    if has_both or values.looks_like_password(value, expected=True) or shapes.is_random(value, 10):
        return True
    words = shapes.words_of(value)
    uncommon = sum(not is_ordinary(word) for word in words)
    return len(value) >= 12 and (len(words) >= 4 or (len(words) != 2 and uncommon * 2 >= len(words)))
