"""What identifies one revision, and its sender, to one recipient."""

from __future__ import annotations

import hmac
import os
import uuid

from agentsyncd.config.credentials import key_id
from agentsyncd.config.profiles import Profile
from agentsyncd.privacy.payload import Stamp
from agentsyncd.transcript import Submitter, iso_time


def pseudonym_key(salt: bytes, address: str) -> bytes:
    """Differs by recipient, so that two of them cannot join what they were sent."""
    return hmac.digest(salt, os.fsencode(address), "sha256")


def new_stamp(revision: int, profile: Profile, key: bytes, api_key: str | None, now: float) -> Stamp:
    return Stamp(
        transcript_id=str(uuid.uuid4()),
        revision=revision,
        captured_at=iso_time(now),
        submitter=Submitter(
            key_id=key_id(api_key),
            pseudonym=f"anon_{hmac.digest(key, b'submitter', 'sha256').hex()[:16]}",
            identity_linked=profile.identity_linked,
        ),
    )
