"""What stands in for a value, and how to keep scanners from reading it as one."""

from __future__ import annotations

import re

MASK = re.compile(rb"\[REDACTED:[a-z0-9-]{1,64}:\d{1,9}\]")


def mask(detector: str, number: int) -> bytes:
    return f"[REDACTED:{detector}:{number}]".encode()


def blank_masks(text: bytes) -> bytes:
    """The text with each mask turned to asterisks, at the same offsets."""
    if b"[REDACTED:" not in text:
        return text
    return MASK.sub(lambda match: b"*" * len(match[0]), text)
