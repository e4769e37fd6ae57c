"""What one redaction of a long session leaves for the next, so that another turn costs little.

The file holds offsets and keyed hashes, and never a value. Deleting or damaging it costs only time.
"""

from __future__ import annotations

import hashlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from agentsyncd import __version__
from agentsyncd.config.home import session_cache_path
from agentsyncd.files import private_file
from agentsyncd.privacy.detect import decoding
from agentsyncd.privacy.detect.decoding import BatchFindings, DecodedText, DecodeStep
from agentsyncd.privacy.detect.rules import Detector, Finding
from agentsyncd.privacy.version import rules_version

DIGEST_BYTES = 16
MOST_VALUES = 20_000
"""Caching more values than this would take more memory than the time is worth."""
_MOST_PAYLOADS = 8
_MOST_SOUGHT = 500
"""A batch is not cached if it has more values than this that do not stand between their own offsets."""
_DECODERS = (decoding.unescape, decoding.decode, decoding.rejoin)

_Place = tuple[int, int, int]
"""Which of a batch's decoded texts, where in it, and how many bytes."""


class _Step(Struct, array_like=True):
    decoder: int
    regions: bytes
    inner: list[_Step]


class _Findings(Struct, array_like=True):
    found: list[tuple[int, int, Detector, list[_Place]]]
    """With no places, the value is the text between the offsets."""
    steps: list[_Step]
    checksum: int
    kingfisher_found: bool


class Checkpoint(Struct, array_like=True):
    """One batch of a payload, and where the writing stood after it."""

    source: bytes
    """A hash of its events and findings."""
    size: int
    digest: bytes
    """These two are of its JSON."""
    masks: int
    counts: dict[str, int]
    events: tuple[int, int, int]


class WrittenPayload(Struct, array_like=True):
    """How a payload was written."""

    known: bytes
    """The hashes of all that was known of the session as a whole."""
    masks: list[tuple[bytes, int]]
    """A hash of each masked value, and the number of its mask."""
    checkpoints: list[Checkpoint]


class _Contents(Struct):
    findings: dict[bytes, _Findings] = {}
    payloads: dict[bytes, WrittenPayload] = {}


class SessionCache:
    """One session's file under `cache`. `key` comes from the installation's salt and the session's id."""

    def __init__(self, cache: Path, key: bytes) -> None:
        self._path = session_cache_path(cache, key)
        self._keyed = hashlib.sha256(key + f"\0{__version__} {rules_version()}\0".encode())
        self._earlier = _Contents()
        with suppress(OSError, msgspec.DecodeError):
            stored = self._path.read_bytes()
            if self.digest(stored[DIGEST_BYTES:]) == stored[:DIGEST_BYTES]:
                self._earlier = msgspec.msgpack.decode(stored[DIGEST_BYTES:], type=_Contents)
        self._findings: dict[bytes, _Findings] = {}
        self._last_text = b"", b""
        self.payloads = self._earlier.payloads
        """By a hash of their settings."""

    def digest(self, data: bytes) -> bytes:
        keyed = self._keyed.copy()
        keyed.update(data)
        return keyed.digest()[:DIGEST_BYTES]

    def digest_of(self, *values: object) -> bytes:
        try:
            return self.digest(msgspec.msgpack.encode(values))
        except (OverflowError, UnicodeError):  # An integer of more than 64 bits, or half a character.
            return self.digest(ascii(values).encode())

    def findings(self, text: bytes, search: object, find: Callable[[], BatchFindings]) -> BatchFindings:
        """Return what `find` gives for a text. `search` stands for all else that this depends on."""
        if not (found := self.earlier(text, search)):
            self.keep(text, search, found := find())
        return found

    def earlier(self, text: bytes, search: object) -> BatchFindings | None:
        """Return what the last redaction found in this text by this search, if it made it."""
        if not (stored := self._earlier.findings.get(key := self._key(text, search))):
            return None
        self._findings[key] = stored
        return _with_values(stored, text)

    def keep(self, text: bytes, search: object, found: BatchFindings) -> None:
        if stored := _without_values(found, text):
            self._findings[self._key(text, search)] = stored

    def _key(self, text: bytes, search: object) -> bytes:
        if text is not self._last_text[0]:
            self._last_text = text, self.digest(text)
        return self.digest_of(self._last_text[1], search)

    def save(self) -> None:
        """Write the file."""
        newest = dict(list(self.payloads.items())[-_MOST_PAYLOADS:])
        data = msgspec.msgpack.encode(_Contents(self._findings, newest))
        with suppress(OSError), private_file(self._path) as file:
            file.write(self.digest(data) + data)


def _layers(text: bytes, steps: Sequence[DecodeStep]) -> Iterator[bytes]:
    yield text
    for step in steps:
        yield from _layers(DecodedText(text, step.decoder, step.regions).text, step.inner)


def _without_values(found: BatchFindings, text: bytes) -> _Findings | None:
    if len(found.findings) > MOST_VALUES:
        return None
    elsewhere = {value for start, end, _, value in found.findings if value != text[start:end]}
    if len(elsewhere) > _MOST_SOUGHT:
        return None
    layers = list(_layers(text, found.steps)) if elsewhere else []
    places = {value: _places(value, layers) for value in elsewhere}
    if not all(places.values()):
        return None
    spans = [(start, end, by, places.get(value, [])) for start, end, by, value in found.findings]
    return _Findings(spans, _packed(found.steps), found.checksum, found.kingfisher_found)


def _places(value: bytes, layers: list[bytes]) -> list[_Place]:
    """Return where a value stands, if it does. Some rules join a login to a host that stands apart."""
    for parts in ([value], value.partition(b"@")):
        for number, layer in enumerate(layers):
            places = [(number, layer.find(part), len(part)) for part in parts]
            if all(at >= 0 for _, at, _ in places):
                return places
    return []


def _with_values(stored: _Findings, text: bytes) -> BatchFindings:
    steps = _unpacked(stored.steps)
    is_decoded = any(layer for *_, places in stored.found for layer, _, _ in places)
    layers = list(_layers(text, steps if is_decoded else ()))
    findings = [
        Finding(start, end, by, b"".join(layers[layer][at : at + size] for layer, at, size in places))
        if places
        else Finding(start, end, by, text[start:end])
        for start, end, by, places in stored.found
    ]
    return BatchFindings(findings, steps, stored.checksum, stored.kingfisher_found)


def _packed(steps: Sequence[DecodeStep]) -> list[_Step]:
    return [_Step(_DECODERS.index(each.decoder), bytes(each.regions), _packed(each.inner)) for each in steps]


def _unpacked(steps: Sequence[_Step]) -> list[DecodeStep]:
    return [
        DecodeStep(_DECODERS[each.decoder], array("q", each.regions), _unpacked(each.inner)) for each in steps
    ]
