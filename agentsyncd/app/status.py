"""The facts behind `status`, gathered without the daemon's help, so that they are there when it is down."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from agentsyncd.adapters.registry import is_enabled
from agentsyncd.app.cached_config import CachedConfig, load_cached_config
from agentsyncd.config.home import Home
from agentsyncd.config.model import Config, DestinationConfig
from agentsyncd.daemon.pidfile import is_older_release, running_pid
from agentsyncd.errors import ConfigError, Problem
from agentsyncd.files import is_locked, matching_folders
from agentsyncd.pipeline.backlog import Progress as Progress
from agentsyncd.pipeline.backlog import progress
from agentsyncd.pipeline.backup import state as backup_state
from agentsyncd.pipeline.problems import config_problems, delivery_problems, state_problems
from agentsyncd.render.text import plural, size_in_words, span
from agentsyncd.service import native_manager
from agentsyncd.store import Store
from agentsyncd.store.overview import StateCount
from agentsyncd.store.rows import DestinationRow, State
from agentsyncd.transcript import iso_time

STATE_WORDS = {"active": "not finished", "approved": "to send"}
_DAEMONS_OWN = ("config/", "watch/", "stall/")
_OLDER_DAEMON = Problem(
    "The daemon that is running was started before agentsyncd was upgraded",
    "Run `agentsyncd service restart`.",
)


class DaemonStatus(Struct, rename="camel"):
    """Whether the daemon runs, and how far behind it is."""

    running: bool
    pid: int | None
    paused: bool
    last_scan_at: str | None = None
    oldest_unsent_at: str | None = None
    backlog: Progress | None = None
    compiling: bool = False


class Root(Struct):
    """A folder in which an agent's logs are looked for."""

    path: str
    exists: bool


class SourceStatus(Struct):
    """One agent, and how many of its sessions are on disk."""

    agent: str
    enabled: bool
    roots: list[Root]
    sessions: int


class DestinationStatus(Struct, rename="camel"):
    """One destination, and how many sessions are in each state there."""

    name: str
    url: str
    profile: str | None
    approve: str | None
    counts: dict[str, int]
    needs_attention: bool


class BackupSummary(Struct):
    """Whether the backup is on, and how many of this machine's sessions are saved or still to be."""

    enabled: bool
    path: str
    saved: int = 0
    waiting: int = 0


class Status(Struct):
    """All that `status` shows. Its JSON is `status --json`."""

    daemon: DaemonStatus
    counts: dict[str, int]
    sources: list[SourceStatus] = []
    destinations: list[DestinationStatus] = []
    backup: BackupSummary | None = None
    problems: list[Problem] = []

    @property
    def shown_sources(self) -> list[SourceStatus]:
        """Leave out the agents that are not installed, unless none is."""
        in_use = [each for each in self.sources if each.sessions or any(root.exists for root in each.roots)]
        return [each for each in self.sources if each in in_use or not each.enabled or not in_use]


def gather_status(home: Home, now: float) -> tuple[Status, ConfigError | None]:
    """Return the status, and the config's error if no daemon carries on under the last good one."""
    home.create()
    pid = running_pid(home)
    status = Status(DaemonStatus(pid is not None, pid, home.paused.exists()), _counts([]))
    seen = config_error = None
    try:
        seen = load_cached_config(home)
    except ConfigError as error:
        config_error = error
    noted: dict[str, Problem] = {}
    try:
        with Store(home) as store:
            noted = {k: v for k, v in store.meta.problems().items() if pid or not k.startswith(_DAEMONS_OWN)}
            _add_stored(status, store, seen, now)
    except sqlite3.Error as error:
        hint = "Free some disk space, or run `agentsyncd doctor`."
        status.problems.append(Problem(f"The state database cannot be read: {error}", hint))
    if config_error and "config/" not in noted:
        noted["config/"] = Problem(config_error.message, config_error.hint)
    status.problems[:0] = dict.fromkeys([*noted.values(), *(seen.broken if seen else ())])
    if pid and is_older_release(home):
        status.problems.insert(0, _OLDER_DAEMON)
    status.problems += drift_problems(seen)
    return status, None if pid else config_error


def progress_in_words(progress: Progress) -> str:
    if progress.sessions_done >= progress.sessions:
        return f"Catching up: {plural(progress.sessions, 'session')} read; sending"
    left = f", about {span(progress.seconds_left)} left" if progress.seconds_left else ""
    size = f"{size_in_words(progress.bytes_done)} of {size_in_words(progress.bytes)}"
    return f"Catching up: {progress.sessions_done:,} of {plural(progress.sessions, 'session')}, {size}{left}"


def drift_problems(seen: CachedConfig | None) -> Iterator[Problem]:
    """Yield a problem if the service has other variables. Names only: a proxy's URL may hold a password."""
    if names := native_manager().drift(seen.variables if seen else ()):
        yield Problem(
            f"The service was installed with another {', '.join(names)} than this shell has",
            "If this shell is right, run `agentsyncd service install` again.",
        )


def _add_stored(status: Status, store: Store, seen: CachedConfig | None, now: float) -> None:
    state_counts = store.overview.state_counts()
    unsent = [each.oldest for each in state_counts if each.state in (State.QUEUED, State.APPROVED)]
    scanned_at = store.meta.time("scanned_at")
    status.daemon.last_scan_at = iso_time(scanned_at) if scanned_at else None
    status.daemon.oldest_unsent_at = iso_time(min(unsent)) if unsent else None
    status.daemon.backlog = progress(store, now) if status.daemon.running else None
    status.daemon.compiling = is_locked(store.home.lock("compile"))
    status.counts = _counts(state_counts)
    if seen:
        config, sessions = seen.config, store.overview.sessions_by_agent()
        status.sources = [
            SourceStatus(
                agent,
                is_enabled(agent, config),
                [Root(r, any(map(os.path.isdir, matching_folders(Path(r))))) for r in roots],
                sessions.get(agent, 0),
            )
            for agent, roots in seen.roots.items()
        ]
        status.destinations = [
            _destination(store.destinations.find(each), each, state_counts)
            for each in config.destinations.values()
        ]
        kept = store.backups.counts() if config.backup.enabled else {}
        status.backup = BackupSummary(
            config.backup.enabled, config.backup.path, kept.get(State.SENT, 0), kept.get(State.QUEUED, 0)
        )
        status.problems += backup_state.problems(store, config)
        status.problems += _root_problems(config, status.sources)
        status.problems += config_problems(store, config, seen.adapters, now)
        if status.daemon.running and scanned_at and now - scanned_at > 2 * config.rescan_seconds + 60:
            message = "The daemon is running, but has not scanned the logs for a long time"
            status.problems.append(Problem(message, "Run `agentsyncd service restart`."))
    else:
        status.destinations = [
            _destination(r, r, state_counts) for r in store.destinations.all() if r.configured
        ]
    status.problems += [*state_problems(store, now), *delivery_problems(store, state_counts)]


def _counts(state_counts: list[StateCount]) -> dict[str, int]:
    return {state.value: sum(each.count for each in state_counts if each.state is state) for state in State}


def _destination(
    row: DestinationRow | None, settings: DestinationConfig | DestinationRow, state_counts: list[StateCount]
) -> DestinationStatus:
    known = settings if isinstance(settings, DestinationConfig) else None
    return DestinationStatus(
        name=settings.name,
        url=settings.url,
        profile=known.profile.name if known else None,
        approve=known.approve if known else None,
        counts=_counts([each for each in state_counts if row and each.destination == row.id]),
        needs_attention=bool(row and row.needs_attention),
    )


def _root_problems(config: Config, sources: list[SourceStatus]) -> Iterator[Problem]:
    """Yield the roots that cannot be read. A default one that is missing means the agent is not in use."""
    for source in sources:
        is_chosen = source.agent in config.sources and config.sources[source.agent].roots
        for root in source.roots if source.enabled else ():
            if not root.exists and is_chosen:
                hint = f"It is picked up when it appears; or fix sources.{source.agent}.roots."
                yield Problem(f"The log folder {root.path} is missing", hint)
            elif os.path.isdir(root.path) and not os.access(root.path, os.R_OK | os.X_OK):
                yield Problem(f"The log folder {root.path} cannot be read", "Fix its permissions.")
