"""Secrets that no single string gives away: a key names them, or an earlier event asks for them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from agentsyncd.privacy.detect import people, prose, questions, shapes, values
from agentsyncd.privacy.detect.batch import TextBatch, is_scanned
from agentsyncd.privacy.detect.decoding import SEPARATOR
from agentsyncd.privacy.detect.rules import Detector, Finding, Span, compile_bytes, expand
from agentsyncd.privacy.detect.scanner import RuleScanner
from agentsyncd.privacy.detect.variable_names import ExpectedSecret, expected_secret
from agentsyncd.transcript import Event, Message, ToolCall, ToolResult

_ANSWER = Detector("password-in-answer", weak=True)
_TYPED = Detector("typed-password")
_PRINTED = Detector("printed-secret")
_NAMED = Detector("assigned-secret")

_PASSWORD = re.compile(
    expand(
        r"pass(?:wor[dt]|phrase|code|wd)|\bpw\b|\bpin\b|credential|one-time code|2fa|otp\b"
        r"|kennwort|mot de passe|contrase|senha|wachtwoord|hasło|lösenord|<<other_script_password_word>>"
    ).encode()
)
_CREDENTIAL = _PASSWORD.pattern + rb"|secret|\btoken\b|\bkey\b"
# RE2 is the quicker for what is sought in every turn.
_MENTION = compile_bytes(_CREDENTIAL.decode())
_REFUSED = compile_bytes(
    r"(?i)authenticat\w+ fail|access denied|unauthorized|login fail"
    r"|(?:invalid|wrong|incorrect|bad) (?:pass|cred|api|token)"
)
_ABOUT_HASH = re.compile(rb"commit|hash|sha\b|checksum|revert|checkout|cherry|rebase")
_REQUEST = re.compile(
    rb"\?|\xef\xbc\x9f|:\s*$|\b(?:please|provide|enter|paste|need|send|give|share|tell|let me know)\b"
)
_SENTENCE_END = re.compile(rb"(?<=[.!?])\s+")
_ASKS_FOR_IT = re.compile(
    rb"\b(?:provide|enter|paste|send|give|share|tell|type|have|know|what(?:'s| is| was| should))"
    rb"(?: me| us| i use)?(?: (?:it|one|them|that|yours|the (?:right|correct|new|current) \w+)\b|\?)"
)
_PROMPT = re.compile(rb"(?:%s|verification code)[^\n]{0,100}[:?>][\s\"'}\\nr]{0,12}\Z" % _CREDENTIAL)
_PROMPT_END = re.compile(rb"[:?>][\s\"'}\\nr]*\Z")
_PRINTS_SECRET = compile_bytes(
    r"(?i)passw|secret|token|[a-z][_.-]?key\b|credential|_pass\b"
    r"|openssl rand|pwgen|\bpass show|\bop read|genkey|urandom"
)
_PRINTS_VARIABLE = re.compile(rb"(?:echo \"?\$\{?|printenv )\w*(?:TOKEN|KEY|SECRET|PASS|PASSWORD)\b")
_PRINTS_PASSWORD = re.compile(rb"(?im)(?:password|passwd|_pass)(?:\.txt)?$")
_READS_STORE = re.compile(rb"auth token|access-token|\bpass show|\bop read|-password|get-secret|/secrets/")
_PRINTS_OTHER = re.compile(
    rb"sha\d*sum|md5|shasum|git (?:rev|log|hash)|pub"
    rb"|\bls\b|\bfind\b|\bwc\b|\bgrep -\w*[lc]|docker (?:run|create)"
)
_PRINTS_IDENTITY = re.compile(
    rb"(?m)^(?:(hostname(?: -[sf])?|uname -n|scutil --get \w+)"
    rb"|(whoami|id -un|logname|echo \"?\$\{?USER\}?\"?)"
    rb"|git config (?:--\w+ )*user\.name)$"
)
_LONE_WORD = re.compile(rb"(?m)^(?: *1(?:\t|\xe2\x86\x92))?([!-~]{6,4096})(?=\r?$)")
_STORE_ROW = re.compile(rb"(?m)^(?:\S+ {2,})?(\S{6,})\r?$")
_ONE_LINE = re.compile(rb"([^\n\r]{3,200})([\r\n]*)")
_TYPED_IN_SCRIPT = re.compile(
    rb"""["']([^\s"'][^\n"']{3,200}?)(?:\\+[nr]["']|["'] (?:Enter|C-m))"""
    rb"""|send-keys (?:-t \S+ )?([^\s"']{4,200}) Enter"""
)
_FIELD_VALUE_KEYS = frozenset(("value", "text", "Value"))
_HIDING_FLAGS = ("masked", "secret", "sensitive", "secured", "isSecret")
_SHELL_FLAGS = ("-c", "-lc")
"""The script after it is one string, and is scanned as that."""
_NESTED = (dict, list, tuple)
_SHORT = 600
_LONGEST_PRINTED = 4096
_MOST_OPEN_CALLS = 256


def _finding(batch: TextBatch, start: int, end: int, detector: Detector) -> Finding:
    return Finding(start, end, detector, batch.text[start:end])


class ConversationDetector:
    """Finds the secrets that a neighbouring event gives away. It must see one session's batches in order."""

    def __init__(self, scanner: RuleScanner) -> None:
        self._scanner = scanner
        self._question = b""
        self._last_output = b""
        self._calls: dict[str, bytes] = {}
        self._asked: tuple[str, list[questions.Question]] | None = None
        """The last call that put questions to the user, and those."""

    def find(self, batch: TextBatch) -> list[Finding]:
        """Return the findings in the next batch."""
        found: list[Finding] = []
        for event, (first, stop) in zip(batch.events, pairwise(batch.firsts), strict=True):
            if type(event) is ToolResult:
                if not event.is_error and (call := self._calls.get(event.call_id)):
                    found += _in_result(batch, first, call)
                if self._asked and self._asked[0] == event.call_id:
                    found += _in_form(batch, first, self._asked[1])
            elif type(event) is ToolCall:
                found += self._call(batch, first, stop)
                if not _is_plain(event.input):
                    found += self._in_structure(batch, first, event.input)
            elif type(event) is Message and event.role == "user":
                found += self._answer(batch, first)
            self._remember(batch, event, first, stop)
        return found

    def skip(self, batch: TextBatch) -> None:
        """Pass over the next batch, whose findings are known."""
        for event, (first, stop) in zip(batch.events, pairwise(batch.firsts), strict=True):
            self._remember(batch, event, first, stop)

    def _remember(self, batch: TextBatch, event: Event, first: int, stop: int) -> None:
        if type(event) is ToolResult:
            self._calls.pop(event.call_id, None)
            self._last_output = batch.strings[first][-160:].strip() or self._last_output
        elif type(event) is ToolCall:
            if len(self._calls) >= _MOST_OPEN_CALLS:
                del self._calls[next(iter(self._calls))]
            start = batch.starts[first]
            self._calls[event.call_id] = batch.text[start : min(batch.starts[stop], start + _SHORT)]
            if asked := questions.in_call(event.input):
                self._asked = event.call_id, asked
                self._question = b" ".join(each.text for each in asked)[-_SHORT:]
        elif type(event) is Message and event.role == "assistant":
            self._question = batch.strings[first][-_SHORT:]
        elif type(event) is Message and event.role == "user":
            self._last_output = b""  # The question stands until the agent speaks again.

    def _is_prompted(self) -> bool:
        """Return whether the last output ends by asking for a credential."""
        tail = self._last_output
        return bool(_PROMPT_END.search(tail[-14:]) and _PROMPT.search(tail.lower()))

    def _answer(self, batch: TextBatch, index: int) -> Iterator[Finding]:
        question, prompted = self._question.lower(), self._is_prompted()
        refused = self._last_output and _REFUSED.search(self._last_output)
        mentioned = _MENTION.search(question)
        if not (prompted or mentioned or refused):
            return
        start, end = batch.span_of(index)
        if not (prompted or (mentioned and _asks_for_credential(question))):
            yield from _volunteered(batch, start, end)
            return
        yield from _in_answer(batch, start, end, question, prompted=prompted)

    def _call(self, batch: TextBatch, first: int, stop: int) -> Sequence[Finding]:
        start, end = batch.starts[first], batch.starts[stop]
        if end - start > _SHORT:
            return ()
        prompted, text = self._is_prompted(), batch.text[start:end]
        if not (prompted or b"\n\n\xff" in text or b"\r\n\xff" in text):
            return ()
        spans = [span for index in range(first, stop) if (span := _typed(batch, index, prompted=prompted))]
        if prompted:
            scripted = (
                typed.span(typed.lastindex or 0)
                for typed in _TYPED_IN_SCRIPT.finditer(batch.text, start, end)
            )
            spans += [span for span in scripted if _is_typed(batch.text[slice(*span)])]
        return [_finding(batch, *span, _TYPED._replace(weak=not prompted)) for span in spans]

    def _in_structure(self, batch: TextBatch, first: int, tool_input: Any) -> list[Finding]:
        """Judge the values of an input by their keys, and read its lists of arguments as commands."""
        walker = _Walker(batch, first)
        walker.walk(tool_input, ExpectedSecret.NOTHING)
        for start, end in walker.commands:
            command = batch.text[start:end].replace(SEPARATOR, b" " * len(SEPARATOR))
            for finding in self._scanner.find_plainly(command):
                if b"\xff" not in batch.text[start + finding.start : start + finding.end]:
                    walker.found.append(
                        finding._replace(start=start + finding.start, end=start + finding.end)
                    )
        return walker.found


def _typed(batch: TextBatch, index: int, *, prompted: bool) -> Span | None:
    """A string that is one line of input to a running program."""
    line = _ONE_LINE.fullmatch(batch.text, *batch.span_of(index))
    if not line:
        return None
    telling = b" " not in line[1] and values.looks_like_password(line[1])
    entered = bool(line[2])
    typed = (telling or (entered and _is_typed(line[1]))) if prompted else telling and entered
    return line.span(1) if typed else None


def _in_result(batch: TextBatch, index: int, call: bytes) -> list[Finding]:
    """Find the names and secrets in a result that its call gives away."""
    output, found = batch.strings[index], []
    if b"git " in call or b"gh " in call:
        names = dict.fromkeys(people.names_in_output(call, output))
        found = [Finding(*batch.span_of(index), Detector(role, "identity"), name) for role, name in names]
    return found + _printed(batch, index, call) if len(output) <= _LONGEST_PRINTED else found


def _printed(batch: TextBatch, index: int, call: bytes) -> list[Finding]:
    output, (start, end) = batch.strings[index], batch.span_of(index)
    if b"kv get" in call or b"vault read" in call:
        rows = _STORE_ROW.finditer(batch.text, start, end)
        return [_finding(batch, *row.span(1), _PRINTED) for row in rows if _is_obvious_secret(row[1])]
    if output.count(b"\n") > (8 if len(output) <= _SHORT else 1):
        return []
    if len(call) < 200 and len(output) < 300 and (asked := _PRINTS_IDENTITY.search(call)):
        role = "host" if asked[1] else "user" if asked[2] else "person"
        last = output.rstrip().rpartition(b"\n")[2]
        if 0 < len(last) < 64 and (role == "person" or b" " not in last):
            return [Finding(start, end, Detector(role, "identity"), last)]
    if not _has_lone_word(output) or not _PRINTS_SECRET.search(call) or _PRINTS_OTHER.search(call):
        return []
    named = _PRINTS_VARIABLE.search(call) or _PRINTS_PASSWORD.search(call) or _READS_STORE.search(call)
    return [
        _finding(batch, *word.span(1), _PRINTED._replace(weak=not named))
        for word in _LONE_WORD.finditer(batch.text, start, end)
        if _is_printed(word[1], call, alone=b"\n" not in output.strip())
    ]


def _in_form(batch: TextBatch, index: int, asked: list[questions.Question]) -> Iterator[Finding]:
    """Judge what was typed in answer to the questions of a tool such as `AskUserQuestion`."""
    for question, start, end in questions.answers(batch.text, *batch.span_of(index), asked):
        if question.is_secret:
            yield _finding(batch, start, end, _TYPED)
        elif _MENTION.search(text := question.text.lower()):
            yield from _in_answer(batch, start, end, text, prompted=False)


def _in_answer(
    batch: TextBatch, start: int, end: int, question: bytes, *, prompted: bool
) -> Iterator[Finding]:
    """Find the credential in a reply to a question that asks for one."""
    words = list(prose.words_in(batch.text, start, min(end, start + _SHORT)))
    password = prompted or _PASSWORD.search(question) is not None
    about_hash = _ABOUT_HASH.search(question) or _ABOUT_HASH.search(batch.text, start, min(end, start + 100))
    for word in words:
        among = min(len(words), 12) if batch.text.endswith(b": ", start, word.start) else len(words)
        if _is_answer(word, password=password, among=among) and not (
            about_hash and shapes.HEX.fullmatch(word.text)
        ):
            yield _finding(batch, *values.whole(batch.text, word), _ANSWER)
    phrase = batch.text[start:end].strip() if 3 <= len(words) <= 8 else b""
    if password and prose.is_passphrase(phrase):
        yield _finding(batch, start, end, _ANSWER)


def _asks_for_credential(question: bytes) -> bool:
    """Return whether a sentence asks for a credential. "The token is fixed. Anything else?" does not."""
    sentences = _SENTENCE_END.split(question)
    return bool(_ASKS_FOR_IT.search(question)) or any(
        _MENTION.search(sentence) and _REQUEST.search(sentence) for sentence in sentences
    )


def _has_lone_word(output: bytes) -> bool:
    return any(len(line) >= 6 and b" " not in line.lstrip() for line in output.split(b"\n"))


def _is_printed(word: bytes, call: bytes, *, alone: bool) -> bool:
    """Whether a line of output is the credential that the call mentions."""
    if values.is_long_token(word[: values.MAX_VALUE_BYTES]) or values.looks_like_password(word):
        return True
    if _PRINTS_VARIABLE.search(call) and values.is_token(word):
        return True
    if not alone:
        return False
    if shapes.UUID.fullmatch(word):
        return not re.search(rb"(?i)(?:\b|_)(?:uu)?id|create|curl", call)
    return _PRINTS_PASSWORD.search(call) is not None and prose.is_uncommon_word(word)


def _is_answer(word: values.Value, *, password: bool, among: int) -> bool:
    if values.is_long_token(word.text[: values.MAX_VALUE_BYTES]) or values.looks_like_password(word.text):
        return among <= 12 or not shapes.HEX.fullmatch(word.text)
    if among > 12:
        return False
    if not password:
        return shapes.UUID.fullmatch(word.text) is not None
    return prose.is_stated_password(word) or (among == 1 and prose.is_uncommon_word(word.text))


def _volunteered(batch: TextBatch, start: int, end: int) -> Iterator[Finding]:
    """Nothing was asked for, so only a short reply counts, and only a word that speaks for itself."""
    if end - start <= _SHORT and batch.text.count(b" ", start, end) < 12:
        for word in prose.words_in(batch.text, start, end):
            if _is_obvious_secret(word.text):
                yield _finding(batch, word.start, word.end, _ANSWER)


def _is_obvious_secret(word: bytes) -> bool:
    return values.looks_like_password(word) or (
        len(word) != 40 and values.is_long_token(word[: values.MAX_VALUE_BYTES])
    )


def _is_typed(line: bytes) -> bool:
    return line.lower() not in shapes.dictionary() and values.is_password(line)


def _is_plain(value: Any) -> bool:
    """Whether an input is a flat object whose keys say nothing about their values."""
    if not isinstance(value, dict):
        return not isinstance(value, list | tuple)
    for key, item in value.items():
        if key in _FIELD_VALUE_KEYS or isinstance(item, _NESTED) or _expected_by_key(key):
            return False
    return True


@lru_cache(maxsize=4096)
def _expected_by_key(key: object) -> ExpectedSecret:
    return expected_secret(str(key).encode(errors="replace"))


class _Walker:
    """Goes through a tool's input in the order in which the batch collected its strings."""

    def __init__(self, batch: TextBatch, index: int) -> None:
        self._batch, self._index = batch, index
        self.found: list[Finding] = []
        self.commands: list[Span] = []

    def walk(self, value: Any, expected: ExpectedSecret) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._index += 1
                named = (
                    max(expected, _described(value)) if key in _FIELD_VALUE_KEYS else _expected_by_key(key)
                )
                if named or type(item) is not str:
                    self.walk(item, named)
                else:
                    self._index += 1
        elif isinstance(value, list | tuple):
            self._walk_list(value, expected)
        elif is_scanned(value):
            self._judge(expected)
            self._index += 1

    def _walk_list(self, items: list[Any] | tuple[Any, ...], expected: ExpectedSecret) -> None:
        first = self._index
        if len(items) == 2 and isinstance(items[0], str) and isinstance(items[1], str) and not expected:
            self._index += 1  # ["X-Api-Key", …]
            self.walk(items[1], min(_expected_by_key(items[0]), ExpectedSecret.TOKEN))
        else:
            for item in items:
                self.walk(item, expected)
        if len(items) > 1 and all(isinstance(item, str) for item in items) and items[1] not in _SHELL_FLAGS:
            self.commands.append((self._batch.starts[first], self._batch.starts[self._index]))

    def _judge(self, expected: ExpectedSecret) -> None:
        if not expected:
            return
        start, end = self._batch.span_of(self._index)
        start = values.skip_scheme(self._batch.text, start)
        text = self._batch.text[start : min(end, start + values.MAX_VALUE_BYTES)].rstrip(b"\n")
        if b"\n" not in text and values.looks_like(values.Value(start, end, text, True), expected):
            detector = _NAMED._replace(weak=expected is ExpectedSecret.MAYBE)
            self.found.append(
                _finding(
                    self._batch,
                    start,
                    end if end - start > values.MAX_VALUE_BYTES else start + len(text),
                    detector,
                )
            )


def _described(field: dict[Any, Any]) -> ExpectedSecret:
    """For {"name": "DB_PASSWORD", "value": …}, or a form field's description beside the text to type."""
    if any(field.get(flag) is True for flag in _HIDING_FLAGS):
        return ExpectedSecret.TOKEN
    labels = [
        item
        for key, item in field.items()
        if type(item) is str and len(item) < 80 and key not in _FIELD_VALUE_KEYS
    ]
    expected = (
        ExpectedSecret.PASSWORD if "password" in label.lower() else _expected_by_key(label)
        for label in labels
    )
    return max(expected, default=ExpectedSecret.NOTHING)
