"""`grep` and `secrets`."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Iterable, Iterator

import click

from agentsyncd.cli.common import App, json_option, open_app, to_option
from agentsyncd.cli.tables import print_table
from agentsyncd.cli.terminal import one_line, paint, plural, print_json, say, warn
from agentsyncd.cli.views.hits import Hit, Search
from agentsyncd.cli.views.passages import Conversation, local_time
from agentsyncd.cli.views.text import clipped, screen_width
from agentsyncd.config.model import ARCHIVE
from agentsyncd.store.overview import Entry
from agentsyncd.store.records import State
from agentsyncd.sync.exposure import Exposure, exposures
from agentsyncd.sync.ids import short_ids
from agentsyncd.sync.readback import Readback, Unavailable

NAMED = 5
"""So many payloads that could not be read are named; more are counted."""
Matches = dict[Hit, list[str]]
"""One session's matching lines, each with the destinations whose copy has it."""


@click.command("grep")
@click.argument("pattern")
@click.option("-i", "--ignore-case", is_flag=True, help="Match upper and lower case alike.")
@click.option("-F", "--fixed-strings", "fixed", is_flag=True, help="PATTERN is plain text, not RE2.")
@to_option
@json_option
def grep_command(pattern: str, ignore_case: bool, fixed: bool, to: str | None, as_json: bool) -> None:
    """Search the redacted transcripts, held ones included.

    Each line is printed once, with the destinations that have it or would get it. Exits 1 if none matches.
    """
    search = Search(pattern, ignore_case=ignore_case, fixed=fixed)
    app = open_app()
    lost: list[Unavailable] = []
    with Readback(app.store, app.config) as readback:
        sessions = _matching_sessions(readback, app.entries(to=to), search, lost)
        count = _print_as_json(sessions) if as_json else sum(_print(*each) for each in sessions)
    for error in lost[:NAMED]:
        warn(f"Not searched: {error.message}", error.hint)
    if len(lost) > NAMED:
        say(f"{len(lost) - NAMED:,} more could not be read either.")
    _note_unread(app)
    sys.exit(int(not count))


def _matching_sessions(
    readback: Readback, entries: list[Entry], search: Search, lost: list[Unavailable]
) -> Iterator[tuple[Entry, Matches]]:
    for _, group in itertools.groupby(entries, lambda entry: entry.session):
        # Remote copies first, so that a line's `seq` is that of the copy that `show` prints.
        copies = sorted(group, key=lambda entry: entry.destination_name == ARCHIVE)
        matches: Matches = {}
        for entry in copies:
            if not (row := readback.latest(entry)):
                continue
            try:
                with readback.open(entry, row) as file:
                    for hit in search.hits(Conversation(file)):
                        matches.setdefault(hit, []).append(entry.destination_name)
            except Unavailable as error:
                lost.append(error)
        if matches:
            yield next((entry for entry in copies if entry.title), copies[0]), matches


def _print(entry: Entry, matches: Matches) -> int:
    if not sys.stdout.isatty():
        for hit, names in matches.items():
            click.echo("\t".join(map(one_line, (entry.session_id, ",".join(names), hit.label, hit.text))))
        return len(matches)
    width = screen_width()
    title = clipped(one_line(entry.title or ""), width - len(entry.session_id) - 2)
    click.echo(f"{paint(one_line(entry.session_id), fg='magenta')}  {paint(title, bold=True)}")
    places = max(len(",".join(names)) for names in matches.values())
    for hit, names in matches.items():
        place = f"  {','.join(names):{places}}  {clipped(one_line(hit.label), 12):12}  "
        before, match, after = hit.around(max(width - len(place), 30))
        click.echo(paint(place, dim=True) + before + paint(match, fg="red", bold=True) + after)
    return len(matches)


def _print_as_json(sessions: Iterable[tuple[Entry, Matches]]) -> int:
    count = 0
    for entry, matches in sessions:
        for hit, names in matches.items():
            record = {
                "sessionId": entry.session_id,
                "agent": entry.agent,
                "destinations": names,
                "seq": hit.seq,
                "kind": hit.kind,
                "timestamp": hit.timestamp,
                "text": hit.text,
            }
            click.echo(f"{',' if count else '['}\n  {json.dumps(record)}", nl=False)
            count += 1
    click.echo("\n]" if count else "[]")
    return count


def _note_unread(app: App) -> None:
    """So that finding nothing is not taken to mean that there is nothing."""
    tallies = app.store.overview.tallies()
    if not tallies:
        say("No session has been read yet. Run `agentsyncd sync`.")
    elif any(tally.state is State.QUEUED for tally in tallies):
        say("Some sessions wait to be read. `agentsyncd sync` reads them now.")


@click.command("secrets")
@json_option
def secrets_command(as_json: bool) -> None:
    """List the credentials that sessions exposed, to rotate them.

    It gives their kinds, never their values.
    """
    app = open_app()
    found = exposures(app.store, app.config)
    if as_json:
        print_json([_exposure_as_json(each) for each in found])
    elif found:
        short = short_ids(session_id for _, session_id in app.store.sessions.ids())
        rows = [
            (
                each.sighting.detector,
                str(each.sighting.count),
                local_time(each.sighting.first_at, "%Y-%m-%d %H:%M") or "unknown",
                short[each.entry.session_id],
                each.entry.title or "",
            )
            for each in found
        ]
        print_table(("KIND", "VALUES", "FIRST SEEN", "SESSION", "TITLE"), rows)
        sessions = plural(len({each.entry.session for each in found}), "session")
        say(
            f"\nThe agents' own logs of {sessions} hold these in the clear, so rotate them. "
            "`agentsyncd show ID` gives the context; `redaction.allow` clears a false alarm."
        )
    else:
        say("No credentials were found.")
    _note_unread(app)


def _exposure_as_json(exposure: Exposure) -> dict[str, object]:
    entry, sighting = exposure.entry, exposure.sighting
    return {
        "sessionId": entry.session_id,
        "agent": entry.agent,
        "title": entry.title,
        "detector": sighting.detector,
        "count": sighting.count,
        "firstSeenAt": sighting.first_at,
    }
