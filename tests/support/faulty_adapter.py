"""A plugin whose logs are lines of text, and which misbehaves when a log's first line tells it to."""

import os
import shutil
import signal
import time

from agentsyncd.adapters import Adapter, DetectedSession, LogFile
from agentsyncd.transcript import Message, Session, Source, Transcript


class FaultyAdapter(Adapter):
    id = display_name = "faulty"
    version = os.environ.get("FAULTY_VERSION", "1")

    def default_roots(self, ctx):
        return [ctx.home / ".faulty"]

    def detect(self, ctx):
        if (ctx.home / "break-detect").exists():
            raise RuntimeError("private words")
        for path in self.roots(ctx)[0].glob("*.txt"):
            if file := LogFile.of(path):
                yield DetectedSession(id=path.stem, files=(file,))

    def parse(self, ref, ctx):
        with (ctx.home / "parsed").open("a") as record:
            print(ref.id, file=record)
        print("A plugin's own chatter")
        lines = ref.path.read_text().splitlines()
        if self.version == "1":
            _misbehave(lines, ref.path)
        source = Source(agent=self.id, adapter=self.id, adapter_version=self.version)
        return Transcript(source, Session(id=ref.id), lambda _: (Message(role="user", text=t) for t in lines))


def _misbehave(lines, path):
    if lines[0] == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    elif lines[0] == "hang":
        time.sleep(600)
    elif lines[0] == "raise":
        raise ValueError(lines[1])
    elif lines == ["grow"]:
        path.write_text("grow\nwritten during the read\n")
        os.utime(path, (0, 1))


def install(machine, entry_points="faulty = faulty_adapter:FaultyAdapter"):
    """Put it where the machine's commands find it, as pip would."""
    site = machine.folder("site")
    shutil.copy(__file__, site)
    metadata = machine.folder("site/agentsync_adapter_faulty-1.dist-info")
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: agentsync-adapter-faulty\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(f"[agentsyncd.adapters]\n{entry_points}\n")
    machine.environment["PYTHONPATH"] = str(site)


class FaultyLog:
    def __init__(self, machine, name, *lines):
        self.id, self.path, self._record = (
            name,
            machine.folder(".faulty") / f"{name}.txt",
            machine.home / "parsed",
        )
        self.path.write_text("".join(f"{line}\n" for line in lines))
        os.utime(self.path, (0, 0))

    def times_parsed(self):
        return self._record.read_text().split().count(self.id) if self._record.exists() else 0
