"""A session that is redacted with its cache gives the very bytes that it gives without."""

import io
import random
from base64 import b64encode

import pytest
from msgspec.structs import replace

from agentsyncd.config.home import session_cache_path
from agentsyncd.config.profiles import BUILT_IN
from agentsyncd.payload import unpack
from agentsyncd.privacy import redactor as redactor_module
from agentsyncd.privacy import session_cache
from agentsyncd.privacy.detect import scanner
from agentsyncd.privacy.detect.batch import BufferSizes
from agentsyncd.privacy.detect.rules import Detector, Finding
from agentsyncd.privacy.redactor import Redactor
from agentsyncd.privacy.rewrite import Rewriter
from agentsyncd.privacy.shared_values import SharedValues
from agentsyncd.transcript import Environment, Excerpt, Reasoning
from tests.privacy.sessions import HEADER, KEEP_ALL, assistant, call, result, transcript_of, tuned, user
from tests.privacy.templates import expand

SIZES = BufferSizes(batch_chars=900, kept_bytes=3000)
FILLER = "Then run the tests again, and see what they say. "


class Growing:
    """A session, with what its last redaction left."""

    def __init__(self, cache, folder, seed):
        self.redactor, self.path, self.rng = Redactor(cache, SIZES), folder / "payload", random.Random(seed)
        self.key, self.cache = str(folder).encode(), cache
        self.known, self.cwd = SharedValues(b"salt"), None
        self.events, self.bare, self.last, self.title = [], [], {}, "First title"
        self.profiles = [KEEP_ALL, BUILT_IN["strict"], BUILT_IN["research"], BUILT_IN["raw-min"]]
        self.passes, self.ids = 0, [expand("toolu_{alnum:20}", self.rng)]

    def make(self, template):
        return expand(template, self.rng)

    def turn(self, *texts):
        call_id = self.ids[-1]
        self.ids.append(self.make("toolu_{alnum:20}"))
        marks = (Excerpt(),) * (self.rng.random() < 0.3)
        self.events += [
            user(" ".join([FILLER, *texts])),
            Reasoning(text=FILLER),
            call({"command": "make"}, call_id, name=self.rng.choice(["shell", f"tool{len(self.ids)}"])),
            result("\n".join([FILLER * 6, *texts]), call_id, file_contents=marks),
            assistant(FILLER),
        ]

    def unmarked_value(self):
        self.bare.append(value := self.make("{hex:32}"))
        forms = [value, b64encode(f"go to {value} now".encode()).decode(), value[:9] + "\x1b[0m" + value[9:]]
        self.turn(f"GET /v1/{self.rng.choice(forms)} ok", f"ask Vantongeren{len(self.bare)}")

    def later_secret(self):
        self.turn(f"API_KEY={self.rng.choice(self.bare)}")

    def later_name(self):
        self.turn(f"\nAuthor: Oriel Vantongeren{self.rng.randrange(len(self.bare)) + 1} <ov@corp.io>\n")

    def later_login(self):
        """A host is known only as what stands beside a login, which a new working directory gives away."""
        login = self.make("zq{lower:6}")
        self.turn(self.make(f"copied from {login}@kq{{lower:6}} today"), FILLER * 20)
        self.check()
        self.cwd = f"/home/{login}/shop"

    def secret_from_elsewhere(self):
        self.known.add(self.known.hash_secret(self.rng.choice(self.bare).encode(), Detector("x", high=True)))

    def secrets(self):
        templates = [
            "ghp_{alnum:36}",
            "b64⟦the key is ghp_{alnum:36} now⟧",
            "mail {lower:8}@corp.io",
            "rdme_{lower:70}",
        ]
        self.turn(self.make(self.rng.choice([*templates, "\nann@kestrel:~$ ls", "gluedrdme_{lower:70} x"])))

    def early_id(self):
        upcoming = self.make("toolu_{alnum:20}")
        self.turn(f"see {upcoming}")
        self.ids[-1] = upcoming
        for _ in range(2):
            self.events.append(assistant(FILLER * 20))

    def question(self):
        self.events.append(assistant(FILLER * 20 + "What is the database password?"))
        self.events += [Reasoning(text=FILLER * 20), Reasoning(text=FILLER * 20)]
        self.check()
        self.events.append(user(self.make("Zq{lower:4}7{lower:3}")))

    def rewind(self):
        at = self.rng.randrange(len(self.events))
        self.events[at:] = [replace(event, abandoned=True) for event in self.events[at:]]
        self.turn()

    def cut(self):
        del self.events[self.rng.randrange(len(self.events)) :]
        self.turn()

    def new_title(self):
        self.title = self.make(self.rng.choice(["Title {lower:5}", "Use ghp_{alnum:36}"]))

    def new_pattern(self):
        patterns = (self.rng.choice(["glued", "tests again", "Vantong"]),)
        self.profiles[0] = tuned(redaction={"patterns": patterns})

    def damage(self):
        for name, data in self.last.items():
            at = self.rng.randrange(len(data))
            self.last[name] = data[:at] + b"?" + data[at + 1 :]

    def redact(self, *, cached):
        def read():
            self.passes += 1
            return iter(self.events)

        transcript = transcript_of(_Calls(read), title=self.title, environment=Environment(cwd=self.cwd))
        key = self.key if cached else None
        analysis = self.redactor.analyze(transcript, self.profiles, self.known, session=1, cache_key=key)
        for profile in self.profiles:
            last = io.BytesIO(self.last.get(profile.name, b"")) if cached else None
            written = self.redactor.write(
                analysis, profile, HEADER, b"key", self.path, max_bytes=1 << 30, last_payload=last
            )
            with unpack(self.path) as file:
                self.last[profile.name] = file.read()
            yield self.last[profile.name], written

    def check(self):
        assert list(self.redact(cached=True)) == list(self.redact(cached=False))


class _Calls:
    def __init__(self, read):
        self._read = read

    def __iter__(self):
        return self._read()


@pytest.fixture
def session(gate_cache, tmp_path, request):
    session = Growing(gate_cache, tmp_path, getattr(request, "param", 0))
    for _ in range(3):
        session.unmarked_value()
        session.secrets()
    return session


STEPS = [
    "turn",
    "turn",
    "unmarked_value",
    "later_secret",
    "later_name",
    "later_login",
    "secret_from_elsewhere",
    "secrets",
    "secrets",
    "early_id",
    "question",
    "rewind",
    "cut",
    "new_title",
    "new_pattern",
    "damage",
]


@pytest.mark.parametrize("session", range(3), indirect=True)
def test_cached_equals_fresh_whatever_happens(session):
    for step in ["turn", *session.rng.sample(STEPS, len(STEPS))]:
        getattr(session, step)()
        session.check()


def test_a_changed_rule_reaches_what_was_cached(session, monkeypatch):
    session.check()
    confirm = scanner.confirm

    def with_one_more_rule(rules, text, *more):
        at = text.find(b"Vantongeren1")
        return confirm(rules, text, *more) + [Finding(at, at + 12, Detector("new"), b"Vantongeren1")] * (
            at >= 0
        )

    monkeypatch.setattr(scanner, "confirm", with_one_more_rule)
    monkeypatch.setattr(session_cache, "rules_version", lambda: "next")
    session.check()
    assert b"Vantongeren1" not in session.last["keep-all"]


def test_one_more_turn_reads_the_log_once_and_works_on_its_end_alone(session, monkeypatch):
    for _ in range(30):
        session.turn()
    session.later_secret()
    list(session.redact(cached=True))
    session.turn(session.make("A new one: ghp_{alnum:36}"))
    searched, rewritten, detect, rewrite = [], [], redactor_module.detect, Rewriter.rewrite
    monkeypatch.setattr(redactor_module, "detect", lambda *given: searched.append(1) or detect(*given))
    monkeypatch.setattr(Rewriter, "rewrite", lambda *given: rewritten.append(1) or rewrite(*given))
    session.passes = 0
    list(session.redact(cached=True))
    assert session.passes == 1
    assert len(searched) <= 4
    assert len(rewritten) <= 5 * len(session.profiles)


def test_the_cache_holds_no_value_and_may_be_damaged(session):
    session.later_secret()
    session.turn(token := session.make("ghp_{alnum:36}"), "\nann@kestrel:~$ ls", "mail oriel@corp.io")
    before = set(session.cache.glob("sessions/*"))
    session.check()
    path = session_cache_path(session.cache, session.key)
    stored = path.read_bytes()
    assert path not in before
    values = [*session.bare, token[4:], "kestrel", "oriel", "tests again", session.ids[0][6:]]
    assert [each for each in values if each[:7].encode() in stored] == []
    for at in range(20, len(stored), len(stored) // 4):
        path.write_bytes(stored[:at] + bytes([stored[at] ^ 1]) + stored[at + 1 :])
        session.check()
