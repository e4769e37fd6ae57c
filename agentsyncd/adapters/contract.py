"""What an adapter is given, and what it gives back."""

from __future__ import annotations

import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from msgspec import Struct, field

from agentsyncd.config.model import Limits
from agentsyncd.files import matching_folders
from agentsyncd.transcript import Transcript

SET_ASIDE = "copies/"
"""Begins the name of a native file whose own name is taken by a different file, from another root."""


class LogFile(Struct, frozen=True, gc=False):
    """A file as it was when detected. Read no further than `size`: the agent may still be writing."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    @classmethod
    def of(cls, path: str | os.PathLike[str]) -> LogFile | None:
        """Return a file's state, or None if it cannot be seen or is no regular file: a FIFO would block."""
        try:
            status = os.stat(path)
        except OSError:
            return None
        if not stat.S_ISREG(status.st_mode):
            return None
        return cls(os.fspath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


class DetectedSession(Struct, frozen=True, kw_only=True, gc=False):
    """A session as `detect` lists it: its id and files, without its events."""

    id: str
    """The agent's own id. It stays the same when the log is moved."""
    files: tuple[LogFile, ...]
    """The main log first, then each other log whose growth is this session's, in a stable order."""
    title: str | None = None
    started_at: str | None = None
    change_token: str | None = None
    """Differs whenever the events may, for a session that shares its files. None: the files tell."""
    updated_at: float | None = None
    """The Unix time of this session's last write. None: the newest of the files' times."""
    size: int | None = None
    """The bytes to read. None: the files' sizes."""

    @property
    def path(self) -> Path:
        """The main log."""
        return Path(self.files[0].path)

    @property
    def modified_at(self) -> float:
        """The Unix time of the last write."""
        return max(file.mtime_ns for file in self.files) / 1e9 if self.updated_at is None else self.updated_at

    @property
    def bytes_to_read(self) -> int:
        """How large the session is."""
        return sum(file.size for file in self.files) if self.size is None else self.size


def with_current_files(ref: DetectedSession) -> DetectedSession | None:
    """Return the session with those of its files that are still there, as they are now; None if none is."""
    files = tuple(filter(None, (LogFile.of(file.path) for file in ref.files)))
    return DetectedSession(id=ref.id, files=files) if files else None


class NativeFile(Struct, frozen=True):
    """One file of a session in the agent's own form, for a backup."""

    name: str
    """Its relative POSIX path under the agent's root."""
    content: LogFile | bytes
    """A real file, to be read no further than its `size`, or bytes that the adapter generated."""

    @classmethod
    def under(cls, roots: Iterable[str | os.PathLike[str]], file: LogFile) -> NativeFile:
        """Name a real file by its place under the nearest of `roots`, or else by its base name."""
        path = Path(file.path)
        names = [path.relative_to(root).as_posix() for root in roots if Path(root) in path.parents]
        return cls(min(names, key=len, default=path.name), file)


class RestoreRequest(Struct, frozen=True, kw_only=True):
    """A session in a backup that is to be put back on this machine."""

    id: str
    names: tuple[str, ...]
    """The `name` of each of its native files, the main log first."""
    directories: tuple[str, ...] = ()
    """The working directories that it had, the one where it began first."""
    new_cwd: str | None = None
    """Where the project is now, if it has moved."""
    import_folder: Path
    """A private folder for files that the agent must import, because it cannot take them back in place."""

    @property
    def cwd(self) -> str | None:
        """Where the project is on this machine, if that is known."""
        return self.new_cwd or next(iter(self.directories), None)

    @property
    def has_moved(self) -> bool:
        """Whether the project is somewhere else than where the session began."""
        return self.cwd != next(iter(self.directories), None)


class RestorePlan(Struct, frozen=True, kw_only=True):
    """Where a session's native files go, and how to resume it. The caller writes the files."""

    root: Path
    """One of the agent's roots, or the request's `import_folder`."""
    targets: dict[str, str]
    """For each name that is to be restored, its relative POSIX path under `root`."""
    commands: tuple[tuple[str, ...], ...] = ()
    """The argument lists that a person runs, in order, to import the files if need be and to resume."""
    cwd: str | None = None
    """Where to run the commands."""


class AdapterContext(Struct, frozen=True, kw_only=True):
    """Where an adapter looks for logs, and what work it may skip."""

    home: Path = field(default_factory=lambda: Path(os.path.expanduser("~")))
    environment: Mapping[str, str] = field(default_factory=lambda: MappingProxyType(os.environ))
    roots: tuple[Path, ...] | None = None
    """Where the logs are, if the user or a test says so."""
    brief: bool = False
    """`detect` may leave out titles and start times, and so open no file."""
    changed: frozenset[str] | None = None
    """If set, `detect` need only list the sessions that these files or folders belong to, each with all
    its files. Listing more is always right, only slower."""
    keeps_file_contents: bool = False
    """No profile in force drops file contents, so `parse` may save the work of marking them."""
    cache: Path | None = None
    """A file in which `parse` may keep offsets and hashes of this session, never text, for its next call."""
    limits: Limits = Limits()


class Adapter(ABC):
    """Reads one agent's logs. It never writes to them or locks them, and knows nothing of privacy."""

    id: str
    display_name: str
    version: str
    environment_variables: tuple[str, ...] = ()
    """Those that say where the agent keeps its logs. `service install` carries them into the service."""

    @abstractmethod
    def detect(self, ctx: AdapterContext) -> Iterable[DetectedSession]:
        """List the sessions under `self.roots(ctx)`, each once, without parsing them."""

    @abstractmethod
    def parse(self, ref: DetectedSession, ctx: AdapterContext) -> Transcript:
        """Give a faithful Transcript: nothing redacted, nothing truncated, order kept."""

    def refresh(self, ref: DetectedSession, ctx: AdapterContext) -> DetectedSession | None:
        """Return the session as it is now, or None if it is gone. Must be cheap.

        Only this says whether a session has changed. An adapter that gives a `change_token` overrides it.
        """
        return with_current_files(ref)

    def default_roots(self, ctx: AdapterContext) -> Sequence[Path]:
        """Where the agent keeps its logs unless the user says otherwise. They need not exist."""
        return ()

    def roots(self, ctx: AdapterContext) -> Sequence[Path]:
        """Return the configured roots with their patterns expanded, or else the default ones."""
        if ctx.roots is None:
            return self.default_roots(ctx)
        return [folder for root in ctx.roots for folder in matching_folders(root)]

    def watch_folders(self, ctx: AdapterContext) -> Sequence[Path]:
        """The folders in which a change, at any depth, may concern a session. A single file is polled."""
        return self.roots(ctx)

    def unlisted(self) -> Mapping[str, str]:
        """The paths that `detect` could not look into when it last tried, each with the system's reason."""
        return {}

    def in_use(self, ref: DetectedSession, ctx: AdapterContext) -> bool:
        """Whether the agent still holds the session, or its last turn is open. Must be cheap."""
        return False

    def opening_ids(self, ref: DetectedSession, ctx: AdapterContext) -> Iterable[str]:
        """The first of the session's `Provenance.record_ids`, read from the head of its log.

        They let a copy wait for the session it was copied from before that one is parsed.
        """
        return ()

    def opening_directory(self, ref: DetectedSession, ctx: AdapterContext) -> str | None:
        """Return the directory in which the session began, read from the head of its log. Must be cheap.

        It lets an opt-out marker be seen while the session runs, before its project can be renamed.
        """
        return None

    def recognize(self, path: Path, ctx: AdapterContext) -> DetectedSession | None:
        """The session in this file if its content is this agent's, whatever its name or place."""
        return None

    def native_files(self, ref: DetectedSession, ctx: AdapterContext) -> Iterable[NativeFile]:
        """List all that the agent needs to resume the session, and never credentials or settings.

        The main log comes first. Raises OSError rather than give a part. The default is `ref.files`, or
        nothing if the session has a `change_token`, since a shared file holds other sessions too.
        """
        if ref.change_token is not None:
            return ()
        return [NativeFile.under(self.roots(ctx), file) for file in ref.files]

    def plan_restore(self, request: RestoreRequest, ctx: AdapterContext) -> RestorePlan:
        """Say where a session's native files go on this machine, and how to resume it. Writes nothing.

        The default puts each under its own name in the first root, and knows no command.
        """
        root = next(iter(self.roots(ctx)), request.import_folder)
        targets = {name: name for name in request.names if not name.startswith(SET_ASIDE)}
        return RestorePlan(root=root, targets=targets, cwd=request.cwd)

    def builds_on(self, ref: DetectedSession, ctx: AdapterContext) -> Iterable[str]:
        """List the ids of other sessions that must be restored too, for this one to be resumed.

        Their files are not among its `native_files`, since each may be opted out by itself.
        """
        return ()

    def retention_days(self, ref: DetectedSession, ctx: AdapterContext) -> float | None:
        """Return how many days after its last write the agent deletes this session, or None for never."""
        return None
