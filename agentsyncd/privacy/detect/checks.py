"""The checks that rules name: each turns a match of the rule's pattern into the spans of real findings."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import unquote_to_bytes

from agentsyncd.privacy.detect import blocks, keys, nearby, pii, prose, runs, shapes, values
from agentsyncd.privacy.detect.names import Promise, promise
from agentsyncd.privacy.detect.rules import Match, Span, vocabulary
from agentsyncd.privacy.detect.views import decode_base64

Check = Callable[[bytes, Match], Iterable[Span]]

_LONGEST_CHANCE_PREFIX = 6
"""Longer ones do not turn up by chance, even in gigabytes of base64."""
_DEFAULT = re.compile(rb"\$\{\w+:[-=]?([^}\s?+][^}\s]*)\}")
_ARGUMENT = re.compile(
    rb"""\s{0,60}(?:b?(["'])([^"'\n]{0,300})\1|(?:[^,()\xff]|\([^()]{0,100}\)){0,200}+)(?:\.\w{1,20}\(\))?\s{0,60}([,)])"""
)
_SETTER = re.compile(rb"(?i)(?:\.|set_?|with_?)password\(")
_SIGNS_IN = re.compile(
    rb"(?i)auth|login|signin|cred|connect|password|create|add|mysql|pdo|wifi|ftp|smtp|imap|ldap|unlock"
)
_TAKES_KEY = re.compile(rb"(?i)auth|cred|client\(|jwt|hmac|secret|api\(|sdk")
_COOKIE = re.compile(rb"""([\w.$-]{1,80})=["]?([^\s;"'\\,]{8,})""")
_LINE_END = re.compile(rb"[ \t\r]*(?:\n|$|#)")
_CACHE = re.compile(rb"[Cc]ache [a-z ]*\Z")
_CHANGED_TO = re.compile(rb"""["']? (?:->|=>|\xe2\x86\x92) """)
_STORED = re.compile(
    rb" (?:--from-literal[ =])?\w[\w.-]*=| (?:--value|--body|-b|--secret-string|--plaintext)[ =]"
)
_ADDRESS = re.compile(rb"0x[0-9a-fA-F]{40}")
"""On a blockchain, that is where a token lives."""
_SIGNING_SECRET = ((1, b"jwt"), (0, b"coo"))
_IN_EXPANSION = re.compile(rb"\$\{\w+:[?+]")
_KEY_VARIABLE = re.compile(rb"[A-Z]_(?:KEY|AUTH)\Z")
_SPACED = re.compile(rb"[a-z]+(?: [a-z]+){2,11}(?=[ \r]*(?:\n|$))")


def _group(accept: Callable[[bytes], object]) -> Check:
    """The value is the last group that took part in the match, or the whole match."""

    def check(text: bytes, match: Match) -> Iterable[Span]:
        spans = (match.span(index) for index in range(match.re.groups, -1, -1))
        start, end = next(span for span in spans if span[0] >= 0)
        return [(start, end)] if accept(text[start:end]) else ()

    return check


def _following(expected: Promise) -> Check:
    """The value comes after the match, quoted or not."""

    def check(text: bytes, match: Match) -> Iterable[Span]:
        value = values.read_value(text, match.end(), literal=True)
        return [values.whole(text, value)] if value and values.keeps_promise(value, expected) else ()

    return check


def _prefixed(text: bytes, match: Match) -> Iterable[Span]:
    if match.start(1) - match.start() <= _LONGEST_CHANCE_PREFIX and runs.is_amid_base64(text, match.start()):
        return ()
    body = match[1]
    fake = shapes.is_filler(body[:512]) or shapes.wordiness(body) > 0.7 or not body.strip(b"0-_")
    return () if fake else [match.span()]


def _name(match: Match) -> bytes:
    return next(group for group in match.groups() if group)  # type: ignore[no-any-return]


def _named(text: bytes, match: Match, *, literal: bool = True) -> Iterable[Span]:
    """The first group is a name, and its value comes after the match."""
    name = _name(match)
    if not (expected := promise(name)):
        return ()
    if _IN_EXPANSION.search(text, max(0, match.start() - 2), match.end() + 1):
        return ()
    if default := _DEFAULT.match(text, match.end(), match.end() + values.GLANCE):
        value = values.read_value(text, default.start(1), literal=True)
    else:
        value = values.read_value(text, match.end(), literal=literal)
    if not value or (
        match[0].endswith(b">")
        and b"=>" not in match[0]
        and b"</" not in text[value.end : value.end + values.GLANCE]
    ):
        return ()  # Or it is no tag, but a placeholder: `<password>@<host>`.
    if name in (b"PASS", b"Pass", b"pass") and not value.literal:
        accepted = values.stands_out(value.text, expected=True) and not value.text.lower().startswith(b"test")
    else:
        accepted = values.keeps_promise(value, expected) or bool(
            _KEY_VARIABLE.search(name) and shapes.UUID.fullmatch(value.text) and shapes.is_random(value.text)
        )
    if _ADDRESS.fullmatch(value.text) and name.lower().endswith(b"token"):
        return ()
    if not accepted and not (value.literal and _is_keyboard_noise(value.text, name)):
        return ()
    change = _CHANGED_TO.match(text, value.end)
    new = change and values.read_value(text, change.end(), literal=literal)
    return [
        values.whole(text, one)
        for one in (value, new)
        if one and (one is value or values.keeps_promise(one, expected))
    ]


def _is_keyboard_noise(value: bytes, name: bytes) -> bool:
    """Generated salts and keys may hold any printable character, spaces and brackets too."""
    return len(value) >= 32 and value.count(b" ") <= 4 and name.isupper() and shapes.is_noise(value)


def _assigned(text: bytes, match: Match) -> Iterable[Span]:
    name, end = match[1], match.end()
    if not (expected := promise(name)):
        return ()
    if expected is Promise.MAYBE and _CACHE.search(text, max(0, match.start() - 24), match.start()):
        return ()
    if text.find(b"arn:", max(0, match.start() - 70), match.start()) >= 0 and text[match.start() - 1] == ord(
        ":"
    ):
        return ()
    if listed := blocks.items_below(text, end, expected):
        return listed
    # `NAME=word` is a literal in a shell, a URL or a properties file. `name=word` may be a keyword argument.
    tight = match.end(1) == end - 1 and text[end - 1] == ord("=")
    literal = tight and (name.isupper() or name[0] == ord("-") or text[match.start() - 1] in b"?&;")
    found = _named(text, match, literal=literal)
    return found or (_lone_words(text, end) if expected is Promise.PASSWORD and len(name) > 4 else ())


def _lone_words(text: bytes, at: int) -> Iterable[Span]:
    """`password: sunshine` at the end of a line, if that is no word that code would use."""
    if (phrase := _SPACED.match(text, at, at + values.GLANCE)) and prose.is_passphrase(phrase[0]):
        return [phrase.span()]
    value = values.read_value(text, at)
    if value and _LINE_END.match(text, value.end) and prose.is_uncommon_word(value.text):
        return [(value.start, value.end)]
    return ()


def _named_loosely(text: bytes, match: Match) -> Iterable[Span]:
    """Only a space parts the name from the value, so the value must speak for itself."""
    name = _name(match)
    expected = promise(name)
    value = values.read_value(text, match.end()) if expected else None
    if not value:
        return ()
    if expected is Promise.PASSWORD:
        accepted = (
            prose.is_given(value) and not value.text.isdigit()
            if len(name) > 4
            else values.stands_out(value.text)
        )
    else:
        cisco = match[0][-2:-1].isdigit() and name == b"secret" and prose.is_given(value)
        accepted = (
            cisco
            or values.is_long_token(value.text)
            or (expected is Promise.TOKEN and shapes.UUID.fullmatch(value.text) is not None)
        )
    return [values.whole(text, value)] if accepted else ()


def _paired(text: bytes, match: Match) -> Iterable[Span]:
    """A quoted value beside a name that may as well be one item of a list, or a thing to look up."""
    value = values.read_value(text, match.end())
    expected = promise(_name(match))
    if value and value.literal and expected and _is_keyboard_noise(value.text, _name(match)):
        return [(value.start, value.end)]
    if not value or not value.literal or not values.keeps_promise(value, expected):
        return ()
    telling = values.has_random_part(value.text) or values.stands_out(value.text, expected=True)
    telling = telling or (
        expected is Promise.PASSWORD
        and match[0].endswith(b"(")
        and _SETTER.search(match[0]) is not None
        and prose.is_given(value)
    )
    last = text[value.end + 1 : value.end + 2] == b")"
    telling = telling or (expected is Promise.PASSWORD and last and prose.is_uncommon_word(value.text))
    return [values.whole(text, value)] if telling else ()


def _is_not_prose(value: values.Value) -> bool:
    """Documentation has commands too: `pass --password to the tool`."""
    return value.text.lower() not in shapes.dictionary() and not re.fullmatch(
        rb"-.*|[A-Z_]+|[\d.]+:[\d:]+|\d{1,5}", value.text
    )


def _flag(text: bytes, match: Match) -> Iterable[Span]:
    listed = b"," in match[0]  # Then a bare word is a variable, and a sentence is the flag's help.
    spans = _flag_value(text, match, promise(_name(match)))
    return [
        (start, end)
        for start, end in spans
        if not listed or (start > match.end() and b" " not in text[start:end])
    ]


def _flag_value(text: bytes, match: Match, expected: Promise = Promise.PASSWORD) -> Iterable[Span]:
    value = values.read_value(text, match.end(), literal=True) if expected else None
    return (
        [values.whole(text, value)]
        if value and _is_not_prose(value) and values.keeps_promise(value, expected)
        else ()
    )


def _unknown_flag(text: bytes, match: Match) -> Iterable[Span]:
    """`-p` after a user's name is as often a port or a project."""
    value = values.read_value(text, match.end())
    return [(value.start, value.end)] if value and values.stands_out(value.text) else ()


def _quoted_password(text: bytes, match: Match) -> Iterable[Span]:
    """Unquoted, it must stand out: `identified by` is also English."""
    value = values.read_value(text, match.end())
    if not value or (value.text in shapes.dictionary() and match[0].startswith(b"identified")):
        return ()
    if values.is_password(value.text) and (value.literal or values.stands_out(value.text)):
        return [(value.start, value.end)]
    return ()


def _is_user_password(value: bytes) -> bool:
    """What follows `user:` may also be a group, a port or a tag."""
    plain = value.lower() in shapes.dictionary() or re.fullmatch(
        rb"[\d.]{1,6}|[/:].*|www-data|[HMSYmd%:TZ-]+", value
    )
    return not plain and values.is_password(value[: values.GLANCE])


def _is_issued(value: bytes) -> bool:
    """A token with a prefix such as `acme_live_` that no rule knows."""
    public = not vocabulary("public_qualifier").isdisjoint(shapes.words_of(value[:24])[:1])
    return (
        not public
        and not shapes.is_public_id(value)
        and shapes.is_random(value[-20:])
        and not shapes.is_filler(value[:512])
    )


def _arguments(text: bytes, match: Match) -> Iterator[Span]:
    """The literals given to a function that takes credentials."""
    at, signs_in = match.end(), _SIGNS_IN.match(match[0])
    for position in range(8):
        if not (argument := _ARGUMENT.match(text, at)):
            return
        if value := argument[2]:
            literal = values.Value(*argument.span(2), value, True)
            keyed = shapes.UUID.fullmatch(value) and _TAKES_KEY.match(match[0])
            if (
                keyed
                or ((position, match[0][:3]) in _SIGNING_SECRET and values.is_token(value))
                or values.is_long_token(value)
                or values.stands_out(value)
                or (
                    ((position and signs_in) or match[0].startswith(b"bcrypt"))
                    and prose.is_given(literal._replace(literal=False))
                )
            ):
                yield argument.span(2)
        if argument[3] != b",":
            return
        at = argument.end()


def _setting(_text: bytes, match: Match) -> Iterable[Span]:
    """A variable whose name says nothing, and whose value is random but is no commit or digest."""
    words, value = set(shapes.words_of(match[1])), match[2]
    if any(
        words & vocabulary(name)
        for name in ("harmless_label", "hash_label", "about_suffix", "public_qualifier")
    ):
        return ()
    digest = len(value) in (40, 64) and shapes.HEX.fullmatch(value)
    return [match.span(2)] if not digest and values.is_long_token(value) else ()


def _alone_on_line(_text: bytes, match: Match) -> Iterable[Span]:
    """A directive such as `bindpw x`. No sentence holds such a name, so even a plain value counts."""
    name, value = match[1], match[2]
    expected = promise(name)
    if name.lower().endswith(b"auth"):
        return [match.span(2)] if values.stands_out(value) else ()
    directive = b"|" in match[0] or name.lower() not in shapes.dictionary()
    plain = values.is_technical(value) or (shapes.wordiness(value) == 1 and not prose.is_uncommon_word(value))
    if expected is not Promise.PASSWORD or not directive or (plain and not value.isdigit()):
        return ()
    return [match.span(2)] if values.is_password(value) else ()


def _stored(text: bytes, match: Match) -> Iterator[Span]:
    """What a command puts in a store of secrets, whatever name it gives it."""
    for place in _STORED.finditer(text, *match.span()):
        value = values.read_value(text, place.end(), literal=True)
        if value and (values.is_token(value.text) or values.stands_out(value.text, expected=True)):
            yield values.whole(text, value)


def _cookies(text: bytes, match: Match) -> Iterator[Span]:
    for cookie in _COOKIE.finditer(text, *match.span(1)):
        name, value = cookie[1].lower(), cookie[2][: values.GLANCE]
        if name.lstrip(b"_").split(b"_")[0] in vocabulary("harmless_cookie"):
            continue
        if values.is_token(value) and (len(value) >= 16 or re.search(rb"sess|sid|auth|token", name)):
            yield cookie.span(2)


def _is_url_password(value: bytes) -> bool:
    return (
        len(value) <= 4096
        and not re.match(rb"\d+(?:/|$)", value[:6] if b"/" in value else b"")
        and values.is_password(unquote_to_bytes(value).replace(b" ", b"_"))
    )


def _is_basic(value: bytes) -> bool:
    _, colon, password = (decode_base64(value) or b"").partition(b":")
    return bool(colon) and (not password or not shapes.is_placeholder(password))


CHECKS: dict[str, Check] = {
    "prefixed": _prefixed,
    "any": _group(bool),
    "real": _group(lambda value: not shapes.is_placeholder(value[: values.GLANCE])),
    "random": _group(lambda value: shapes.is_random(value) and not shapes.is_filler(value[:512])),
    "password": _group(lambda value: values.is_password(value[: values.GLANCE])),
    "token": _group(lambda value: values.is_token(value[: values.GLANCE])),
    "long-token": _group(lambda value: values.is_long_token(value[: values.GLANCE])),
    "issued": _group(_is_issued),
    "uncommon": _group(
        lambda value: value.lower() not in shapes.dictionary() and values.is_password(value[: values.GLANCE])
    ),
    "user-password": _group(_is_user_password),
    "url-password": _group(_is_url_password),
    "basic": _group(_is_basic),
    "password-follows": _following(Promise.PASSWORD),
    "token-follows": _following(Promise.TOKEN),
    "named": _named,
    "paired": _paired,
    "flag": _flag,
    "telling": _group(
        lambda value: values.is_long_token(value[: values.GLANCE]) or values.stands_out(value, expected=True)
    ),
    "strong": _group(prose.is_strong),
    "guessable": nearby.guessable,
    "alone-on-line": _alone_on_line,
    "setting": _setting,
    "stored": _stored,
    "key": _group(lambda value: shapes.UUID.fullmatch(value) or values.is_long_token(value[: values.GLANCE])),
    "kubernetes": blocks.kubernetes,
    "labelled": runs.labelled,
    "section": blocks.section,
    "value-above": blocks.value_above,
    "account-prose": prose.near_account_word,
    "unknown-flag": _unknown_flag,
    "flag-password": _flag_value,
    "quoted-password": _quoted_password,
    "named-loosely": _named_loosely,
    "assigned": _assigned,
    "arguments": _arguments,
    "cookies": _cookies,
    "private-key": keys.private_key,
    "key-body": keys.key_body,
    "table": blocks.table,
    "copy": blocks.copy,
    "insert": blocks.insert,
    "codes": blocks.codes,
    "seed-phrase": blocks.seed_phrase,
    "password-prose": prose.near_password_word,
    "token-prose": prose.after_token_word,
    "email": pii.email,
    "phone": pii.phone,
    "labelled-phone": pii.labelled_phone,
    "ip": pii.ip_address,
    "card": pii.card,
    "iban": pii.iban,
    "national-id": pii.national_id,
    "labelled-id": _group(pii.is_id_number),
}
