"""Columns that fit the terminal. In a pipe nothing is cut."""

from __future__ import annotations

import re
import shutil
import sys
import textwrap
from collections.abc import Mapping, Sequence

import click

from agentsyncd.cli.terminal import one_line, paint

GAP = "  "
STATE_COLOURS = {"held": "yellow", "failed": "red", "sent": "green", "approved": "cyan"}


def print_table(
    head: Sequence[str],
    rows: Sequence[Sequence[str]],
    colours: Mapping[str, str] = {},
    notes: Sequence[str | None] = (),
) -> None:
    """The last column gives way when space is short. `colours` applies to whole cells of the others. A row's
    note goes beneath it on a terminal, and at the end of its line in a pipe."""
    from rich.cells import cell_len, set_cell_size

    table = [[one_line(cell) for cell in row] for row in (head, *rows)]
    widths = [max(cell_len(row[column]) for row in table) for column in range(len(head) - 1)]
    room = max(shutil.get_terminal_size().columns - sum(widths) - len(GAP) * len(widths), 12)
    for number, (*cells, last) in enumerate(table):
        if sys.stdout.isatty() and cell_len(last) > room:
            last = set_cell_size(last, room - 1) + "…"
        padded = [
            (paint(cell, fg=colours[cell]) if cell in colours else cell) + " " * (width - cell_len(cell))
            for cell, width in zip(cells, widths, strict=True)
        ]
        line = GAP.join([*padded, last]).rstrip()
        note = one_line(notes[number - 1] or "") if notes and number else ""
        if note and not sys.stdout.isatty():
            line, note = f"{line}{GAP}({note})", ""
        click.echo(line if number else paint(line, bold=True))
        if note:
            click.echo(paint(wrap(note, " " * (widths[0] + len(GAP))), dim=True))


def wrap(text: str, indent: str, first: str | None = None) -> str:
    """Fit a message to the terminal. Paths, and commands in backticks, stay whole for copying."""
    width = min(shutil.get_terminal_size().columns, 100) if sys.stdout.isatty() else sys.maxsize
    lines: list[str] = []
    for paragraph in re.sub(r"`[^`\n]*`", lambda match: match[0].replace(" ", "\0"), text).split("\n"):
        lines += textwrap.wrap(
            paragraph,
            width,
            initial_indent=indent if lines or first is None else first,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
    return "\n".join(lines).replace("\0", " ")


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(int(seconds), 0)} s"


def ago(then: float, now: float) -> str:
    return f"{span(now - then)} ago"
