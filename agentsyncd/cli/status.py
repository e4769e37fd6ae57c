"""`status`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from datetime import datetime

import click
import msgspec

from agentsyncd.app.status import STATE_WORDS, Status, gather_status, progress_in_words
from agentsyncd.cli.terminal import STATE_COLOURS, print_json, style, wrap
from agentsyncd.config.home import Home
from agentsyncd.errors import Problem
from agentsyncd.render.text import ago, escape_controls, plural, short_path

_ORDER = ("sent", "held", "failed", "approved", "queued", "active", "skipped", "rejected", "withdrawn")


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status_command(as_json: bool) -> None:
    """Show whether it runs, what waits for you, and what is wrong."""
    now = time.time()
    status, config_error = gather_status(Home.from_environment(), now)
    if as_json:
        print_json(msgspec.to_builtins(status))
    else:
        sections = (
            _headline(status, now),
            _sources(status),
            _destinations(status),
            _backup(status),
            _waiting(status, now),
            problem_lines(status.problems),
        )
        click.echo("\n\n".join(filter(None, map("\n".join, sections))))
    if config_error:
        click.echo(
            escape_controls(f"The config is not valid, so nothing runs: {Home.from_environment().config}"),
            err=True,
        )
        sys.exit(config_error.exit_status)


def _since(iso: str, now: float) -> str:
    return ago(datetime.fromisoformat(iso).timestamp(), now)


def _headline(status: Status, now: float) -> Iterator[str]:
    daemon = status.daemon
    scanned = f"; last full scan {_since(daemon.last_scan_at, now)}" if daemon.last_scan_at else ""
    if daemon.running:
        yield f"agentsyncd is {style('running', fg='green', bold=True)} (pid {daemon.pid}){scanned}"
    else:
        yield f"agentsyncd is {style('not running', fg='red', bold=True)}{scanned}"
        yield "  Start it with `agentsyncd service install` or `agentsyncd run`."
    if daemon.backlog and daemon.backlog.sessions:
        yield progress_in_words(daemon.backlog)
    if daemon.compiling:
        yield "Compiling the rules that find secrets, which takes a few seconds and is done once."
    if daemon.paused:
        yield f"Sending is {style('paused', fg='yellow', bold=True)}. Run `agentsyncd resume`."


def _name_width(status: Status) -> int:
    names = [*(each.agent for each in status.shown_sources), *(each.name for each in status.destinations)]
    return max(map(len, names), default=0)


def _sources(status: Status) -> Iterator[str]:
    if status.sources:
        yield style("Sources", bold=True)
    width = _name_width(status)
    for source in status.shown_sources:
        roots = ", ".join(
            short_path(root.path) + ("" if root.exists else " (not there)") for root in source.roots
        )
        about = (
            f"{plural(source.sessions, 'session')} in {roots}"
            if roots
            else plural(source.sessions, "session")
        )
        yield wrap(
            about if source.enabled else "disabled",
            " " * (width + 4),
            f"  {escape_controls(source.agent):{width}}  ",
        )


def _destinations(status: Status) -> Iterator[str]:
    if status.destinations:
        yield style("Destinations", bold=True)
    width = _name_width(status)
    for each in status.destinations:
        policy = f" ({escape_controls(each.profile)}, {each.approve})" if each.profile else ""
        yield f"  {each.name:{width}}  {short_path(each.url)}{policy}"
        yield f"  {'':{width}}  {state_counts_in_words(each.counts)}"


def state_counts_in_words(counts: dict[str, int]) -> str:
    words = [
        style(f"{counts[state]:,} {STATE_WORDS.get(state, state)}", fg=STATE_COLOURS.get(state))
        for state in _ORDER
        if counts[state]
    ]
    return ", ".join(words) or "nothing yet"


def _backup(status: Status) -> Iterator[str]:
    if (backup := status.backup) and backup.enabled:
        yield style("Backup", bold=True)
        waiting = f", {backup.waiting:,} to come" if backup.waiting else ""
        yield f"  {short_path(backup.path)}  {backup.saved:,} saved{waiting}"


def _waiting(status: Status, now: float) -> Iterator[str]:
    if held := status.counts["held"]:
        count = style(plural(held, "session"), fg="yellow", bold=True)
        yield f"{count} held for you. Run `agentsyncd review`."
    if oldest := status.daemon.oldest_unsent_at:
        yield f"The oldest session still to be sent was last written {_since(oldest, now)}."


def problem_lines(problems: list[Problem]) -> Iterator[str]:
    """Yield the problems with their hints, or a line that says there are none."""
    yield style("Problems", fg="red", bold=True) if problems else "No problems."
    for problem in problems:
        yield wrap(f"{escape_controls(problem.message).rstrip('.')}.", "    ", "  ! ")
        if problem.hint:
            yield wrap(escape_controls(problem.hint), "    ")
