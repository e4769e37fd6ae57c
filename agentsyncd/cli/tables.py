"""Columns that fit the terminal. In a pipe nothing is cut."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Mapping, Sequence

import click

from agentsyncd.cli.terminal import one_line, paint, wrap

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


def span(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{int(seconds // size)} {unit}"
    return f"{max(int(seconds), 0)} s"


def ago(then: float, now: float) -> str:
    return f"{span(now - then)} ago"


def size_in_words(size: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size} bytes"
