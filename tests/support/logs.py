"""Writing agents' logs as the agents do, a turn at a time."""

import json
import os
import random
import re
import string
import time
import uuid
from pathlib import Path

from agentsyncd.transcript import iso_time

LONG_AGO = 1_700_000_000


def token(seed=0):
    """A GitHub token's shape, put together here so that none is ever committed."""
    letters = random.Random(seed).choices(string.ascii_letters + string.digits, k=36)
    return "gh" + "p_" + "".join(letters)


class Log:
    """Records are dated `at`, or now. A `finished` log looks as if it was last written two hours ago."""

    def __init__(self, path, session_id, cwd, *, at, finished):
        self.path, self.id, self.cwd, self.at, self.finished = Path(path), session_id, cwd, at, finished
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def timestamp(self):
        return iso_time(self.at or time.time() + 0.001)

    def write(self, *records):
        with self.path.open("a") as file:
            file.write("".join(json.dumps(record) + "\n" for record in records))
        return self.touch()

    def touch(self):
        when = time.time() - (7200 if self.finished else 0)
        os.utime(self.path, (when, when))
        return self


class ClaudeLog(Log):
    def __init__(self, root, cwd, *, session_id=None, at=None, finished=True):
        session_id = session_id or str(uuid.uuid4())
        folder = re.sub(r"[^A-Za-z0-9]", "-", str(cwd or "unknown"))
        path = Path(root, "projects", folder, f"{session_id}.jsonl")
        super().__init__(path, session_id, cwd, at=at, finished=finished)
        self.root, self.last = root, None

    def _record(self, kind, **message):
        parent, self.last = self.last, str(uuid.uuid4())
        role = {"role": kind} | ({"id": f"msg_{self.last[:8]}", "model": "m"} if kind == "assistant" else {})
        return {
            "type": kind,
            "uuid": self.last,
            "parentUuid": parent,
            "sessionId": self.id,
            "timestamp": self.timestamp(),
            "version": "2.1.150",
            "message": role | message,
        } | ({"cwd": str(self.cwd)} if self.cwd else {})

    def prompt(self, text):
        """Leaves the turn open."""
        return self.write(self._record("user", content=text))

    def turn(self, prompt="Rename the module.", reply="Done."):
        return self.write(
            self._record("user", content=prompt),
            self._record("assistant", content=[{"type": "text", "text": reply}], stop_reason="end_turn"),
        )

    def tool(self, name, arguments, output="ok"):
        call = f"toolu_{uuid.uuid4().hex[:12]}"
        use = {"type": "tool_use", "id": call, "name": name, "input": arguments}
        return self.write(
            self._record("assistant", content=[use], stop_reason="tool_use"),
            self._record("user", content=[{"type": "tool_result", "tool_use_id": call, "content": output}]),
            self._record("assistant", content=[{"type": "text", "text": "Done."}], stop_reason="end_turn"),
        )

    def fork(self, skip=0):
        """As `--fork-session` does: the same records under a new id, with no word of their origin."""
        fork = ClaudeLog(self.root, self.cwd, at=self.at)
        fork.last = self.last
        records = map(json.loads, self.path.read_text().splitlines()[skip:])
        return fork.write(*(record | {"sessionId": fork.id} for record in records))


class CodexLog(Log):
    def __init__(self, root, cwd, *, session_id=None, at=None, finished=True, remote=None, **header):
        session_id = session_id or str(uuid.uuid4())
        path = Path(root, "sessions/2026/01/05", f"rollout-2026-01-05T10-00-00-{session_id}.jsonl")
        super().__init__(path, session_id, cwd, at=at, finished=finished)
        git = {"git": {"repository_url": remote, "branch": "main"}} if remote else {}
        meta = {"id": self.id, "timestamp": self.timestamp(), "cwd": str(cwd), "cli_version": "0.140.0"}
        self.write(self._record("session_meta", **meta, **git, **header))

    def _record(self, kind, **payload):
        return {"timestamp": self.timestamp(), "type": kind, "payload": payload}

    def _message(self, role, part, text):
        return self._record(
            "response_item", type="message", role=role, content=[{"type": part, "text": text}]
        )

    def turn(self, prompt="Rename the module.", reply="Done."):
        return self.write(
            self._record("event_msg", type="task_started"),
            self._record("turn_context", cwd=str(self.cwd), model="m"),
            self._message("user", "input_text", prompt),
            self._record("event_msg", type="user_message", message=prompt),
            self._message("assistant", "output_text", reply),
            self._record("event_msg", type="task_complete"),
        )

    def tool(self, name, arguments, output="ok"):
        call = {"call_id": f"call_{uuid.uuid4().hex[:24]}"}
        return self.write(
            self._record(
                "response_item", type="function_call", name=name, arguments=json.dumps(arguments), **call
            ),
            self._record("response_item", type="function_call_output", output=output, **call),
            self._record("event_msg", type="task_complete"),
        )


def spawned_by(parent):
    """The header fields of a Codex sub-agent."""
    return {"source": {"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}}}
