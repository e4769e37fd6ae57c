"""The two ways to keep a session from every destination. Either is remembered for good."""

from __future__ import annotations

import errno
import os
from collections.abc import Collection

from msgspec.structs import replace

from agentsyncd.pipeline.facts.disk import ask_each, upwards
from agentsyncd.policy.facts import NO_DIRECTORY, Facts, Unknown
from agentsyncd.store import Store

MARKER = ".agentsyncignore"
BY_MESSAGE = "opted out by #nosync in a message"
BY_MARKER = f"opted out by a {MARKER} file"
_NO_SUCH_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG)


def directories_of(facts: Facts | None) -> set[str]:
    return {path for each in (facts.directories if facts else ()) for path in (each.logged, each.real)}


def is_marked(store: Store, facts: Facts | None) -> bool | Unknown:
    """Return whether a marker is in or above any of a session's directories.

    If its log does not tell its project, that is unknown for a user who is known to keep markers.
    """
    found = _any(find_markers(store, directories_of(facts)).values())
    may_be_marked = not found and facts and facts.project_unknown and store.projects.marked_folders()
    return NO_DIRECTORY if may_be_marked else found


def is_any_marked(store: Store, folders: Collection[str]) -> bool | Unknown:
    """Return whether a marker is in or above any of the folders that a session names.

    An Unknown keeps only the highest folder that could not be read: what is beneath it is a log's text.
    """
    found = find_markers(store, folders)
    answer = _any(found.values())
    if not isinstance(answer, Unknown):
        return answer
    above = ask_each(_has_marker, upwards(next(each for each in found if found[each] is answer)))
    highest = min((each for each in above if isinstance(above[each], Unknown)), key=len, default="/")
    return replace(answer, known=(highest,))


def can_be_answered(facts: Facts) -> bool:
    """Return whether a named folder that could not be read now can, so that reading the log would tell."""
    fact = facts.names_marked_file
    answers = ask_each(_has_marker, fact.known).values() if isinstance(fact, Unknown) else ()
    return any(not isinstance(each, Unknown) for each in answers)


def find_markers(store: Store, directories: Collection[str]) -> dict[str, bool | Unknown]:
    """Return for each directory whether a marker is in or above it.

    Markers are remembered, and count for a directory that has since been renamed, deleted or unmounted.
    """
    if not directories:
        return {}
    folders = {folder for directory in directories for folder in upwards(directory)}
    found, remembered = ask_each(_has_marker, folders), store.projects.marked_folders() & folders
    present = {folder for folder, answer in found.items() if answer is True}
    if absent := {folder for folder in remembered if found[folder] is False}:
        beneath = ask_each(exists, [each for each in directories if not absent.isdisjoint(upwards(each))])
        removed = {folder for each in beneath if beneath[each] is True for folder in upwards(each)}
        present |= absent - removed
        found |= dict.fromkeys(present, True)
    if present - remembered or absent - present:
        store.projects.update_marked_folders(add=present, remove=absent - present)
    if not any(found.values()):
        return dict.fromkeys(directories, False)
    return {each: _any([found[folder] for folder in upwards(each)][::-1]) for each in directories}


def _any(answers: Collection[bool | Unknown]) -> bool | Unknown:
    return True in answers or next(filter(None, answers), False)


def _has_marker(folder: str) -> bool:
    try:
        return exists(os.path.join(folder, MARKER))
    except OSError as error:
        raise OSError(error.errno, error.strerror, folder) from None


def exists(path: str) -> bool:
    """Return False only for "no such file". Raises OSError for any other failure."""
    try:
        os.lstat(path)
    except UnicodeError:  # No file can have such a name.
        return False
    except OSError as error:
        if error.errno not in _NO_SUCH_FILE:
            raise
        return False
    return True
