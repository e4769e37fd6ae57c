"""`status`."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from datetime import datetime

import click
import msgspec

from agentsyncd.cli.tables import STATE_COLOURS, ago
from agentsyncd.cli.terminal import inert, paint, plural, print_json, short_path, wrap
from agentsyncd.config.home import Home
from agentsyncd.daemon.report import Status, gather_status

_WORDS = {"active": "not finished", "approved": "to send"}
_ORDER = ("sent", "held", "failed", "approved", "queued", "active", "skipped", "rejected", "withdrawn")


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status_command(as_json: bool) -> None:
    """Show whether it runs, what waits for you, and what is wrong."""
    now = time.time()
    status, config_fault = gather_status(Home.from_environment(), now)
    if as_json:
        print_json(msgspec.to_builtins(status))
    else:
        sections = (
            _headline(status, now),
            _sources(status),
            _destinations(status),
            _waiting(status, now),
            _problems(status),
        )
        click.echo("\n\n".join(filter(None, map("\n".join, sections))))
    if config_fault:
        click.echo(
            f"The config is not valid, so nothing runs: {inert(str(Home.from_environment().config))}",
            err=True,
        )
        sys.exit(config_fault.exit_status)


def _since(iso: str, now: float) -> str:
    return ago(datetime.fromisoformat(iso).timestamp(), now)


def _headline(status: Status, now: float) -> Iterator[str]:
    daemon = status.daemon
    scanned = f"; last full scan {_since(daemon.last_scan_at, now)}" if daemon.last_scan_at else ""
    if daemon.running:
        yield f"agentsyncd is {paint('running', fg='green', bold=True)} (pid {daemon.pid}){scanned}"
    else:
        yield f"agentsyncd is {paint('not running', fg='red', bold=True)}{scanned}"
        yield "  Start it with `agentsyncd service install` or `agentsyncd run`."
    if daemon.paused:
        yield f"Sending is {paint('paused', fg='yellow', bold=True)}. Run `agentsyncd resume`."


def _name_width(status: Status) -> int:
    return max(
        map(len, [*(s.agent for s in status.sources), *(d.name for d in status.destinations)]), default=0
    )


def _sources(status: Status) -> Iterator[str]:
    if status.sources:
        yield paint("Sources", bold=True)
    width = _name_width(status)
    for source in status.sources:
        roots = ", ".join(
            short_path(root.path) + ("" if root.exists else " (not there)") for root in source.roots
        )
        about = (
            f"{plural(source.sessions, 'session')} in {roots}"
            if roots
            else plural(source.sessions, "session")
        )
        yield wrap(
            about if source.enabled else "disabled", " " * (width + 4), f"  {inert(source.agent):{width}}  "
        )


def _destinations(status: Status) -> Iterator[str]:
    if status.destinations:
        yield paint("Destinations", bold=True)
    width = _name_width(status)
    for each in status.destinations:
        policy = f" ({inert(each.profile)}, {each.approve})" if each.profile else ""
        yield f"  {each.name:{width}}  {short_path(each.url)}{policy}"
        counts = [
            paint(f"{each.counts[state]:,} {_WORDS.get(state, state)}", fg=STATE_COLOURS.get(state))
            for state in _ORDER
            if each.counts[state]
        ]
        yield f"  {'':{width}}  {', '.join(counts) or 'nothing yet'}"


def _waiting(status: Status, now: float) -> Iterator[str]:
    if held := status.counts["held"]:
        count = paint(plural(held, "session"), fg="yellow", bold=True)
        yield f"{count} held for you. Run `agentsyncd review`."
    if oldest := status.daemon.oldest_unsent_at:
        yield f"The oldest session still to be sent was last written {_since(oldest, now)}."


def _problems(status: Status) -> Iterator[str]:
    yield paint("Problems", fg="red", bold=True) if status.problems else "No problems."
    for problem in status.problems:
        yield wrap(f"{inert(problem.message).rstrip('.')}.", "    ", "  ! ")
        if problem.hint:
            yield wrap(inert(problem.hint), "    ")
