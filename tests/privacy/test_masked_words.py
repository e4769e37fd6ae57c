import gzip
import subprocess
import sys
import unicodedata

import pytest
from msgspec.structs import replace

from agentsyncd.config.profiles import BUILT_IN
from agentsyncd.payload import read_events
from agentsyncd.privacy.masked_words import MaskedWords
from agentsyncd.transcript import Environment, Reasoning, Repo
from tests.privacy.sessions import assistant, call, result, user
from tests.privacy.templates import ENCODINGS


def masking(*words, profile="hiring-signal"):
    return replace(BUILT_IN[profile], masked_words=words)


def marked(word, text):
    data = text.encode()
    for start, end, _ in reversed(MaskedWords([word]).find(data)):
        data = data[:start] + b"#" + data[end:]
    return data.decode()


@pytest.mark.parametrize(
    ("word", "text", "expected"),
    [
        ("Acme Freight", "acme_freight.py acme-freight AcmeFreight ACME_FREIGHT", "#.py # # #"),
        ("Acme Freight", "?q=acme%20freight&r=Acme+Freight", "?q=#&r=#"),
        ("Acme Freight", "to Acme\r\n  # Freight, Acme\\nFreight, Acme\u00a0Freight", "to #, #, #"),
        ("Acme Freight", "myacmefreightapi LIKE '%acme freight%'", "my#api LIKE '%#%'"),
        ("Acme Freight", "acme ships freight", "acme ships freight"),
        ("AcmeFreight", "acme freight", "#"),
        ("acmefreight", "Acme Freight", "#"),
        ("Müller Straße", "MÜLLER STRASSE m%C3%BCller-stra%C3%9Fe M\\u00fcller Strasse", "# # #"),
        ("Café Noël", unicodedata.normalize("NFD", "é CAFÉ NOËL é"), unicodedata.normalize("NFD", "é # é")),
        (unicodedata.normalize("NFD", "André"), unicodedata.normalize("NFD", "André x") + " andré", "# x #"),
        ("Acme", "\uff21\uff43\uff4d\uff45 ac\u200bme", "# #"),
        ("Ромашка Груз", "РОМАШКА_ГРУЗ.py", "#.py"),
        ("Işık", "IŞIK", "#"),
        ("山田商事", "株式会社山田商事の件", "株式会社#の件"),
        ("Ann", "Ann planning annual AnnLee ann_2", "# planning annual #Lee #_2"),
        ("Nike", "nikestore moniker C:\\nike", "#store moniker C:\\#"),
        ("C++", "c++ and c", "# and c"),
        ("a.c (x", "abc (x a.c (x", "abc (x #"),
        ("AT&T", "AT&amp;T at&t attach", "# # attach"),
        ("Acme Inc.", "Acme Inc. or acme-inc", "# or #"),
    ],
)
def test_a_word_is_text_in_any_case_joining_and_form(word, text, expected):
    assert marked(word, text) == expected


@pytest.mark.parametrize("profile", BUILT_IN)
def test_no_string_of_the_payload_keeps_the_word_and_nothing_is_held(redacting, profile):
    name = "acme-freight"
    repo = Repo(name="shop", remote=f"https://{name}.io/a/b.git")
    session = {"title": name, "environment": Environment(cwd=f"/srv/{name}/a/shop", shell=name, repo=repo)}
    events = [
        user(f"{name} {ENCODINGS['b64']('the client is Acme Freight')}", thread=f"{name}-agent"),
        assistant(name, model=name),
        Reasoning(text=name),
        call({name: [name]}, f"call-{name}", name=name, native_name=name),
        result(name, f"call-{name}"),
    ]
    words = MaskedWords(["Acme Freight", "redacted", "dropped"])
    for masks, expected in (((), {"Acme Freight"}), (("Acme Freight",), set())):
        redacted = redacting.write(events, masking(*masks, profile=profile), **session)
        body = gzip.decompress(redacted.payload.path.read_bytes())
        assert words.in_payload(body.splitlines()) == expected
    assert b"freight" not in body.lower()
    assert b"dGhlIGNsaWVudC" not in body
    assert (redacted.secrets, redacted.credential_counts) == ((), ())
    assert "freight" not in redacted.title


def test_all_spellings_share_one_mask_and_allow_does_not_lift_it(redacting):
    profile = masking("Acme Freight")
    profile = replace(profile, redaction=replace(profile.redaction, allow=(".*",)))
    assert redacting.text("AcmeFreight acme_freight", profile) == " ".join(["[REDACTED:masked-word:1]"] * 2)


def test_the_matcher_loads_no_scanner():
    script = "import sys, agentsyncd.privacy.masked_words, agentsyncd.privacy.compare; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"hyperscan", "re2", "kingfisher_sdk", "ahocorasick_rs"} & set(modules)


def test_a_word_that_a_threads_hash_spells_by_chance_is_not_held(redacting):
    redacted = redacting.write([user("Hello", thread="helper")], BUILT_IN["research"])
    lines = gzip.decompress(redacted.payload.path.read_bytes()).splitlines()
    (event,) = read_events(iter(lines))
    assert MaskedWords([event.thread[4:12], "hello"]).in_payload(lines) == {"hello"}
