"""Writing to a terminal or a pipe: data to stdout, messages to stderr, and other people's text made inert."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import textwrap
from typing import Any

import click

# C0 and C1 controls but tab and newline, bidirectional overrides, and the surrogates of undecodable names.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """Text that cannot steer a terminal: control characters are spelled out."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return inert(" ".join(text.split()))


def short_path(path: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return inert(f"~{path[len(home) :]}" if home and path.startswith(f"{home}/") else path)


def paint(text: str, **style: Any) -> str:
    """Styled for a terminal. `click.echo` strips the style again for a pipe."""
    return (
        text if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" else click.style(text, **style)
    )


def wrap(text: str, indent: str, first: str | None = None, *, err: bool = False) -> str:
    """Fit a message to the terminal. Paths, and commands in backticks, stay whole for copying."""
    is_terminal = (sys.stderr if err else sys.stdout).isatty()
    width = min(shutil.get_terminal_size().columns, 100) if is_terminal else sys.maxsize
    lines: list[str] = []
    for paragraph in re.sub(r"`[^`\n]*`", lambda match: match[0].replace(" ", "\0"), text).split("\n"):
        lines += textwrap.wrap(
            paragraph,
            width,
            initial_indent=indent if lines or first is None else first,
            subsequent_indent=indent + "    " * paragraph.startswith(" "),
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
    return "\n".join(lines).replace("\0", " ")


def say(message: str) -> None:
    """A message for the person, not data."""
    click.echo(wrap(inert(message), "", err=True), err=True)


def complain(message: str, hint: str | None = None) -> None:
    _say_labelled("Error:", "red", message)
    if hint:
        say(hint)


def warn(message: str, hint: str | None = None) -> None:
    _say_labelled("Warning:", "yellow", f"{message.rstrip('.')}. {hint or ''}")


def _say_labelled(label: str, colour: str, message: str) -> None:
    text = wrap(f"{label} {inert(message)}", "", err=True)
    click.echo(paint(label, fg=colour, bold=True) + text.removeprefix(label), err=True)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2))


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
