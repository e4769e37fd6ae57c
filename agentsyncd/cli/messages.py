"""Whole sentences for the person, on stderr, fitted to the terminal."""

from __future__ import annotations

import click

from agentsyncd.cli.tables import wrap
from agentsyncd.cli.terminal import inert, paint


def tell(message: str) -> None:
    click.echo(wrap(inert(message), ""), err=True)


def warn(message: str, hint: str | None = None) -> None:
    text = wrap(inert(f"Warning: {message.rstrip('.')}. {hint or ''}".rstrip()), "  ", "")
    click.echo(text.replace("Warning:", paint("Warning:", fg="yellow", bold=True), 1), err=True)


def size_in_words(size: int) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size} bytes"
