"""Gathering the facts that policy decides by, from a session's log and from its projects on disk."""

from __future__ import annotations

import os
from collections.abc import Collection
from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from agentsyncd import git
from agentsyncd.config.model import Config
from agentsyncd.pipeline.facts import opt_out
from agentsyncd.pipeline.facts.disk import ask_each
from agentsyncd.policy.decide import needs_remotes, watched_patterns
from agentsyncd.policy.facts import NO_REMOTE, Directory, Facts, Unknown
from agentsyncd.policy.matching import fixed_beginning, normalize_path, touches
from agentsyncd.policy.remotes import normalize_remote
from agentsyncd.store import Store
from agentsyncd.store.projects import Project
from agentsyncd.transcript import Transcript


def facts_in_log(
    transcript: Transcript, named: dict[str, bool], *, has_conversation: bool, written_at: float
) -> Facts:
    """Return what the log says, after a whole pass over its events. `ProjectReader` adds the rest."""
    environment, provenance = transcript.session.environment, transcript.provenance
    logged = {normalize_path(path) for path in (*provenance.directories, environment.cwd or "")}
    remotes = {*provenance.remotes, *filter(None, [environment.repo.remote])}
    return Facts(
        has_conversation=has_conversation,
        unread_lines=transcript.metrics.unreadable_lines + transcript.metrics.unknown_records,
        started_at=_unix_time(transcript.session.started_at, written_at),
        ended_at=_unix_time(transcript.session.ended_at, written_at),
        directories=tuple(Directory(path, path) for path in sorted(filter(None, logged))),
        project_unknown=provenance.project_unknown,
        remotes=tuple(sorted(map(normalize_remote, remotes))) or NO_REMOTE,
        named=named,
    )


def _unix_time(iso: str | None, default: float) -> float:
    try:
        return datetime.fromisoformat(iso or "").timestamp()
    except (ValueError, OverflowError):
        return default


def with_earlier(facts: Facts, earlier: Facts | None) -> Facts:
    """Add what an earlier reading knew of the same directories, which may have been deleted since."""
    if not earlier:
        return facts
    if not facts.has_conversation:  # The log has been emptied. What was prepared is decided as before.
        return replace(earlier, has_conversation=False, unread_lines=facts.unread_lines)
    known = {each.logged: each for each in earlier.directories}
    remotes = tuple(sorted({*facts.known_remotes, *earlier.known_remotes}))
    had_none = earlier.remotes == () and all(each.logged in known for each in facts.directories)
    directories = {each.logged: each for each in facts.directories} | known
    return replace(
        facts,
        directories=tuple(directories.values()),
        remotes=remotes if remotes or had_none else NO_REMOTE,
        names_marked_file=earlier.names_marked_file is True or facts.names_marked_file,
    )


class ProjectReader:
    """Looks at working directories, each once. For one that is gone, it gives what was last seen there."""

    def __init__(self, store: Store, config: Config, *, remotes: bool = False) -> None:
        """Git's config is opened only if a rule needs it, or with `remotes`: macOS may ask the user."""
        self._store, self._config = store, config
        self._wants_remotes = remotes or needs_remotes(config)
        self._projects: dict[str, Project | Unknown | None] = {}
        self._existing: set[str] = set()

    def may_exist(self, directory: str) -> bool:
        """Return False only for a directory that is known to be gone."""
        return isinstance(self._project(directory), Unknown) or directory in self._existing

    def places(self, directory: str) -> set[str]:
        """Return a directory, its real path, and for a git worktree the same place in the main checkout."""
        project = self._project(directory)
        found = (project.real, project.in_main_checkout) if isinstance(project, Project) else ()
        return {directory, *filter(None, found)}

    def complete(self, facts: Facts) -> Facts:
        """Return the facts with the links, main checkouts, markers and remotes that are on disk now."""
        directories = {each.logged: each for each in facts.directories}
        projects = [self._project(path) for path in directories]
        for path, project in zip(list(directories), projects, strict=True):
            if isinstance(project, Project):
                directories[path] = Directory(path, project.real)
                if main := project.in_main_checkout:
                    directories.setdefault(main, Directory(main, main))
        for real in {each.real for each in directories.values()}:
            for link, target in self._links.items():
                if f"{real}/".startswith(f"{target}/"):
                    path = link + real.removeprefix(target)
                    directories.setdefault(path, Directory(path, real))
        facts = replace(facts, directories=tuple(directories[path] for path in sorted(directories)))
        marker = opt_out.is_marked(self._store, facts)
        unread = next((each for each in projects if isinstance(each, Unknown)), False)
        return replace(facts, marker=marker or unread, remotes=_remotes(facts, projects))

    @cached_property
    def _links(self) -> dict[str, str]:
        """The links in the folders that rules exclude. An agent that is started in one logs its target.

        A folder that cannot be listed is passed over, or denying it to us would hold every session.
        """
        patterns = watched_patterns(self._config.rules, self._config.profiles.values())
        folders = {f"{fixed_beginning(each)}/" for each in patterns} - {"/"}
        listings = (each for each in ask_each(_links_in, folders).values() if not isinstance(each, Unknown))
        return {
            link: target
            for listing in listings
            for link, target in listing.items()
            if any(touches(pattern, link) for pattern in patterns)
        }

    def _project(self, directory: str) -> Project | Unknown | None:
        if directory not in self._projects:
            self._projects[directory] = self._look_at(directory)
        return self._projects[directory]

    def _look_at(self, directory: str) -> Project | Unknown | None:
        found = ask_each(_find, [directory])[directory]
        if isinstance(found, Unknown):
            return found
        (project, repository, exists), stored = found, self._store.projects.find(directory)
        if exists:
            self._existing.add(directory)
        if not exists and (stored or project.remotes != NO_REMOTE):
            return stored
        if repository and self._wants_remotes:
            urls = ask_each(lambda _: repository.all_remotes(), [str(repository.common)]).popitem()[1]
            if isinstance(urls, Unknown):
                return replace(project, remotes=urls)
            project = replace(project, remotes=tuple(sorted(set(map(normalize_remote, urls)))))
        elif project.remotes == NO_REMOTE and stored and stored.remotes:
            project = replace(project, remotes=stored.remotes)
        if exists and project != stored:
            self._store.projects.save(directory, project)
        return project


def _find(directory: str) -> tuple[Project, git.Repository | None, bool]:
    """Return a directory's project without its remotes, its repository, and whether it exists.

    A worktree whose repository has been moved has none to read, so its remotes stay unknown.
    """
    try:
        real = os.path.realpath(directory)
    except UnicodeError:
        return Project(directory), None, False
    exists, repository = opt_out.exists(real), git.find_repository(real)
    if not repository:
        return Project(real), None, exists
    in_main = repository.in_main_checkout(real)
    project = Project(real, str(in_main) if in_main else None, NO_REMOTE)
    return project, repository if opt_out.exists(str(repository.common)) else None, exists


def _links_in(folder: str) -> dict[str, str]:
    """Return each link that is directly in a folder, with where it leads."""
    with os.scandir(folder) as entries:
        links = [entry.path for entry in entries if entry.is_symlink()]
    return {link: os.path.realpath(link) for link in links}


def _remotes(facts: Facts, projects: Collection[Project | Unknown | None]) -> tuple[str, ...] | Unknown:
    """Claude Code logs no remote, and Codex only its first directory's, so the repositories count too."""
    answers = [each.remotes if isinstance(each, Project) else each or NO_REMOTE for each in projects]
    found = [remote for each in answers if not isinstance(each, Unknown) for remote in each]
    known = tuple(sorted({*facts.known_remotes, *found}))
    if error := next((each for each in answers if isinstance(each, Unknown) and each.is_error), None):
        return replace(error, known=known)
    if facts.project_unknown:
        return replace(NO_REMOTE, known=known)
    if known or (answers and NO_REMOTE not in answers):
        return known
    return () if facts.remotes == () and not any(projects) else NO_REMOTE
