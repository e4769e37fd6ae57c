"""Scores the sets in cases/: `python -m tests.privacy.blind [SET…]` prints the scores and the failures.

A line is a session, `‖` parts its events, `⏎` is a new line and `↺` repeats the first value. An event is a
tool's output unless it begins with `user:`, `agent:`, `thread:`, `shell:`, `json:` or `title:`. Under
`## secret`, `## pii` and `## identity`, what stands between « and » must go; under `## benign` it must stay.
Each of `## values` is tried in every fifth of `## places`.
"""

import json
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

from agentsyncd.privacy.redactor import Redactor
from tests.privacy.sessions import Sealer, assistant, call, result, user
from tests.privacy.templates import expand

CASES = Path(__file__).parent / "cases"
SETS = sorted(path.stem for path in CASES.glob("*.txt"))
EVENTS = {
    "user": user,
    "agent": assistant,
    "thread": lambda text: user(text, thread="helper"),
    "shell": lambda text: call({"command": text}),
    "json": lambda text: call(json.loads(text, strict=False), name="mcp__service__call"),
    "": result,
}
PIECE = 12  # So many characters of a value count as a leak of it.


def templates(name):
    sections = {}
    for block in (CASES / f"{name}.txt").read_text().split("\n## ")[1:]:
        kind, *lines = block.splitlines()
        sections.setdefault(kind, []).extend(filter(None, lines))
    values, places = sections.pop("values", []), sections.pop("places", [])
    for index, value in enumerate(values):
        sections["secret"] += [place.replace("§", value) for place in places[index % 5 :: 5]]
    return [(kind, line) for kind, lines in sections.items() for line in lines]


def _strings(value):
    if isinstance(value, dict):
        value = list(value.items())
    return "\n".join(map(_strings, value)) if isinstance(value, list | tuple) else str(value)


def passes(sealer, kind, template, rng):
    marked = expand(template.replace("⏎", "\n").replace("⇥", "\t").replace("␛", "\x1b"), rng)
    values = re.findall("«(.*?)»", marked, flags=re.DOTALL)
    events, session = [], {}
    for part in re.sub("[«»]", "", marked.replace("↺", values[0])).split(" ‖ "):
        role, text = re.fullmatch(r"(?:(user|agent|thread|shell|json|title): )?(.*)", part, re.DOTALL).groups(
            ""
        )
        if role == "title":
            session["title"] = text
        else:
            events.append(EVENTS[role](text))
    document = sealer.document(events, **session)
    output = _strings([document["events"], document["session"]])
    if kind == "benign":
        return all(value in output for value in values)
    size = PIECE if kind == "secret" else 1000
    pieces = [
        value[start : start + size] for value in values for start in range(max(len(value) - size, 0) + 1)
    ]
    return not any(piece in output for piece in pieces)


def score(sealer, name, seed=1):
    """How many cases there are of each kind, and those that failed."""
    cases = templates(name)
    failed = [case for case in cases if not passes(sealer, *case, random.Random(f"{seed}{case}"))]
    return Counter(kind for kind, _ in cases), failed


def main(names):
    with tempfile.TemporaryDirectory() as folder:
        sealer = Sealer(Redactor(Path.home() / "cache"), Path(folder))
        for name in names:
            totals, failed = score(sealer, name)
            for kind, template in failed:
                print(f"{kind}: {template}")
            misses = Counter(kind for kind, _ in failed)
            print(name, {kind: f"{total - misses[kind]}/{total}" for kind, total in totals.items()})


if __name__ == "__main__":
    main(sys.argv[1:] or SETS)
