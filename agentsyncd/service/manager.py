"""What systemd and launchd have in common."""

from __future__ import annotations

import os
import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from agentsyncd.errors import AgentSyncError
from agentsyncd.files import atomic_write
from agentsyncd.service.job import Job, carried

if TYPE_CHECKING:
    import subprocess

CALL_SECONDS = 100
"""Longer than systemd itself waits for a service to start."""
SEE_LOGS = "`agentsyncd service logs` says why; `agentsyncd run` tries it in the foreground."


class NoManager(AgentSyncError):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"There is no service manager to use ({why})",
            hint="Run `agentsyncd run` under tmux or your own supervisor, or `agentsyncd sync` from cron.",
        )


class Manager(ABC):
    """Making one touches nothing. Every step is safe to repeat."""

    name: ClassVar[str]
    tool: ClassVar[str]

    @property
    @abstractmethod
    def path(self) -> Path:
        """Where the user's service file goes."""

    @abstractmethod
    def render(self, job: Job) -> str: ...

    @abstractmethod
    def installed_job(self) -> Job | None:
        """What the file at `path` runs. None if there is no file, or none that can be understood."""

    @abstractmethod
    def require(self) -> None:
        """Raises NoManager unless it is there and answers."""

    @abstractmethod
    def is_running(self) -> bool: ...

    @abstractmethod
    def install(self, job: Job) -> None:
        """Return once the service runs from the new file."""

    @abstractmethod
    def uninstall(self) -> None: ...

    @abstractmethod
    def restart(self) -> None: ...

    @abstractmethod
    def logs_command(self, lines: int, *, follow: bool) -> list[str]: ...

    @abstractmethod
    def when_it_runs(self) -> str:
        """A sentence for the user."""

    def is_available(self) -> bool:
        try:
            self.require()
        except NoManager:
            return False
        return True

    def drift(self) -> list[str]:
        """The variables in which this shell and the installed service differ."""
        if not (job := self.installed_job()):
            return []
        ours, theirs = carried(os.environ), carried(job.environment)
        return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))

    def _write(self, text: str) -> None:
        """For the user alone, since a proxy's URL may hold a password."""
        with atomic_write(self.path) as file:
            file.write(text.encode())


def call(*command: str) -> subprocess.CompletedProcess[str]:
    """A tool that is missing or hangs has failed like any other."""
    import subprocess  # Late, because `status` reads the service file and calls nothing.

    if not shutil.which(command[0]):
        return subprocess.CompletedProcess(command, 127, "", f"{command[0]} is not installed")
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=CALL_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 124, "", f"{command[0]} did not answer")


def complaint(result: subprocess.CompletedProcess[str]) -> str:
    return result.stderr.strip().partition("\n")[0].rstrip(".") or f"exit status {result.returncode}"


def insist(result: subprocess.CompletedProcess[str], hint: str = SEE_LOGS) -> None:
    if result.returncode:
        raise AgentSyncError(f"`{' '.join(result.args)}` failed: {complaint(result)}", hint=hint)
