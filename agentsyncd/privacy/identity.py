"""Who the user is, as the machine and the log tell it."""

from __future__ import annotations

import os
import pwd
import re
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from agentsyncd.privacy.detect import shapes
from agentsyncd.privacy.detect.rules import Finding, vocabulary
from agentsyncd.privacy.masks import PSEUDONYM
from agentsyncd.transcript import Transcript

Role = Literal["user", "home", "host", "person", "email", "owner", "name"]


class Clue(NamedTuple):
    role: Role
    """`home` is a whole path, and `name` is from `anonymization.names`."""
    text: str


_HOME = re.compile(r"(?:^|^/mnt/[a-z]|^/var|^/export|^[A-Za-z]:)[/\\](?:home|Users)[/\\]([^/\\]+)")
_REMOTE = re.compile(r"(?:\w+://[^/]+/|[^/:]+:)(?:scm/|v3/)?~?(.+)/[^/]+/?$")
_GIT_SETTING = re.compile(r'^\s*(?:\[\s*(\w+)[^\]]*\])?\s*(?:(\w+)\s*=\s*"?([^"#;\n]*))?', re.MULTILINE)
_PSEUDONYM = re.compile(PSEUDONYM)
_ROBOT = re.compile(r"(?i)\bbot\b|noreply@|^(?:claude|codex|github|copilot|your name|test)\b|^\*")


def machine_clues() -> list[Clue]:
    home = os.environ.get("HOME", "")
    clues = [Clue("user", os.environ.get(name, "")) for name in ("USER", "LOGNAME")]
    with suppress(KeyError):
        account = pwd.getpwuid(os.getuid())
        home, full_name = home or account.pw_dir, account.pw_gecos.partition(",")[0]
        clues += (Clue("user", account.pw_name), Clue("person", full_name if " " in full_name else ""))
    clues += (Clue("home", home.rstrip("/")), Clue("host", socket.gethostname()), *_directory_clues(home))
    settings = Path(os.environ.get("XDG_CONFIG_HOME") or Path(home, ".config"))
    for path in (Path(home, ".gitconfig"), settings / "git" / "config"):
        clues += _git_clues(path, Path(home))
    return [clue for clue in clues if clue.text]


def _git_clues(path: Path, home: Path, depth: int = 0) -> Iterator[Clue]:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""
    except OSError:
        return
    section = ""
    for heading, key, value in _GIT_SETTING.findall(text):
        section, key, value = heading.lower() or section, key.lower(), value.strip()
        if section in ("user", "author", "committer") and key in ("name", "email"):
            yield from _person_clues(value)
        elif section in ("github", "gitlab") and key == "user":
            yield Clue("owner", value)
        elif section in ("include", "includeif") and key == "path" and depth < 3:
            yield from _git_clues(
                home / value[2:] if value.startswith("~/") else path.parent / value, home, depth + 1
            )


def _person_clues(text: str) -> Iterator[Clue]:
    """From a name, an address, or `Name <address>`."""
    name, _, address = text.rstrip("> ").partition("<")
    for part in filter(None, (name.strip(), address if "@" in address else "")):
        yield Clue("email" if "@" in part else "person", part)
        if handle := re.fullmatch(r"(?:\d+\+)?(.+)@users\.noreply\.github\.com", part):
            yield Clue("owner", handle[1])


def _directory_clues(directory: str) -> Iterator[Clue]:
    if home := _HOME.match(directory):
        yield Clue("user", home[1])
    elif directory == "/root" or directory.startswith("/root/"):
        yield Clue("home", "/root")


def log_clues(transcript: Transcript) -> Iterator[Clue]:
    environment, provenance = transcript.session.environment, transcript.provenance
    for directory in sorted({*provenance.directories, environment.cwd or ""}):
        yield from _directory_clues(directory)
    for remote in sorted({*provenance.remotes, environment.repo.remote or ""}):
        if owners := _REMOTE.match(remote):
            yield from (Clue("owner", owner) for owner in owners[1].split("/") if owner != "_git")
    for person in sorted(provenance.people):
        yield from _person_clues(person)


def text_clues(finding: Finding) -> list[Clue]:
    """What a finding of one of the rules in `data/identity.toml` tells."""
    role, text = finding.detector.id, finding.value.decode(errors="replace").strip(" .\\\r")
    if role == "person":
        clues = [] if _ROBOT.search(text) else list(_person_clues(text))
    elif role == "prompt":
        user, _, host = text.partition("@")
        clues = [Clue("user", user), Clue("host", host)]
    elif role == "home":
        # Web routes look the same: /home/settings, /home/index.html.
        route = is_ordinary(text) or re.search(r"\.(?:html?|php|[jt]sx?|json|md|txt|png|css)$", text)
        clues = (
            [] if route and text.lower() not in ("dev", "admin") and len(text) > 4 else [Clue("user", text)]
        )
    else:
        clues = [Clue("host" if role == "host" else "owner" if role == "owner" else "user", text)]
    return [
        clue
        for clue in clues
        if clue.text
        and clue.text.lower().encode() not in vocabulary("nobody")
        and not _PSEUDONYM.search(clue.text)
    ]


def is_ordinary(name: str) -> bool:
    """Whether a name is also an everyday word, or too short to tell from one."""
    lower = name.lower().encode(errors="replace")
    return len(lower) <= 3 or lower in shapes.dictionary() or lower in vocabulary("jargon") or lower.isdigit()
