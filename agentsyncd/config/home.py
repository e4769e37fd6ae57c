"""Where an installation keeps its state."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agentsyncd.errors import AgentSyncError, ConfigError
from agentsyncd.files import atomic_write, make_private_folder

_CACHE_SECONDS = 14 * 86400

SALT_BYTES = 32


@dataclass(frozen=True)
class Home:
    """The state folder, and the path of each thing in it."""

    path: Path

    @classmethod
    def from_environment(cls, environment: Mapping[str, str] = os.environ) -> Home:
        """Return the folder that `AGENTSYNC_HOME` names, or else `~/.agentsync`."""
        path = os.path.expanduser(environment.get("AGENTSYNC_HOME") or "~/.agentsync")
        if path.startswith("~"):
            raise ConfigError(
                f"There is no home folder for {path}", hint="Set AGENTSYNC_HOME to a full path."
            )
        return cls(Path(path).absolute())

    @cached_property
    def config(self) -> Path:
        return self.path / "config.toml"

    @cached_property
    def credentials(self) -> Path:
        return self.path / "credentials"

    @cached_property
    def database(self) -> Path:
        return self.path / "state.db"

    @cached_property
    def spool(self) -> Path:
        return self.path / "spool"

    @cached_property
    def cache(self) -> Path:
        return self.path / "cache"

    @cached_property
    def search_index(self) -> Path:
        return self.path / "search.db"

    @cached_property
    def archive(self) -> Path:
        return self.path / "archive"

    @cached_property
    def backup(self) -> Path:
        """Where the backup is, unless the config names another folder."""
        return self.path / "backup"

    @cached_property
    def paused(self) -> Path:
        """The marker file that stops all sending while it exists."""
        return self.path / "paused"

    def lock(self, name: str) -> str:
        """Return the path of the lock file with this name."""
        return f"{self.path}/locks/{name}.lock"

    def create(self) -> None:
        """Make the folder private, creating it if need be. The user may have made it to hold a config."""
        make_private_folder(self.path)
        if self.path.stat().st_mode & 0o077:
            with suppress(PermissionError):
                self.path.chmod(0o700)

    def salt(self) -> bytes:
        """Return the installation's key for pseudonyms and hashes, which is made on first use."""
        path = self.path / "salt"
        if not path.exists():
            with suppress(FileExistsError), atomic_write(path, overwrite=False) as file:
                file.write(os.urandom(SALT_BYTES).hex().encode() + b"\n")
        salt = path.read_bytes().strip()
        if len(salt) < SALT_BYTES:
            raise AgentSyncError(
                f"{path} is damaged",
                hint="Restore it from a backup, or delete it: sessions then get new pseudonyms.",
            )
        return salt


def session_cache_path(cache: Path, key: bytes) -> Path:
    """Return where the work on a long session is cached."""
    return cache / "sessions" / hashlib.sha256(key).hexdigest()[:32]


def sweep_session_cache(cache: Path) -> None:
    """Delete what is cached of sessions that have long been left alone."""
    for path in (cache / "sessions").glob("*"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _CACHE_SECONDS:
                path.unlink()
