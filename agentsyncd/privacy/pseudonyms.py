"""Finds the spellings of the names in a session, and gives each a keyed stand-in."""

from __future__ import annotations

import hashlib
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from agentsyncd.privacy.detect.rules import Detector, Finding, vocabulary
from agentsyncd.privacy.identity import IdentityHint, is_ordinary
from agentsyncd.privacy.masks import hashed_id
from agentsyncd.privacy.needles import Needles

ID = Detector("id", "identity")

REPOSITORY = Detector("repo", "identity")
_COMMIT_HASH = Detector("commit", "identity")

# Digits alone are a hash only after a word that says so. No part of a UUID or a colour is one.
_COMMIT = re.compile(
    rb"\b(?:((?:[Cc]ommit|show|checkout|revert|cherry-pick) `?)(\d{7,12})\b"
    rb"|(?=[0-9a-f]{7})(?<!#)(?<![0-9a-f]{4}-)(?=[a-f]*\d)(?=\d*[a-f])([0-9a-f]{40}|[0-9a-f]{7,12})\b(?!-[0-9a-f]{4}-))"
)
_JOINTS = ("", " ", "-", "_", ".", "+", "/", "\n", "  ", "\\ ", ", ", "\u00a0")
_WORD = re.compile(r"[^\W_]+")
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_ID_HEAD = 5
_SHORTEST_ID = 7
# Where a name that is also a word is surely the name. `{}` is the part that is replaced.
_HOME_PLACES = ("/home/{}", "/users/{}", "\\users\\{}", "\\users\\\\{}", "-home-{}", "-users-{}", "~{}/")
_USER_PLACES = (
    "{}@",
    "user={}",
    "logname={}",
    "username={}",
    "pytest-of-{}",
    "/media/{}/",
    "password for {}:",
    " {}  staff",
    " {} staff",
    '"login":"{}"',
    '"login": "{}"',
    "author:\t{}",
)
_OWNER_PLACES = (
    ".com/{}/",
    ".com:{}/",
    ".org/{}/",
    ".org:{}/",
    "repos/{}/",
    "ghcr.io/{}/",
    "--repo {}/",
    "-r {}/",
    "from {}/",
)
_HOST_PLACES = ("@{}:", "@{} ", "hostname={}", "linux {} ", "darwin {} ", "{}.local")


class Boundary(Enum):
    """What must stand around a spelling for it to count."""

    ANYWHERE = auto()
    WORD = auto()
    """Not inside a longer word. A change of case, a digit or `_` ends a word."""
    PATH = auto()
    """At the start of a path."""


class Spelling(NamedTuple):
    """One way to write a name, and the name that it stands for."""

    detector: Detector
    name: bytes
    boundary: Boundary
    lead: int = 0
    trail: int = 0
    """How many bytes at each end are context, and stay."""


Spellings = list[tuple[bytes, Spelling]]


class Pseudonyms:
    """Makes the stand-ins for names and ids. They depend on a key, so two recipients cannot join them."""

    def __init__(self, key: bytes) -> None:
        self._id_key = key
        self._key = hashlib.sha256(key).digest()
        self._names: dict[tuple[str, bytes], bytes] = {}

    def id(self, raw: str) -> str:
        """Return the hash that stands in for an id."""
        return hashed_id(self._id_key, raw)

    def without_commits(self, text: bytes) -> bytes:
        """Return the text with a stand-in for each commit hash. Its short form gets the same one."""
        return _COMMIT.sub(
            lambda found: (found[1] or b"") + self.of(_COMMIT_HASH, (found[2] or found[3])[:7]), text
        )

    def of(self, detector: Detector, name: bytes) -> bytes:
        """Return the stand-in for a name or an id that `Names` found."""
        if detector == ID:
            return self.id(name.decode()).encode()
        known = self._names.get((detector.id, name))
        if known is None:
            digest = hashlib.blake2s(name, key=self._key, digest_size=4, person=b"name").hexdigest()
            known = self._names[detector.id, name] = f"{detector.id}_{digest}".encode()
        return known


def _cases(text: str) -> set[bytes]:
    """`bytes.lower` folds only ASCII, so other letters are listed in each case and each normal form."""
    if text.isascii():
        return {text.lower().encode()}
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    forms = {
        text,
        text.lower(),
        text.upper(),
        text.title(),
        *([plain] if len(plain) >= len(text) - 1 else []),
    }
    return {
        unicodedata.normalize(form, each).encode(errors="replace").lower()
        for each in forms
        for form in ("NFC", "NFD")
    }


def _joinings(text: str) -> set[bytes]:
    words = _WORD.findall(_HUMP.sub(" ", text))
    joined = {joint.join(parts) for joint in _JOINTS for parts in (words, _WORD.findall(text))}
    return {case for each in {text, *joined} if each for case in _cases(each)}


def canonical(name: str) -> bytes:
    """Return what all spellings of a name have in common, which its pseudonym is made from."""
    return "".join(_WORD.findall(name.lower())).encode(errors="replace")


def _everywhere(role: str, text: str, name: str | None = None) -> Iterator[tuple[bytes, Spelling]]:
    for needle in sorted(_joinings(text)):
        if (
            needle == text.lower().encode(errors="replace")
            or not is_ordinary(needle.decode(errors="replace"))
            or role == "name"
        ):
            boundary = (
                Boundary.ANYWHERE
                if len(needle) >= (5 if role == "name" else 7) and not is_ordinary(text)
                else Boundary.WORD
            )
            yield needle, Spelling(Detector(role, "identity"), canonical(name or text), boundary)


def _in_places(
    role: str, text: str, places: Iterable[str], boundary: Boundary = Boundary.WORD
) -> Iterator[tuple[bytes, Spelling]]:
    for place in places:
        lead, _, trail = (part.lower().encode(errors="replace") for part in place.rpartition("{}"))
        for name in sorted(_cases(text)):
            yield (
                lead + name + trail,
                Spelling(Detector(role, "identity"), canonical(text), boundary, len(lead), len(trail)),
            )


def _home_spellings(path: str) -> Iterator[tuple[bytes, Spelling]]:
    parent, _, name = path.rpartition("/")
    if name:
        yield from _in_places("user", name, [parent + "/{}"], Boundary.PATH)
        yield from _in_places(
            "user",
            re.sub(r"\W|_", "-", name),
            [re.sub(r"\W|_", "-", parent) + "-{}" + "-" * (not parent)],
            Boundary.PATH,
        )


def _person_spellings(text: str) -> Iterator[tuple[bytes, Spelling]]:
    parts = text.split()
    if len(parts) > 1 or not is_ordinary(text):
        yield from _everywhere("person", text)
    else:
        yield from _in_places("person", text, ("author: {}", "user: {}", "user.name={}"))
    if len(parts) > 1:
        for variant in (f"{parts[-1]} {parts[0]}", f"{parts[0]} {parts[-1]}", parts[0][0] + parts[-1]):
            if not is_ordinary(variant):
                yield from _everywhere("person", variant, text)
        for part in parts:
            if not is_ordinary(part.strip(".,")):
                yield from _everywhere("person", part.strip(".,"))


def _repository_spellings(path: str) -> Iterator[tuple[bytes, Spelling]]:
    """A name such as `app` is replaced only after its owner or its folder, which `path` begins with."""
    above, _, name = path.rpartition("/")
    if not is_ordinary(name):
        yield from _everywhere("repo", name)
    elif name:
        places = [above + joint + "{}" for joint in "/\\-" if above]
        yield from _in_places("repo", name, [*places, "/{}.git"])


def _configured_spellings(text: str) -> Iterator[tuple[bytes, Spelling]]:
    yield from _everywhere("name", text)
    words = _WORD.findall(text)
    while len(words) > 1 and words[-1].lower().encode() in vocabulary("company_suffix"):
        words.pop()
        if len(words) > 1 or not is_ordinary(words[0]):
            yield from _everywhere("name", " ".join(words), text)


@lru_cache(maxsize=512)
def _spellings(hint: IdentityHint) -> Spellings:
    role, text = hint
    if role == "home":
        return list(_home_spellings(text))
    if role == "person":
        return list(_person_spellings(text))
    if role == "name":
        return list(_configured_spellings(text))
    if role == "repo":
        return list(_repository_spellings(text))
    if role == "device":
        return [*_in_places(role, text, ["{}"]), *_in_places(role, text.replace("_", "-"), ["{}"])]
    if role == "email":
        return list(_in_places(role, text, ["{}"]))
    if role == "host":
        short = text.partition(".")[0]
        if short.lower() == "localhost" or short.isdigit():
            return []
        return list(_in_places(role, short, _HOST_PLACES) if is_ordinary(short) else _everywhere(role, short))
    if not is_ordinary(text):
        return list(_everywhere(role, text))
    if role == "owner":
        return list(_in_places(role, text, _OWNER_PLACES))
    # `root` is everyone's name for the same thing, except as a home folder.
    places = _HOME_PLACES if text == "root" else (*_HOME_PLACES, *_USER_PLACES)
    return [*_in_places(role, text, places), *_in_places(role, f"{text} {text}", [" {} "] * (text != "root"))]


@lru_cache(maxsize=32)
def _name_search(hints: tuple[IdentityHint, ...]) -> tuple[Needles, Spellings]:
    """Most sessions of one machine have the same hints, so the search is kept."""
    table: dict[bytes, Spelling] = {}
    for hint in hints:
        for needle, spelling in _spellings(hint):
            table.setdefault(needle, spelling)
    return Needles(table), list(table.items())


class Names:
    """Finds the names and ids of one session."""

    def __init__(self, hints: Iterable[IdentityHint], ids: Collection[str]) -> None:
        self._search, self._spellings = _name_search(tuple(hints))
        # A session may have a great many call ids, but they begin in few ways.
        sizes: dict[bytes, list[int]] = {}
        for head, size in sorted({(raw[:_ID_HEAD], len(raw)) for raw in ids}, reverse=True):
            if size >= _SHORTEST_ID and head.isascii():
                sizes.setdefault(head.encode(), []).append(size)
        self._ids, self._id_sizes = ids, list(sizes.values())
        self._id_search = Needles(sizes)

    def needles(self) -> Iterator[tuple[bytes, object]]:
        """Yield each text that `find` seeks, with what it takes it for."""
        yield from self._spellings
        yield from ((raw.encode(errors="replace"), ID) for raw in self._ids if len(raw) >= _SHORTEST_ID)

    def find(self, text: bytes) -> list[Finding]:
        """Return each spelling of a known name or id in the text."""
        found = []
        for index, start, end in self._search.matches(text.lower()):
            detector, name, boundary, lead, trail = self._spellings[index][1]
            if boundary is Boundary.ANYWHERE or _has_boundaries(text, start, end, boundary):
                found.append(Finding(start + lead, end - trail, detector, name))
        for index, start, _ in self._id_search.matches(text):
            for size in self._id_sizes[index]:
                raw = text[start : start + size]
                known = raw.decode(errors="replace") in self._ids and not raw.isalpha()
                if known and (size > 16 or _has_boundaries(text, start, start + size, Boundary.WORD)):
                    found.append(Finding(start, start + size, ID, raw))
                    break
        return found


def _has_boundaries(text: bytes, start: int, end: int, boundary: Boundary) -> bool:
    before, first, last, after = (
        text[start - 1 : start],
        text[start : start + 1],
        text[end - 1 : end],
        text[end : end + 1],
    )
    if boundary is Boundary.PATH:
        return not (
            before.isalnum()
            or before in (b".", b"_", b"-")
            or (last != b"-" and (after.isalnum() or after == b"_"))
        )
    joined_before = before.isalpha() and first.isalpha() and not (before.islower() and first.isupper())
    joined_after = after.isalpha() and last.isalpha() and not (last.islower() and after.isupper())
    return not (joined_before or joined_after or (last.isdigit() and after.isdigit()))
