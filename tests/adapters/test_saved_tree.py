"""A long Claude Code log that is read with its saved tree gives the very events that it gives without."""

import random

import pytest

from agentsyncd.adapters import LogFile, logfile
from agentsyncd.adapters.claude_code import ClaudeCodeAdapter, ordered_log
from agentsyncd.adapters.claude_code.tree import Tree
from agentsyncd.config.model import Limits
from agentsyncd.errors import LimitExceeded
from tests.adapters.logs import ID, claude_log, document, line, parse, result, turn, use


class Growing:
    def __init__(self, root, seed):
        self.root, self.rng, self.cache = root, random.Random(seed), root / "cache"
        self.lines, self.replies, self.count = [], [None], 0

    def add(self, role, content, **more):
        self.count += 1
        record = turn(role, f"id{self.count}", self.replies[-1], content, **more)
        self.lines.append(line(record))
        self.replies.append(record["uuid"])

    def turn(self, text=None):
        self.add("user", text or f"Prompt {self.count}", promptId="p")
        self.add("assistant", use(call := f"call{self.count}", "Bash", command="ls"))
        self.add("user", result(call, "x" * self.rng.randrange(600)))
        self.add("assistant", "Done.")

    def rewind(self):
        del self.replies[self.rng.randrange(len(self.replies)) // 4 * 4 + 1 :]
        self.turn()

    def restart(self):
        del self.replies[1:]
        self.turn()

    def queue(self):
        text = f"Queued {self.count}"
        for operation in ("enqueue", *self.rng.choice([(), ("remove",), ("dequeue",), ("remove",)])):
            self.lines.append(line({"type": "queue-operation", "operation": operation, "content": text}))
        self.turn(self.rng.choice([text, None]))

    def title(self):
        self.lines.append(line({"type": "ai-title", "aiTitle": f"Title {self.count}", "sessionId": ID}))

    def replay(self):
        self.lines += self.rng.sample(self.lines, 3)

    def damage(self):
        glued = b"\n" + self.lines[-1].rstrip() + self.lines[-2]
        self.lines.append(self.rng.choice([b'{"type":"us\n', glued, b'{"type":"user","uuid":5}\n']))

    def edit(self):
        at = self.rng.randrange(len(self.lines))
        self.lines[at] = self.lines[at].replace(b'"parentUuid": "id', b'"parentUuid": "no')

    def cut(self):
        del self.lines[self.rng.randrange(4, len(self.lines)) :]
        self.turn()

    def spoil_cache(self):
        data = bytearray(self.cache.read_bytes())
        data[self.rng.randrange(len(data))] ^= 1
        self.cache.write_bytes(data)

    def read(self, **options):
        path = claude_log(self.root, *self.lines)
        transcript = parse(ClaudeCodeAdapter(), self.root, **options)
        first = ordered_log.Log([LogFile.of(path)], Limits(), options.get("cache")).first
        return document(transcript) | {"transcriptId": None}, transcript.provenance, first


STEPS = ["turn", "rewind", "restart", "queue", "queue", "queue", "title", "replay", "damage", "edit", "cut"]


@pytest.fixture
def log(tmp_path, monkeypatch, request):
    monkeypatch.setattr(ordered_log, "_SMALL", 0)
    monkeypatch.setattr(logfile, "_FIRST_CHUNK", 1000)
    monkeypatch.setattr(logfile, "_CHUNK", 1000)
    log = Growing(tmp_path, getattr(request, "param", 0))
    for _ in range(4):
        log.turn()
    log.read(cache=log.cache)
    return log


@pytest.mark.parametrize("log", range(6), indirect=True)
def test_saved_equals_fresh_whatever_happens(log):
    for step in log.rng.sample([*STEPS, "spoil_cache"] * 2, 2 * len(STEPS) + 2):
        getattr(log, step)()
        assert log.read(cache=log.cache) == log.read()


def test_only_the_end_of_a_grown_log_is_indexed_and_no_text_is_saved(log, monkeypatch):
    log.queue()
    log.title()
    for _ in range(30):
        log.turn()
    log.read(cache=log.cache)
    added, add = [], Tree.add
    monkeypatch.setattr(Tree, "add", lambda *given: added.append(1) or add(*given))
    log.turn()
    log.read(cache=log.cache)
    assert 4 <= len(added) <= 12
    assert not [word for word in (b"Prompt", b"Queued", b"Title", b"id12") if word in log.cache.read_bytes()]


def test_a_lower_limit_reaches_the_lines_that_were_saved(log):
    log.lines.insert(0, b'{"type":"progress","data":' + b"[" * 20 + b"]" * 20 + b"}\n")
    log.read(cache=log.cache)
    with pytest.raises(LimitExceeded):
        log.read(cache=log.cache, limits=Limits(max_nesting=10))


def test_a_cache_that_cannot_be_written_costs_nothing(log):
    assert log.read(cache=log.cache / "under a file") == log.read()
