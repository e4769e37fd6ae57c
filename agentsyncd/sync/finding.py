"""Finding sessions on disk for a command, without the database."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from agentsyncd.adapters import Adapter, AdapterContext, DetectedSession
from agentsyncd.adapters.registry import context_for, installed
from agentsyncd.config.model import Config
from agentsyncd.errors import AgentSyncError, describe
from agentsyncd.sync.ids import pick
from agentsyncd.transcript import Transcript


@dataclass(frozen=True)
class Found:
    adapter: Adapter
    ref: DetectedSession
    context: AdapterContext

    def parse(self) -> Transcript:
        return self.adapter.parse(self.ref, self.context)


def detect_all(config: Config, warn: Callable[[str], None], *, brief: bool = False) -> list[Found]:
    """Every enabled adapter's sessions, newest first. `warn` hears of each adapter that fails."""
    registry = installed()
    for fault in registry.broken.values():
        warn(f"The adapter {fault}")
    found: list[Found] = []
    for adapter in registry.enabled(config):
        context = context_for(adapter.id, config, brief=brief)
        try:
            found.extend(Found(adapter, ref, context) for ref in adapter.detect(context))
        except Exception as error:
            warn(f"The adapter {adapter.id} could not list its sessions: {describe(error)}")
    return sorted(found, key=lambda one: (-one.ref.modified_at, one.ref.id))


def pick_found(given: str, found: Iterable[Found]) -> Found:
    return pick(given, {(one.adapter.id, one.ref.id): one for one in found}, lister="detect")


def recognize(path: Path, config: Config) -> Found:
    if not path.exists():
        raise AgentSyncError(f"There is no file {path}", hint="Check the path, or give a session's id.")
    if not path.is_file():
        raise AgentSyncError(f"{path} is not a regular file", hint="Name one log file, or a session's id.")
    with path.open("rb"):  # So that a file we may not read is reported as that.
        pass
    for found in _claims(path.absolute(), config):
        return found
    agents = " or ".join(adapter.display_name for adapter in installed().adapters.values())
    raise AgentSyncError(
        f"{path} is not a session log of {agents}", hint="`agentsyncd detect` lists the logs on this machine."
    )


def _claims(path: Path, config: Config) -> Iterator[Found]:
    for adapter in installed().adapters.values():
        context = context_for(adapter.id, config)
        try:
            ref = adapter.recognize(path, context)
        except AgentSyncError:
            raise
        except Exception:
            continue  # One adapter's fault must not hide the file from the others.
        if ref:
            yield Found(adapter, ref, context)
