"""What stands in for a value, and how to keep scanners from reading it as one."""

from __future__ import annotations

import hashlib
import re
from functools import lru_cache

MASK = re.compile(rb"\[REDACTED:[a-z0-9-]{1,64}:\d{1,9}\]")
PSEUDONYM = r"(?:user|host|person|email|owner|name|device|repo|commit)_[0-9a-f]{8}"
# One that ends in eight digits is as likely a real password, made of a date.
_SURELY = rf"(?![a-z]+_\d{{8}}){PSEUDONYM}"
_PSEUDONYMS = re.compile(rf"(?:\*{{14,}}@)?{_SURELY}(?:@{_SURELY})?(?::~\S*)?".encode())
MASKED_WORD = "masked-word"
"""The label of the mask that stands in for one of the user's masked words."""

NOTE = r"\[(?:file contents dropped|output dropped|truncated): \d+ characters?\]"
STAND_IN = re.compile(MASK.pattern + f"|{PSEUDONYM}|{NOTE}".encode())
"""All that redaction puts in a text's place."""


def mask(detector: str, number: int) -> bytes:
    """Return the text that stands in for a masked value."""
    return f"[REDACTED:{detector}:{number}]".encode()


def hashed_id(key: bytes, raw: str) -> str:
    """Return the hash that stands in for an id, for the recipient with this pseudonym key."""
    digest = _id_hash(key).copy()
    digest.update(raw.encode(errors="replace"))
    return digest.hexdigest()


def is_hashed_id(text: str) -> bool:
    """Return whether a text has the form that `hashed_id` gives."""
    return re.fullmatch(r"[0-9a-f]{24}", text) is not None


@lru_cache(maxsize=8)
def _id_hash(key: bytes) -> hashlib.blake2s:
    return hashlib.blake2s(key=hashlib.sha256(key).digest(), digest_size=12, person=b"id")


def is_pseudonym(value: bytes) -> bool:
    """Return whether a value is a pseudonym, alone or in a shell's prompt.

    It looks random, so a guessing rule may take it for a password.
    """
    return _PSEUDONYMS.fullmatch(value) is not None


def blank_masks(text: bytes) -> bytes:
    """The text with each mask turned to asterisks, at the same offsets."""
    if b"[REDACTED:" not in text:
        return text
    blanked = bytearray(text)  # `sub` would take hundreds of bytes for each mask.
    del text  # It may be the only reference to many megabytes.
    for match in MASK.finditer(blanked):
        blanked[match.start() : match.end()] = b"*" * len(match[0])
    return bytes(blanked)
