"""Finding the paths that a session names, and whether a rule's pattern matches any of them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from agentsyncd.adapters.named_paths import in_command
from agentsyncd.pipeline.facts.disk import ask_each
from agentsyncd.pipeline.facts.gather import ProjectReader
from agentsyncd.pipeline.facts.opt_out import exists
from agentsyncd.policy.matching import normalize_path, touches
from agentsyncd.transcript import Provenance, ToolCall

# Where a path begins. The lookahead takes the longest it could be: to a quote, an operator or the line's end.
_PATH = re.compile(
    r"""(?:(?P<uri>file://(?:localhost)?)|(?<![\w./~}*-])(?:-[A-Za-z])?(?!(?<=:)//))"""
    r"""(?=(?P<path>(?:(?:~|\$HOME"?|\$\{HOME\}"?)(?:/|(?!\S))|/|[A-Za-z]:\\|\.\./)"""
    r"""[^\n\0"'`<>|;&]{0,1024}))."""
)
_HOME = re.compile(r'~|\$HOME"?|\$\{HOME\}"?')
_WORD_END = re.compile(r"(?<!\\)\s|[,)\]}]|:(?!\\)|\\[nt]")
# A word with a slash in it, a quoted text with one, or the word after `cd` or `-C`.
_RELATIVE = re.compile(
    r"""(?<![^\s"'`=(@<>|;&])([\w.][\w.@+-]{0,255}/[^\s"'`<>|;&,:)\0]{0,1024})"""
    r"""|["']([\w.][^\n"'/\0]{0,255}/[^\n"'\0]{0,1024})["']"""
    r"""|(?:\bcd|\bpushd|\s-C) +["']?([\w.][\w.@+-]{0,255})"""
)
_CHANGE_OF_DIRECTORY = re.compile(r"""(?:\bcd|\bpushd|\s-C) +["']?([^\s"'`<>|;&)\0]{1,1024})""")
_NAME = re.compile(r"\.?\w[^/\0]{0,254}")
_WORD_BREAKS = bytes.maketrans(b"\"'`=()<>|;&,:", b" " * 13)
_NESTED = (dict, list, tuple)
PATHS_AT_ONCE = 20_000
OPENING_CHARS = 400
"""Markers are looked for in every session, so only this much of each text in a call is searched."""


class NamedPaths:
    """Notes, for each pattern, whether the session names a path that it matches."""

    def __init__(
        self, patterns: Collection[str], provenance: Callable[[], Provenance], projects: ProjectReader
    ) -> None:
        self._matches = dict.fromkeys(patterns, False)
        self._provenance, self._projects = provenance, projects
        self._waiting: set[str] = set()
        self._words: set[str] = set()
        self._openings: set[str] = set()

    def folders(self) -> set[str]:
        """Return the folders that the session names within its working directories, or the home folder."""
        provenance, home = self._provenance(), os.path.expanduser("~")
        logged = filter(None, map(normalize_path, provenance.directories))
        if not (directories := list(filter(self._projects.may_exist, logged))):
            return set()
        texts = [*self._openings, *provenance.paths]
        # As bytes, since one character outside ASCII makes `str.translate` fifty times as slow.
        joined = " ".join(texts).replace("\\n", " ").encode(errors="replace").translate(_WORD_BREAKS)
        words = {*joined.decode().split(), *(text for text in texts if text.startswith(("/", "~")))}
        named = {_with_home(word.rpartition("/")[0]) for word in words if "/" in word and word.isprintable()}
        folders = {os.path.normpath(os.path.join(each, folder)) for each in directories for folder in named}
        within = tuple(f"{each}/" for each in (home, *directories))
        return {folder for folder in folders if folder.startswith(within)}

    def __call__(self, call: ToolCall) -> None:
        if len(self._openings) < PATHS_AT_ONCE:
            self._openings.update([text[:OPENING_CHARS] for text in _strings(call.input) if "/" in text])
        if not all(self._matches.values()):
            for text in _strings(call.input):
                self._add(paths_in(text))
            for command in _commands(call.input):
                self._words.update(word for word in in_command(command) if _NAME.fullmatch(word))
            if len(self._words) >= PATHS_AT_ONCE:
                self._try_waiting()

    def matches(self) -> dict[str, bool]:
        """Return the answer for each pattern. Call it after a whole pass over the events."""
        if not all(self._matches.values()):
            self._add(path for text in self._provenance().paths for path in paths_in(text))
            self._try_waiting()
        return self._matches

    def _add(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._waiting.add(path)
            if len(self._waiting) >= PATHS_AT_ONCE:
                self._try_waiting()

    def _try_waiting(self) -> None:
        """Try each path under every working directory known so far, and with its links resolved."""
        waiting, self._waiting = self._waiting, set()
        words, self._words = self._words, set()
        relative = [path for path in waiting if not path.startswith("/")]
        self._try(waiting.difference(relative), os.path.expanduser("~"))
        for directory in filter(None, map(normalize_path, self._provenance().directories)):
            inside = [path[len(directory) + 1 :] for path in waiting if path.startswith(f"{directory}/")]
            for place in self._projects.places(directory):
                self._try({os.path.normpath(f"{place}/{path}") for path in (*relative, *inside)}, place)
                self._try_words(words, place)

    def _try_words(self, words: set[str], folder: str) -> None:
        """Most words of a command are no path, so one counts only if there may be such a file."""
        for pattern in [pattern for pattern, matched in self._matches.items() if not matched]:
            paths = [path for word in words if touches(pattern, path := f"{folder}/{word}")]
            self._matches[pattern] = any(ask_each(exists, paths).values())

    def _try(self, paths: set[str], folder: str) -> None:
        """Links are followed only within `folder`: a path that is merely mentioned must mount no drive."""
        if patterns := [pattern for pattern, matched in self._matches.items() if not matched]:
            real = ask_each(_real_path, [path for path in paths if path.startswith(f"{folder}/")])
            paths = paths.union(each for each in real.values() if isinstance(each, str))
            self._matches |= {each: any(touches(each, path) for path in paths) for each in patterns}


def _real_path(path: str) -> str:
    return os.path.realpath(path.encode(errors="replace").decode())


def paths_in(text: str) -> Iterator[str]:
    """Yield each path, absolute or relative. One with spaces has no clear end, so it is given both ways."""
    if 0 < len(text) < 4096 and "\n" not in text and "\0" not in text:
        yield normalize_path(_with_home(text)) or text
    found = []
    for match in _PATH.finditer(text):
        longest = _with_home(match["path"].rstrip(" \t\r\\"))
        for reading in {longest, _WORD_END.split(longest, 1)[0].rstrip(".")}:
            path = unquote(reading) if match["uri"] else reading.replace("\\ ", " ")
            if "\0" not in path:
                yield normalize_path(path) or path
    for match in _RELATIVE.finditer(text):
        found.append(match[match.lastindex or 0])
    yield from found
    if moved := _CHANGE_OF_DIRECTORY.search(text):  # As in `cd .. && cat clients/plan.md`.
        yield from (os.path.normpath(f"{_with_home(moved[1])}/{path}") for path in found)


def _with_home(path: str) -> str:
    return os.path.expanduser("~") + path[home.end() :] if (home := _HOME.match(path)) else path


def _commands(arguments: Any) -> Iterator[str]:
    """Yield a call's shell commands, each without the document that `<<` gives it."""
    for key in ("command", "cmd") if isinstance(arguments, dict) else ():
        yield from (text.partition("<<")[0] for text in _strings(arguments.get(key)))


def _strings(value: Any) -> list[str]:
    """Return the texts in a call's input. A key counts if it could be a path, as in a map of edited files."""
    items: Iterable[Any]
    if isinstance(value, dict):
        found, items = [key for key in value if type(key) is str and "/" in key], value.values()
    else:
        found, items = [], value if isinstance(value, list | tuple) else (value,)
    for item in items:
        if isinstance(item, str):
            found.append(item)
        elif isinstance(item, _NESTED):
            found += _strings(item)
    return found
