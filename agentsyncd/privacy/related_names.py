"""Names beside a known one: a surname or a host after a login, and an owner before a repository.

Left readable, such a name would also decode the pseudonym beside it.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

from agentsyncd.privacy.detect.people import is_full_name, is_ordinary
from agentsyncd.privacy.detect.rules import expand, vocabulary
from agentsyncd.privacy.identity import IdentityHint
from agentsyncd.privacy.needles import Needles

_BEFORE, _AFTER = 60, 48
_SURNAME = re.compile(expand(r" (?:(?:[A-Z]\.|van|von|der|den|de) )*(<<name_word>>)(?![\w(=])").encode())
_JOINED = re.compile(rb"([-_.]?)([A-Za-z][a-z]{3,24})(?![A-Za-z])(/|@|\.(?:com|dev|io|me|github)\b)?")
_HOST = re.compile(rb"@([A-Za-z][\w-]{2,62})(?:\.(?:local|lan|home))?(?![\w-]|\.\w)")
_IN_HOME = re.compile(rb"(?i)(?:home|users|pytest-of)[-/\\]+\Z")
_OWNER = re.compile(
    rb"(?:(?:git(?:hub|lab|ea)[\w.-]*|bitbucket\.org|codeberg\.org|ghcr\.io|docker\.io)[/:]|\brepos/)([\w.-]{2,40})/\Z"
)


def related_hints(text: bytes, hints: Collection[IdentityHint], directory: str) -> Iterator[IdentityHint]:
    """Yield the names that the text gives beside the known ones. `directory` is the session's own."""
    search, roles = _search(frozenset(hint for hint in hints if hint.role in ("user", "person", "repo")))
    folders = set(re.split(rb"[^a-z]+", directory.lower().encode(errors="replace")))
    seen = set()
    for index, start, end in search.matches(text.lower()):
        is_repo = roles[index] == "repo"
        # A home path recurs on thousands of lines, so the cheap tests come first.
        if text[start - 1 : start] != b"/" if is_repo else text[end : end + 1] == b"/":
            continue
        before, name, after = text[max(0, start - _BEFORE) : start], text[start:end], text[end : end + _AFTER]
        if (key := (before[-_AFTER:], name) if is_repo else (before[-8:], name, after)) in seen:
            continue
        seen.add(key)
        if not is_repo and not before[-1:].isalpha():
            yield from _beside_login(before, name, after, folders)
        elif is_repo and not after[:1].isalnum() and (owner := _OWNER.search(before)):
            yield IdentityHint("owner", owner[1].decode())


@lru_cache(maxsize=32)
def _search(hints: frozenset[IdentityHint]) -> tuple[Needles, list[str]]:
    roles = {}
    for role, text in sorted(hints):
        name = (text.rpartition("/")[2] if role == "repo" else text).lower().encode(errors="replace")
        if name and (role == "repo" or (b" " not in name and not is_ordinary(name))):
            roles[name] = role
    return Needles(roles), list(roles.values())


def _beside_login(before: bytes, login: bytes, after: bytes, folders: set[bytes]) -> Iterator[IdentityHint]:
    if (host := _HOST.match(after)) and not is_ordinary(host[1]):
        yield IdentityHint("host", host[1].decode())
    elif login.istitle() and (surname := _SURNAME.match(after)):
        ends_phrase = not re.match(rb" [a-z]", after[surname.end() :])
        if is_full_name(surname[1]) and (ends_phrase or not is_ordinary(surname[1])):
            yield IdentityHint("person", (login + surname[0]).decode(errors="replace"))
    elif (joined := _JOINED.match(after)) and not _IN_HOME.search(before):
        joint, word, is_account = joined[1], joined[2], bool(joined[3]) or before.endswith(b"@")
        if word.lower() in folders or word.lower() in vocabulary("extension"):
            return
        if not is_ordinary(word) and (joint or is_account or word.istitle() or before.endswith((b"/", b"."))):
            yield IdentityHint("person", (login + b" " + word).decode(errors="replace"))
        elif joint and is_account:
            yield IdentityHint("owner", (login + joint + word).decode(errors="replace"))
