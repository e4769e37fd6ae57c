"""Secrets in sentences, and random text that stands alone."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from agentsyncd.privacy.detect import shapes, values
from agentsyncd.privacy.detect.rules import Detector, Finding, Match, Span, vocabulary

_NEAR_KEYWORD = Detector("secret-in-text")
ALONE = Detector("random-token")

_WORD = re.compile(rb"""["'`]([^\s"'`]{4,})["'`](?!\w)|"([^"\n]{8,80})"|[!-~]+""")
# A sentence that ends in a colon goes on in the next line, or in the code block after it.
_SENTENCE = re.compile(rb"[^\n\xff]{0,160}(?:(?<=:)[\s*]{1,8}(?:```\w*\s{1,8})?[^\n\xff]{0,140})?")
_LINE_BEFORE = re.compile(rb"[^\n\xff]*\Z")
_CODE_LINE = re.compile(rb"[{};]\s*$|=>|\)\s*[{:]|\w\([\w\"']|</\w| = ")
_GIVES_BEFORE = re.compile(
    rb"(?i)[\"'`*]* +(?:as|is|was|for) +(?:(?:the|my|our|your|its|an?) +)?(?:[\w-]+ +){0,2}$"
)
_LABEL = re.compile(rb"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|h1(?=:)")
_TOKEN_AFTER = re.compile(
    rb"(?i)[\"'`*)]* +(?:as|is|was|for|<-+|\(|-+) *(?:(?:the|my|our|your|an?) +)?(?:[\w-]+ +){0,3}"
    rb"(?:key|token|secret|password|credential)"
)


def words_in(text: bytes, start: int, end: int) -> Iterator[values.Value]:
    """The words of a sentence, less the quotes and punctuation around each."""
    for match in _WORD.finditer(text, start, end):
        if match.lastindex:
            yield values.Value(*match.span(match.lastindex), match[match.lastindex], True)
            continue
        word = match[0].lstrip(b"\"'`")
        if word[:2] == b"**" or (word[:1] == b"(" and b")" not in word.rstrip(b".,;:)")):
            word = word.lstrip(b"(*`\"'")
            first = match.end() - len(word)
            word = word.rstrip(b"*.,")
        else:
            first = match.end() - len(word)
        word = values.trim(word)
        yield values.Value(first, first + len(word), word, False)


def is_uncommon_word(word: bytes) -> bool:
    """A word such as `swordfish`, which programmers would not use for anything else."""
    if not re.fullmatch(rb"[A-Za-z][a-z]{5,}", word):
        return False
    lower = word.lower()
    stems = (lower, lower[:-1], lower[:-2], lower[2:])
    known = any(stem in shapes.dictionary() for stem in stems) or lower.endswith(
        (b"ed", b"ing", b"able", b"ly")
    )
    return not known and values.is_password(word)


def is_passphrase(phrase: bytes) -> bool:
    """A few plain words that make no sentence, such as `purple walrus dances slowly`."""
    words = phrase.split()
    if not re.fullmatch(rb"[a-z]{3,}(?: [a-z]{3,}){2,11}", phrase) or not vocabulary("grammar").isdisjoint(
        words
    ):
        return False
    return any(word not in shapes.dictionary() for word in words) and values.is_password(phrase)


def is_given(word: values.Value) -> bool:
    """Whether a word that stands where a sentence gives its password is one."""
    text = word.text
    if text.isdigit():
        return 4 <= len(text) <= 20 and not re.fullmatch(rb"20\d\d|\d000+", text)
    if values.stands_out(text, expected=True):
        return True
    if word.literal:
        plain = text.lower() in shapes.dictionary() or re.search(rb"_|^-|[a-z][A-Z]|[=(]", text)
        return not plain and values.is_password(text)
    if text.count(b"-") >= 2:
        return vocabulary("grammar").isdisjoint(text.split(b"-")) and values.is_password(text, literal=False)
    return text.isalpha() and shapes.is_random(text, 10)


def near_password_word(text: bytes, match: Match) -> Iterator[Span]:
    """What a sentence that mentions a password gives as one, before or after the mention."""
    start, end = match.span(1 if match[1] else 2)
    sentence = _SENTENCE.match(text, end)
    before = _LINE_BEFORE.search(text, max(0, start - 100), start)
    assert sentence and before
    in_code = _CODE_LINE.search(text, before.start(), sentence.end())
    previous = b":" if sentence[0][:1] in b":=" else b""
    # The last word may be cut short by the sentence's limit.
    for index, word in enumerate(words_in(text, end, min(len(text), sentence.end() + 130))):
        if word.start >= sentence.end() or index > 20:
            break
        linked = (
            previous in vocabulary("gives")
            or text[word.start - 2 : word.start] == b": "
            or not text[word.start - 1 : word.start].isascii()
        )
        if _is_meant(
            word,
            linked=linked and not in_code,
            first=index == 0,
            stated=previous in (b"is", b"was") and index < 2,
            text=text,
        ):
            yield word.start, word.end
        previous = word.text.lower() or previous
    for word in words_in(text, before.start(), start):
        if word.start > before.start() or start - word.start < 100:
            linked = _GIVES_BEFORE.match(text, word.end, start) is not None
            if (linked and not word.text.isdigit() and is_given(word)) or (
                not in_code and values.stands_out(word.text)
            ):
                yield word.start, word.end


def _is_meant(word: values.Value, *, linked: bool, first: bool, stated: bool, text: bytes) -> bool:
    if linked and is_given(word):
        return True
    if stated and text[word.end : word.end + 1] in b".,\n" and is_uncommon_word(word.text):
        return True
    return values.stands_out(word.text, expected=first)


def after_token_word(text: bytes, match: Match) -> Iterable[Span]:
    """`the API key for staging is …`"""
    value = values.read_value(text, match.end())
    if not value:
        return ()
    weak = match[1].lower() == b"key"
    accepted = values.is_long_token(value.text) if weak else values.is_token(value.text, literal=False)
    if accepted and (len(value.text) >= 16 or not shapes.HEX.fullmatch(value.text)):
        return [values.whole(text, value)]
    return ()


def _nearest_label(before: bytes) -> bool | None:
    """Whether the last telling word says "secret" (True) or "hash, id, public" (False)."""
    words = [word.lower() for word in _LABEL.findall(before)]
    for index in range(len(words) - 1, max(-1, len(words) - 11), -1):
        if words[index] in vocabulary("harmless_label"):
            return False
        if words[index] in vocabulary("credential_word"):
            return vocabulary("public_qualifier").isdisjoint(words[max(0, index - 2) : index])
    return None


def _is_in_blob(text: bytes, start: int, end: int) -> bool:
    """Whether the run is one line of a certificate or some other block of base64."""
    above = text[max(0, start - 90) : start]
    below = text[end : end + 90]
    return bool(
        re.search(rb"(?:[A-Za-z0-9+/]{56}|-----)(?:\r?\n|\\n)[^\n]{0,14}$", above)
        or (end - start >= 60 and re.match(rb"(?:\r?\n|\\n)[\s\d+]{0,12}(?:[A-Za-z0-9+/=]{20}|-----)", below))
    )


def judge_run(text: bytes, start: int, end: int) -> Finding | None:
    """A run of token characters is a secret if the words near it say so, or if it could be little else."""
    run = text[start:end]
    if not 16 <= len(run) <= 512 or text[start - 1 : start] in (b".", b"\\", b"%", b"@", b"#"):
        return None
    line = _LINE_BEFORE.search(text, max(0, start - 90), start)
    assert line
    label = _nearest_label(line[0])
    if label is None and not line[0].strip(b" \t`\"'>-*"):
        above = text[max(0, line.start() - 100) : line.start()].rstrip(b"\n `")
        label = _nearest_label(above.rpartition(b"\n")[2]) if above.endswith(b":") else None
    if label is None and _TOKEN_AFTER.match(text, end, end + 80):
        label = True
    if label is False or (label is None and (len(run) < 24 or not shapes.is_mixed(run))):
        return None
    if re.match(rb"\.[A-Za-z]{1,5}\b", text[end : end + 7]) or not values.is_long_token(run[: values.GLANCE]):
        return None
    if b"/" in run and (
        run[0] == ord("/") or any(shapes.wordiness(part) > 0.8 for part in run.split(b"/") if len(part) > 3)
    ):
        return None
    if label:
        return Finding(start, end, _NEAR_KEYWORD, run)
    return (
        Finding(start, end, ALONE, run)
        if _could_be_little_else(run) and not _is_in_blob(text, start, end)
        else None
    )


def _could_be_little_else(run: bytes) -> bool:
    prefixed = re.fullmatch(rb"(?:[A-Za-z][a-z0-9]{1,11}[_-]){1,3}([\w-]{20,})", run)
    body = prefixed[1] if prefixed else run
    if len(body) < (20 if prefixed else 32) or len(body) > 200 or not shapes.is_mixed(body):
        return False
    # IPFS and Bitcoin addresses, public SSH keys, DER and images.
    public = re.match(rb"Qm\w{44}$|[13][^0OIl_+/-]{32,33}$|0x|AAAA|MI[IG]|MF[kw]|iVBOR|R0lGO", run)
    return not public and shapes.wordiness(body) < 0.4 and not re.search(rb"[0-9a-f]{16}|\d{8}", body)
