"""A real HTTP server on loopback that stores transcripts, and fails when a test says so."""

import hashlib
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = "drop"
"""Store the transcript, then close without a reply."""


@dataclass(frozen=True)
class Upload:
    headers: dict
    body: bytes
    at: float

    @property
    def transcript(self):
        return json.loads(self.body)


class Endpoint:
    """`answer(upload)` gives None to accept, DROP, a status, or (status, headers, body)."""

    def __init__(self):
        self.attempts, self.stored, self.answer = [], {}, lambda upload: None
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.endpoint, self._server.handle_error = self, lambda *_: None
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def fail_with(self, answer):
        self.answer = lambda upload: answer

    def recover(self):
        self.fail_with(None)

    @property
    def transcripts(self):
        return [upload.transcript for upload in list(self.stored.values())]

    def revisions(self, session_id):
        return [
            each["session"]["revision"] for each in self.transcripts if each["session"]["id"] == session_id
        ]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        endpoint, length = self.server.endpoint, int(self.headers["Content-Length"])
        upload = Upload(dict(self.headers), self.rfile.read(length), time.time())
        if len(upload.body) < length:
            return
        endpoint.attempts.append(upload)
        answer = endpoint.answer(upload) if self.path == "/v1/transcripts" else 404
        if answer in (None, DROP):
            key = self.headers["Idempotency-Key"]
            same = endpoint.stored.setdefault(key, upload).body == upload.body
            receipt = json.dumps({"transcriptId": key, "sha256": hashlib.sha256(upload.body).hexdigest()})
            answer = answer or ((201, {}, receipt) if same else 409)
        if answer != DROP:
            self._reply(*((answer,) if isinstance(answer, int) else answer))

    def do_DELETE(self):
        self.server.endpoint.stored.pop(self.path.rpartition("/")[2], None)
        self._reply(204)

    def do_GET(self):
        self._reply(404)

    def _reply(self, status, headers=(), body=""):
        self.send_response(status)
        for name, value in (dict(headers) | {"Content-Length": len(body.encode())}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
