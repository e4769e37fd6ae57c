"""Every hash that the pipeline stores.

They are a file format: a changed value makes an upgrade send sessions again, or void approvals. So none
depends on how the source is spelled, and each has a literal value in the tests.
"""

from __future__ import annotations

import hashlib
import hmac
import os
from array import array
from collections.abc import Iterable
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from agentsyncd import __version__
from agentsyncd.adapters import DetectedSession
from agentsyncd.config.model import Config, DestinationConfig, Limits
from agentsyncd.config.profiles import Profile
from agentsyncd.privacy.version import rules_version
from agentsyncd.transcript import Event

EVENT_HASH_BYTES = 8

# The text that release 0.1.0 hashed, with each value where it stood.
_PROFILE_TEXT = (
    "(Profile(name={name}, "
    "redaction=Redaction(secrets={redaction[secrets]}, pii={redaction[pii]}, "
    "patterns={redaction[patterns]}, allow={redaction[allow]}), "
    "anonymization=Anonymization(enabled={anonymization[enabled]}, names={anonymization[names]}), "
    "content=Content(file_contents={content[file_contents]}, tool_output={content[tool_output]}, "
    "max_output_chars={content[max_output_chars]}, reasoning={content[reasoning]}, "
    "abandoned={content[abandoned]}), "
    "scope=Scope(include_paths={scope[include_paths]}, exclude_paths={scope[exclude_paths]}), "
    "identity_linked={identity_linked}),)"
)


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _hash_values(*values: object) -> str:
    """Hash values by their contents. A Struct's fields count under their names, which are config keys."""
    return _hash_text(ascii(msgspec.to_builtins(values, order="sorted")))


@lru_cache(maxsize=64)
def profile_hash(profile: Profile) -> str:
    """Hash a profile's settings. A key that is newer than the text counts only when it is not at its default.

    A folder replaces a revision only with one of the same hash, so a new key must not change it. Masked words
    are left out for the same reason: the revision that hides a word must replace the one that shows it.
    """
    # The built-in profiles differ in this newer key, and each must keep its hash. The build key has it.
    profile = replace(profile, anonymization=replace(profile.anonymization, repository=True))
    fields: dict[str, object] = {}
    later = []
    defaults = msgspec.to_builtins(Profile(name=profile.name))
    for name, value in msgspec.to_builtins(msgspec.structs.replace(profile, masked_words=())).items():
        if not isinstance(value, dict):
            fields[name] = ascii(value)
            later += [(name, value)] * (f"{{{name}}}" not in _PROFILE_TEXT and value != defaults[name])
            continue
        fields[name] = {key: ascii(each) for key, each in value.items()}
        later += [
            (f"{name}.{key}", each)
            for key, each in value.items()
            if f"{{{name}[{key}]}}" not in _PROFILE_TEXT and each != defaults[name][key]
        ]
    return _hash_text(_PROFILE_TEXT.format_map(fields) + "".join(map(ascii, sorted(later))))


def _profile_and_words_hash(profile: Profile) -> str:
    """Hash a profile with its masked words, whose order does not matter. With none, it is `profile_hash`."""
    settings = profile_hash(profile)
    return _hash_values(settings, sorted(profile.masked_words)) if profile.masked_words else settings


@lru_cache(maxsize=64)
def build_key(profile: Profile, adapter_version: str | None) -> str:
    """Hash all that a payload's bytes depend on, besides the events and the header."""
    return _hash_values(
        _profile_and_words_hash(profile), profile.anonymization.repository, rules_version(), adapter_version
    )


def config_hash(destination: DestinationConfig, config: Config, adapters: dict[str, str]) -> str:
    """Hash all that a destination's deliveries are decided by. `adapters` has the enabled ones' versions.

    A destination's key counts only when it is not at its default, so that a new key changes no hash.
    """
    keys = {
        field.name: getattr(destination, field.name)
        for field in msgspec.structs.fields(destination)
        if getattr(destination, field.name) != field.default
    }
    keys["profile"] = _profile_and_words_hash(destination.profile)
    return _hash_values(keys, config.rules, config.limits, adapters, __version__, rules_version())


def backup_hash(config: Config, adapters: dict[str, str]) -> str | None:
    """Hash all that decides what is backed up, and where. None while the backup is off."""
    values = (config.backup.path, config.rules, config.limits, adapters, __version__)
    return _hash_values(*values) if config.backup.enabled else None


def error_key(log_version: str, adapter_version: str | None, limits: Limits) -> str:
    """Hash what a read error depends on. The log is read again once this changes."""
    return _hash_values(log_version, __version__, adapter_version, limits)


def log_version(ref: DetectedSession) -> str:
    """Hash which state of its log a session is in."""
    facts = [f"{f.path} {f.size} {f.mtime_ns} {f.ctime_ns} {f.inode}" for f in ref.files]
    if ref.change_token is not None:  # Its files are shared, so writes to them say nothing.
        facts = [ref.files[0].path, ref.change_token]
    return hashlib.sha256(os.fsencode("\0".join(facts))).hexdigest()[:20]


class EventHasher:
    """Hashes each event, unredacted and without `seq` and marks. With the salt, a hash confirms no guess.

    The hash follows the order of an event's fields: a new field goes last, and is left out at its default.
    """

    def __init__(self, salt: bytes) -> None:
        self._salted = hashlib.sha256(salt)
        self._encode = msgspec.msgpack.Encoder().encode
        self.hashes = bytearray()
        """`EVENT_HASH_BYTES` for each event so far."""

    def add(self, event: Event) -> int:
        """Hash one more event, and return its size in bytes."""
        bare = msgspec.structs.replace(event, seq=0, file_contents=())
        try:
            data = self._encode(bare)  # Unlike JSON, MessagePack copies text without looking through it.
        except OverflowError:  # But its integers end at 64 bits.
            data = msgspec.json.encode(bare)
        digest = self._salted.copy()
        digest.update(data)
        self.hashes += digest.digest()[:EVENT_HASH_BYTES]
        return len(data)


def events_hash(event_hashes: bytes) -> str:
    """Hash a whole session's events. A new value is a new revision."""
    return hashlib.sha256(event_hashes).hexdigest()


def contains_all(later: bytes, earlier: bytes) -> bool:
    """Return whether each of the earlier event hashes is among the later ones, as many times."""
    if later.startswith(earlier):
        return True
    remaining = iter(sorted(array("Q", later)))
    return all(wanted in remaining for wanted in sorted(array("Q", earlier)))


def record_id_hashes(agent: str, record_ids: Iterable[str]) -> list[int]:
    """Hash the ids that a copy of a session would keep, as sorted 64-bit integers."""
    digests = (hashlib.sha256(f"{agent} {each}".encode("utf-8", "replace")).digest() for each in record_ids)
    return sorted(int.from_bytes(digest[:8], signed=True) for digest in digests)


@lru_cache(maxsize=64)
def pseudonym_key(salt: bytes, address: str) -> bytes:
    """Derive the key for one recipient's pseudonyms, so that two of them cannot join what they were sent."""
    return hmac.digest(salt, os.fsencode(address), "sha256")


@lru_cache(maxsize=64)
def submitter_pseudonym(key: bytes) -> str:
    """Derive the name under which the recipient with this `pseudonym_key` knows the sender."""
    return f"anon_{hmac.digest(key, b'submitter', 'sha256').hex()[:16]}"


def learning_key(salt: bytes) -> bytes:
    """Derive the key under which learned secrets and names are hashed."""
    return hmac.digest(salt, b"\0learned values", "sha256")


@lru_cache(maxsize=4096)
def word_hash(word: str) -> str:
    """Hash a masked word, so that the state can say which payloads show it without quoting it."""
    return _hash_values("masked word", word)[:12]


def cache_key(salt: bytes, agent: str, session_id: str) -> bytes:
    """Derive the key of the hashes that are cached for a long session."""
    return hmac.digest(salt, f"\0cache {agent} {session_id}".encode(errors="replace"), "sha256")
