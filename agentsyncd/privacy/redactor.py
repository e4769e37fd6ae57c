"""The way into this package: analyze a session once, then write it for each destination."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from msgspec.structs import replace

from agentsyncd.config.profiles import Profile
from agentsyncd.errors import GateRefused, ProjectUnreadable
from agentsyncd.payload import RedactedPayload, RevisionHeader, ValueHash, ValueKind
from agentsyncd.privacy import reread
from agentsyncd.privacy.analysis import Analysis, detect, kinds_for
from agentsyncd.privacy.detect.batch import DEFAULT_SIZES, BufferSizes, TextBatch
from agentsyncd.privacy.detect.decoding import BatchFindings
from agentsyncd.privacy.detect.kingfisher import Kingfisher
from agentsyncd.privacy.detect.random_strings import ALONE
from agentsyncd.privacy.detect.rules import Detector, Finding, Kind
from agentsyncd.privacy.detect.scanner import HighConfidenceScanner, RuleScanner
from agentsyncd.privacy.gate import Gate
from agentsyncd.privacy.identity import IdentityHint, machine_hints
from agentsyncd.privacy.repository import own_git_hints, repository_hints
from agentsyncd.privacy.secret_files import SecretFile, read_own_files, read_project_files, secrets_in
from agentsyncd.privacy.session_cache import SessionCache
from agentsyncd.privacy.shared_values import SharedValues, kinds_masked_by
from agentsyncd.privacy.writer import write_payload
from agentsyncd.transcript import Event, Transcript

__all__ = ["Analysis", "Redactor"]

T = TypeVar("T")
Ask = Callable[[Callable[[str], list[Any]], str], list[Any]]
"""Applies a function to a folder. It raises OSError if the folder cannot be read."""

_MOST_SHARED = 1000
"""Of one session's secrets. More than that are a table of other people's, and would swell the state."""

_load_scanner = lru_cache(maxsize=4)(RuleScanner.of_all_rules)
_load_high_confidence = lru_cache(maxsize=4)(HighConfidenceScanner)
_load_kingfisher = lru_cache(maxsize=4)(Kingfisher)


class Redactor:
    """Turns transcripts into payloads that may be sent.

    Compiled rules are kept in `cache`, if it can be written. A process loads them once, so a second Redactor
    is cheap. A project's files are read through `ask`, which may give up on a folder that does not answer.
    """

    def __init__(self, cache: Path, sizes: BufferSizes = DEFAULT_SIZES, ask: Ask = operator.call) -> None:
        self._cache, self._sizes, self._ask = cache.resolve(), sizes, ask
        self._machine = machine_hints()

    @property
    def _scanner(self) -> RuleScanner:
        return _load_scanner(self._cache)

    @property
    def _kingfisher(self) -> Kingfisher:
        return _load_kingfisher(self._cache, self._sizes.gate_window)

    @property
    def _gate(self) -> Gate:
        return Gate(_load_high_confidence(self._cache), self._kingfisher)

    def warm(self) -> None:
        """Load or compile the rules now, which would otherwise happen at their first use."""
        with ThreadPoolExecutor(1) as pool:  # Kingfisher takes the longest, and needs no GIL.
            kingfisher = pool.submit(lambda: self._kingfisher)
            _ = self._scanner, _load_high_confidence(self._cache), kingfisher.result()

    @property
    def is_compiled(self) -> bool:
        """Whether an earlier process has left compiled rules. `warm` takes seconds without them."""
        return any(self._cache.glob("gate/*"))

    def analyze(
        self,
        transcript: Transcript,
        profiles: Sequence[Profile],
        known: SharedValues | None = None,
        *,
        session: int = 0,
        cache_key: bytes | None = None,
        events: Iterable[Event] | None = None,
    ) -> Analysis:
        """Read the whole session, and return all that any of the profiles will need to know of it.

        With `known`, its values are sought too, and it learns from the session and from its project's files.
        What `session` itself has taught is not sought, so that a second analysis equals the first. With a
        `cache_key`, the work is saved for when the session has grown. `events` is a pass that is under way.
        """
        cache = SessionCache(self._cache, cache_key) if cache_key else None
        new = partial(
            Analysis, transcript, kinds_for(profiles), self._scanner, self._machine, self._sizes, None, cache
        )
        kinds = kinds_masked_by(profiles)
        self._read(analysis := new(), transcript, kinds, known, session, events)
        if known:
            taught = list(self._taught(analysis, known))
            forgotten = {(each.digest, each.kind) for each in known.taught_by(session) if each.kind in kinds}
            forgotten.difference_update((each.digest, each.kind) for each in taught)  # The log was rewritten.
            if (forgotten or analysis.has_late_values) and not analysis.refusal:
                from_files = analysis.learned
                self._read(analysis := new(), transcript, kinds, known, 0 if forgotten else session)
                analysis.learned += from_files
            analysis.learned += known.add(replace(each, teacher=session) for each in taught)
        return analysis

    def _read(
        self,
        analysis: Analysis,
        transcript: Transcript,
        kinds: set[ValueKind],
        known: SharedValues | None,
        session: int = 0,
        events: Iterable[Event] | None = None,
    ) -> None:
        looked_in: set[str] | None = None
        try:
            for batch in analysis.unread_batches(events):
                # An adapter may name more directories as it reads on.
                directories = {transcript.session.environment.cwd or "", *transcript.provenance.directories}
                if directories != looked_in:
                    count, new = len(analysis.learned), directories - (looked_in or set())
                    self._read_files(analysis, sorted(filter(_is_directory, new)), known)
                    analysis.has_late_values |= looked_in is not None and len(analysis.learned) > count
                    looked_in = directories
                found = self._detect(batch, analysis)
                if known:
                    found.findings.extend(_shared_in(batch.text, analysis.cache, known, kinds, session))
                analysis.learn(batch, found)
        except GateRefused as refusal:
            analysis.refusal = refusal  # `write` raises it, so that it holds each delivery.

    def _detect(self, batch: TextBatch, analysis: Analysis) -> BatchFindings:
        find = partial(detect, batch, self._scanner, self._kingfisher, analysis.kinds)
        return analysis.cache.findings(batch.text, sorted(analysis.kinds), find) if analysis.cache else find()

    def _taught(self, analysis: Analysis, known: SharedValues) -> Iterator[ValueHash]:
        yield from self._hashed(
            known, ((value, each.detector) for value, each in analysis.known_values.items())
        )
        for name in sorted(analysis.hints.keys() - analysis.guessed_hints - set(self._machine)):
            yield from known.hash_name(name)

    def _read_files(self, analysis: Analysis, directories: list[str], known: SharedValues | None) -> None:
        if "identity" in analysis.kinds:
            try:
                analysis.add_outside_hints(self._names_in_git(directories))
            except ProjectUnreadable as error:
                analysis.unread["identity"] = error
        if known:
            try:
                for file in dict.fromkeys(self._secret_files(directories)):
                    analysis.learned += known.add(self._hashed(known, secrets_in(file, self._scanner)))
            except ProjectUnreadable as error:
                analysis.unread["secret"] = error

    def check_projects(self, directories: Sequence[str], profile: Profile, *, learns: bool) -> None:
        """Raise what `write` would raise for a project's file, without reading the session."""
        if _depends_on(profile, "identity"):
            self._names_in_git(directories)
        if learns and _depends_on(profile, "secret"):
            self._secret_files(directories)

    def _names_in_git(self, directories: Sequence[str]) -> list[IdentityHint]:
        way_out = "use a profile that does not anonymize"
        return self._from_files(own_git_hints, repository_hints, directories, way_out)

    def _secret_files(self, directories: Sequence[str]) -> list[SecretFile]:
        way_out = "set `learn_secrets = false`"
        return self._from_files(read_own_files, read_project_files, directories, way_out)

    def _from_files(
        self,
        in_home: Callable[[str], list[T]],
        in_project: Callable[[str], list[T]],
        directories: Sequence[str],
        way_out: str,
    ) -> list[T]:
        asked = [(in_home, str(Path.home())), *((in_project, each) for each in directories)]
        try:
            return [each for read, folder in asked for each in self._ask(read, folder)]
        except OSError as error:
            cause = f"{error.filename} cannot be read ({error.strerror})" if error.filename else error
            hint = f"Make it readable, or {way_out}."
            raise ProjectUnreadable(f"{cause}{ProjectUnreadable.SIGN}", hint=hint) from None

    def _hashed(self, known: SharedValues, secrets: Iterable[tuple[bytes, Detector]]) -> Iterator[ValueHash]:
        """Yield the hashes of secrets, less those that are found wherever they stand."""
        named = ((value, by) for value, by in secrets if by.kind == "secret" and by != ALONE)
        for value, detector in islice(named, _MOST_SHARED):
            if not self._scanner.knows_alone(value):
                yield from known.hash_secret(value, detector)

    def write(
        self,
        analysis: Analysis,
        profile: Profile,
        header: RevisionHeader,
        key: bytes,
        path: Path,
        *,
        max_bytes: int,
        last_payload: BinaryIO | None = None,
    ) -> RedactedPayload:
        """Write the payload, for the caller to make durable. On any error, no file is left at `path`.

        `last_payload` is the JSON of an earlier one. What would come out the same is copied from it.
        """
        if not kinds_for([profile]) <= analysis.kinds:
            raise ValueError("the session was not analyzed for this profile")
        unread = (error for kind, error in analysis.unread.items() if _depends_on(profile, kind))
        if refusal := analysis.refusal or next(unread, None):
            raise refusal
        return write_payload(analysis, self._gate, profile, header, key, path, max_bytes, last_payload)

    def write_again(
        self,
        old: Path,
        profile: Profile,
        header: RevisionHeader,
        key: bytes,
        path: Path,
        *,
        max_bytes: int,
        known: SharedValues | None = None,
        kept_file_contents: bool | None = None,
    ) -> RedactedPayload:
        """Redact a payload again under today's rules and profile, for a session whose log is gone.

        Its masks, pseudonyms and hashed ids stay. A payload has no marks for file contents, so this refuses
        if the profile drops them and it kept them. Pass `kept_file_contents` if that is known.
        """
        transcript, before = reread.open_payload(old, profile, kept_file_contents)
        analysis = Analysis(
            transcript, kinds_for([profile]), self._scanner, self._machine, self._sizes, before
        )
        self._read(analysis, transcript, kinds_masked_by([profile]), known)
        return self.write(analysis, profile, header, key, path, max_bytes=max_bytes)


def _shared_in(
    text: bytes, cache: SessionCache | None, known: SharedValues, kinds: set[ValueKind], session: int
) -> list[Finding]:
    def find() -> BatchFindings:
        return BatchFindings(known.find(text, kinds, reader=session), [], 0, False)

    return (cache.findings(text, known.version(kinds, session), find) if cache else find()).findings


def _is_directory(named: str) -> bool:
    return os.path.isabs(named) and named.isprintable() and len(named) < 1024


def _depends_on(profile: Profile, kind: Kind) -> bool:
    """Return whether a payload must wait for a file that tells of this kind of finding.

    A profile that masks only the surest secrets, as the archive's does, promises none from files.
    """
    return profile.anonymization.enabled if kind == "identity" else profile.redaction.secrets == "all"
