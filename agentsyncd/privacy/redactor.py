"""The way into this package: study a session once, then seal it for each destination."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from agentsyncd.config.profiles import Profile
from agentsyncd.privacy.detect.finder import Finder
from agentsyncd.privacy.gate import Gate
from agentsyncd.privacy.identity import machine_clues
from agentsyncd.privacy.payload import Sealed, Stamp
from agentsyncd.privacy.seal import seal
from agentsyncd.privacy.study import Study, kinds_for
from agentsyncd.transcript import Transcript

__all__ = ["Redactor", "Study"]


class Redactor:
    """One for each process. Compiled rules are kept in `cache`, if it can be written."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._machine = machine_clues()

    @cached_property
    def _finder(self) -> Finder:
        return Finder.of_all_rules(self._cache)

    @cached_property
    def _gate(self) -> Gate:
        return Gate(self._cache)

    def warm(self) -> None:
        """Load or compile the rules now, which would otherwise happen at their first use."""
        _ = self._finder, self._gate

    def study(self, transcript: Transcript, profiles: Sequence[Profile]) -> Study:
        """Read the session for all that any of the profiles will need."""
        return Study(transcript, profiles, self._finder, self._machine)

    def seal(
        self, study: Study, profile: Profile, stamp: Stamp, key: bytes, path: Path, *, max_bytes: int
    ) -> Sealed:
        """Write the payload, for the caller to make durable. On any error, no file is left at `path`."""
        if not kinds_for([profile]) <= study.kinds:
            raise ValueError("the session was not studied for this profile")
        return seal(study, self._gate, profile, stamp, key, path, max_bytes)
