"""`export`, and what `server export` shares with it."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from agentsyncd.cli.terminal import plural, say
from agentsyncd.errors import AgentSyncError

if TYPE_CHECKING:
    from agentsyncd.export import Stored

format_option = click.option(
    "--format",
    "format_name",
    type=click.Choice(["atif", "jsonl"]),
    default="jsonl",
    show_default=True,
    help="A Harbor trajectory per session, or one dataset with a card.",
)
out_option = click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    required=True,
    help="A new or empty folder, or an earlier export to bring up to date.",
)


def write_export(sessions: Iterable[Stored], format_name: str, out: Path) -> None:
    from agentsyncd.export import export

    report = export(sessions, format_name, out.expanduser())
    say(f"Exported {plural(report.written, 'session')} to {out}.")
    if report.unredacted:
        say(f"Left out {plural(report.unredacted, 'unredacted session')}.")
    for line in report.unreadable:
        say(f"  {line}")
    if report.unreadable:
        raise AgentSyncError(f"The export lacks {plural(len(report.unreadable), 'session')}, listed above")
