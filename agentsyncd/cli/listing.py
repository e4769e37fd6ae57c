"""`list`."""

from __future__ import annotations

import click

from agentsyncd.cli.common import json_option, open_app, to_option
from agentsyncd.cli.tables import STATE_COLOURS, print_table
from agentsyncd.cli.terminal import print_json, say
from agentsyncd.store.overview import Entry
from agentsyncd.store.records import State
from agentsyncd.sync.ids import short_ids


@click.command("list")
@click.option(
    "--state",
    type=click.Choice([state.value for state in State]),
    metavar="STATE",
    help=f"One of: {', '.join(State)}.",
)
@to_option
@json_option
def list_command(state: str | None, to: str | None, as_json: bool) -> None:
    """List each session's state at each destination, newest first."""
    app = open_app()
    entries = [entry for entry in app.entries(to=to) if state in (None, entry.state)]
    if as_json:
        print_json([_as_json(entry) for entry in entries])
    elif entries:
        short = short_ids(session_id for _, session_id in app.store.sessions.ids())
        rows = [
            (short[each.session_id], each.agent, each.destination_name, each.state.value, each.title or "")
            for each in entries
        ]
        notes = [None if each.reason == "delivered" else each.reason for each in entries]
        print_table(("ID", "AGENT", "TO", "STATE", "TITLE"), rows, STATE_COLOURS, notes)
    else:
        say(
            f"No session is {state}."
            if state
            else "No sessions yet. Run `agentsyncd sync`, or start the daemon."
        )


def _as_json(entry: Entry) -> dict[str, object]:
    return {
        "sessionId": entry.session_id,
        "agent": entry.agent,
        "title": entry.title,
        "destination": entry.destination_name,
        "revision": entry.revision,
        "sentRevision": entry.sent_revision,
        "state": entry.state,
        "reason": entry.reason,
    }
