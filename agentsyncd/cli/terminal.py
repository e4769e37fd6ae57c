"""Writing to a terminal or a pipe: data to stdout, messages to stderr, and other people's text escaped."""

from __future__ import annotations

import codecs
import io
import json
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, BinaryIO, cast

import click
import msgspec

from agentsyncd.render.text import escape_controls, escape_controls_in_json, one_line

if TYPE_CHECKING:
    from agentsyncd.app.core import Outcome


def style(text: str, **style: Any) -> str:
    """Style text for a terminal. `click.echo` strips the style again for a pipe."""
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
    """Print a message for the person, as against data."""
    click.echo(wrap(escape_controls(message), "", err=True), err=True)


def print_error(message: str, hint: str | None = None) -> None:
    _say_labelled("Error:", "red", message)
    if hint:
        say(hint)


def warn(message: str, hint: str | None = None) -> None:
    _say_labelled("Warning:", "yellow", f"{message.rstrip('.')}. {hint or ''}")


def print_outcomes(outcomes: Iterable[Outcome]) -> bool:
    """Print each outcome as it comes, and return whether none has failed."""
    succeeded = True
    for outcome in outcomes:
        if outcome.result == "failed":
            print_error(outcome.message, outcome.hint)
            succeeded = False
        elif outcome.result == "warning":
            warn(outcome.message, outcome.hint)
        else:
            say(" ".join(filter(None, [outcome.message, outcome.hint])))
    return succeeded


def _say_labelled(label: str, colour: str, message: str) -> None:
    text = wrap(f"{label} {escape_controls(message)}", "", err=True)
    click.echo(style(label, fg=colour, bold=True) + text.removeprefix(label), err=True)


def print_json(value: Any) -> None:
    try:  # The standard library is slow to indent a long list.
        click.echo(msgspec.json.format(json.dumps(value), indent=2))
    except msgspec.DecodeError:  # It has the surrogates of an undecodable name.
        click.echo(json.dumps(value, indent=2))


def json_output() -> BinaryIO:
    """Return where to write encoded JSON. A pipe gets the very bytes, and a terminal no control character."""
    return cast(BinaryIO, _EscapingOutput()) if sys.stdout.isatty() else sys.stdout.buffer


class _EscapingOutput(io.RawIOBase):
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(
            "replace"
        )  # A write may end inside a character.

    def write(self, data: Any) -> int:
        sys.stdout.buffer.write(escape_controls_in_json(self._decoder.decode(data)).encode())
        return len(data)


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


GAP = "  "
STATE_COLOURS = {"held": "yellow", "failed": "red", "sent": "green", "approved": "cyan"}


def print_table(
    head: Sequence[str],
    rows: Sequence[Sequence[str]],
    colours: Mapping[str, str] = {},
    notes: Sequence[str | None] = (),
) -> None:
    """Print a table whose last column gives way when space is short.

    `colours` applies to whole cells of the other columns. A row's note goes beneath it on a terminal, and at
    the end of its line in a pipe.
    """
    columns = [_one_line_each(column) for column in zip(head, *rows, strict=True)]
    is_terminal = sys.stdout.isatty()
    columns[:-1] = [_padded(column, colours if is_terminal else {}) for column in columns[:-1]]
    widths = [width_of(click.unstyle(column[0])) for column in columns[:-1]]
    if is_terminal:
        room = max(shutil.get_terminal_size().columns - sum(widths) - len(GAP) * len(widths), 12)
        columns[-1] = [cut_to(cell, room) for cell in columns[-1]]
    lines = list(map(str.rstrip, map(GAP.join, zip(*columns, strict=True))))
    indent = " " * (widths[0] + len(GAP))
    endings = {
        note: "\n" + style(wrap(one_line(note), indent), dim=True)
        if is_terminal
        else f"{GAP}({one_line(note)})"
        for note in set(notes)
        if note
    }
    for number, note in enumerate(notes, 1):
        lines[number] += endings[note] if note else ""
    lines[0] = style(lines[0], bold=True) if is_terminal else lines[0]
    click.echo("\n".join(lines), color=True)  # A pipe's lines have no style to search for.


def _one_line_each(cells: Sequence[str]) -> Sequence[str]:
    """Put each cell on one line. A long table's columns are mostly so already, or repeat their cells."""
    if (joined := f" {' '.join(filter(None, cells))} ").isprintable() and "  " not in joined:
        return cells
    lines = {cell: one_line(cell) for cell in set(cells)}
    return [lines[cell] for cell in cells]


def _padded(cells: Sequence[str], colours: Mapping[str, str]) -> list[str]:
    """Bring a column's cells to one width."""
    if colours.keys().isdisjoint(cells) and "".join(cells).isascii():
        return list(map(str.ljust, cells, repeat(max(map(len, cells)))))
    widths = {cell: width_of(cell) for cell in set(cells)}
    width = max(widths.values())
    padded = {
        cell: (style(cell, fg=colours[cell]) if cell in colours else cell) + " " * (width - own)
        for cell, own in widths.items()
    }
    return [padded[cell] for cell in cells]


def width_of(text: str) -> int:
    """Return how many columns one line takes on a terminal."""
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def cut_to(text: str, width: int) -> str:
    """Return one line, cut with an ellipsis if it would take more columns than that."""
    if width_of(text) <= width:
        return text
    if text.isascii():
        return text[: width - 1] + "…"
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"
