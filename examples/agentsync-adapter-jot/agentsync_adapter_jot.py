"""Reads the logs of Jot, an imaginary agent that keeps each session in ~/.jot/<id>.jsonl."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentsyncd.adapters import Adapter, AdapterContext, DetectedSession, LogFile, read_records, utc_time
from agentsyncd.transcript import Event, Excerpt, Message, Session, Source, ToolCall, ToolResult, Transcript


class JotAdapter(Adapter):
    id = "jot"
    display_name = "Jot"
    version = "0.1.0"

    def default_roots(self, ctx: AdapterContext) -> list[Path]:
        return [ctx.home / ".jot"]

    def detect(self, ctx: AdapterContext) -> Iterator[DetectedSession]:
        paths = {path.stem: path for root in self.roots(ctx) for path in root.glob("*.jsonl")}
        for session_id, path in sorted(paths.items()):
            if file := LogFile.of(path):
                yield DetectedSession(id=session_id, files=(file,))

    def parse(self, ref: DetectedSession, ctx: AdapterContext) -> Transcript:
        def read(transcript: Transcript) -> Iterator[Event]:
            for record in read_records(ref.files[0], ctx, transcript.metrics):
                for event in events_of(record, transcript):
                    event.timestamp = utc_time(record.get("at"))
                    yield event

        source = Source(agent=self.id, adapter=self.id, adapter_version=self.version)
        return Transcript(source, Session(id=ref.id), read)


def events_of(record: dict[str, Any], transcript: Transcript) -> Iterator[Event]:
    match record:
        case {"kind": "start", "cwd": str(cwd)}:
            transcript.session.environment.cwd = cwd
            transcript.provenance.directories.add(cwd)
        case {"kind": "say", "who": "user" | "assistant" as role, "text": str(text)}:
            yield Message(role=role, text=text)
        case {"kind": "read", "id": str(call_id), "path": str(path), "body": str(body)}:
            yield ToolCall(call_id=call_id, name="read", input={"path": path})
            yield ToolResult(call_id=call_id, output=body, is_error=False, file_contents=(Excerpt(),))
        case _:
            transcript.metrics.unknown_records += 1
