"""Secrets that no single string gives away: a key names them, or an earlier event asks for them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from agentsyncd.privacy.detect import prose, shapes, values
from agentsyncd.privacy.detect.finder import Finder
from agentsyncd.privacy.detect.names import Promise, promise
from agentsyncd.privacy.detect.rules import Detector, Finding, Span
from agentsyncd.privacy.detect.views import SEPARATOR
from agentsyncd.privacy.sheet import Sheet, is_scanned
from agentsyncd.transcript import Message, ToolCall, ToolResult

_ANSWER = Detector("password-in-answer")
_TYPED = Detector("typed-password")
_PRINTED = Detector("printed-secret")
_NAMED = Detector("assigned-secret")

_CREDENTIAL = (
    rb"pass(?:word|phrase|code|wd)|\bpw\b|\bpin\b|secret|\btoken\b|\bkey\b|credential|one-time code|2fa|otp\b"
)
_MENTION = re.compile(_CREDENTIAL)
_PASSWORD = re.compile(rb"pass(?:word|phrase|code|wd)|\bpin\b|credential|one-time code|2fa|otp\b")
_REQUEST = re.compile(rb"\?|:\s*$|\b(?:please|provide|enter|paste|need|send|give|share|tell|let me know)\b")
_PROMPT = re.compile(rb"(?:%s|verification code)[^\n]{0,100}[:?>][\s\"'}\\nr]{0,12}\Z" % _CREDENTIAL)
_PROMPT_END = re.compile(rb"[:?>][\s\"'}\\nr]*\Z")
_PRINTS_SECRET = re.compile(
    rb"passw|secret|token|[a-z][_-]?key\b|credential|_pass\b"
    rb"|openssl rand|pwgen|\bpass show|\bop read|genkey|urandom"
)
_PRINTS_VARIABLE = re.compile(rb"(?:echo \"?\$\{?|printenv )\w*(?:TOKEN|KEY|SECRET|PASS|PASSWORD)\b")
_PRINTS_OTHER = re.compile(
    rb"sha\d*sum|md5|shasum|git (?:rev|log|hash)|pub"
    rb"|\bls\b|\bfind\b|\bwc\b|\bgrep -\w*[lc]|docker (?:run|create)"
)
_PRINTS_IDENTITY = re.compile(
    rb"(?m)^(?:(hostname(?: -[sf])?|uname -n|scutil --get \w+)|(whoami)"
    rb"|git config (?:--\w+ )*user\.name)$"
)
_LONE_WORD = re.compile(rb"(?m)^[!-~]{6,4096}(?=\r?$)")
_ONE_LINE = re.compile(rb"([^\n\r]{3,200})([\r\n]*)")
_TYPED_IN_SCRIPT = re.compile(
    rb"""["']([^\s"']{4,200}?)(?:\\+[nr]["']|["'] (?:Enter|C-m))"""
    rb"""|send-keys (?:-t \S+ )?([^\s"']{4,200}) Enter"""
)
_FIELD_VALUE_KEYS = frozenset(("value", "text", "Value"))
_SHELL_FLAGS = ("-c", "-lc")
"""The script after it is one string, and is scanned as that."""
_NESTED = (dict, list, tuple)
_SHORT = 600
_MOST_OPEN_CALLS = 256


def _finding(sheet: Sheet, start: int, end: int, detector: Detector) -> Finding:
    return Finding(start, end, detector, sheet.text[start:end])


class Context:
    """Follows one session, sheet by sheet."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._question = b""
        self._prompted = False
        self._calls: dict[str, bytes] = {}

    def find(self, sheet: Sheet) -> list[Finding]:
        found: list[Finding] = []
        for number, event in enumerate(sheet.events):
            first, stop = sheet.firsts[number], sheet.firsts[number + 1]
            if type(event) is ToolResult:
                found += self._result(sheet, first, event)
            elif type(event) is ToolCall:
                found += self._call(sheet, first, stop, event)
                if not _is_plain(event.input):
                    found += self._in_structure(sheet, first, event.input)
            elif type(event) is Message and event.role == "assistant":
                self._question = sheet.strings[first][-_SHORT:]
            elif type(event) is Message and event.role == "user":
                found += self._answer(sheet, first)
        return found

    def _answer(self, sheet: Sheet, index: int) -> Iterator[Finding]:
        question, prompted = self._question.lower(), self._prompted
        self._question, self._prompted = b"", False
        if not (prompted or (_MENTION.search(question) and _REQUEST.search(question))):
            return
        start, end = sheet.span_of(index)
        words = list(prose.words_in(sheet.text, start, min(end, start + _SHORT)))
        password = prompted or _PASSWORD.search(question) is not None
        about_hash = re.search(rb"commit|hash|sha\b|checksum", question)
        for word in words:
            if _is_answer(word, password=password, among=len(words)) and not (
                about_hash and shapes.HEX.fullmatch(word.text)
            ):
                yield _finding(sheet, *values.whole(sheet.text, word), _ANSWER)
        phrase = sheet.text[start:end].strip() if 3 <= len(words) <= 8 else b""
        if password and prose.is_passphrase(phrase):
            yield _finding(sheet, start, end, _ANSWER)

    def _call(self, sheet: Sheet, first: int, stop: int, call: ToolCall) -> Sequence[Finding]:
        start, end = sheet.starts[first], sheet.starts[stop]
        if len(self._calls) >= _MOST_OPEN_CALLS:
            del self._calls[next(iter(self._calls))]
        text = self._calls[call.call_id] = sheet.text[start : min(end, start + _SHORT)]
        if end - start > _SHORT or not (self._prompted or b"\n\n\xff" in text or b"\r\n\xff" in text):
            return ()
        spans = [span for index in range(first, stop) if (span := self._typed(sheet, index))]
        if self._prompted:
            scripted = (
                typed.span(typed.lastindex or 0)
                for typed in _TYPED_IN_SCRIPT.finditer(sheet.text, start, end)
            )
            spans += [span for span in scripted if _is_typed(sheet.text[slice(*span)])]
        return [_finding(sheet, *span, _TYPED) for span in spans]

    def _typed(self, sheet: Sheet, index: int) -> Span | None:
        """A string that is one line of input to a running program."""
        line = _ONE_LINE.fullmatch(sheet.text, *sheet.span_of(index))
        if not line:
            return None
        telling = b" " not in line[1] and values.stands_out(line[1])
        entered = bool(line[2])
        typed = (telling or (entered and _is_typed(line[1]))) if self._prompted else telling and entered
        return line.span(1) if typed else None

    def _result(self, sheet: Sheet, index: int, result: ToolResult) -> Sequence[Finding]:
        output = sheet.strings[index]
        call = self._calls.pop(result.call_id, b"")
        if tail := output[-160:].strip():
            self._prompted = bool(_PROMPT_END.search(tail[-14:]) and _PROMPT.search(tail.lower()))
        if len(output) > _SHORT or result.is_error or output.count(b"\n") > 8:
            return ()
        start, end = sheet.span_of(index)
        if (b"name" in call or b"whoami" in call) and (asked := _PRINTS_IDENTITY.search(call)):
            role = "host" if asked[1] else "user" if asked[2] else "person"
            last = output.rstrip().rpartition(b"\n")[2]
            if 0 < len(last) < 64 and (role == "person" or b" " not in last):
                return [Finding(start, end, Detector(role, "identity"), last)]
        if (
            not _has_lone_word(output)
            or not _PRINTS_SECRET.search(call.lower())
            or _PRINTS_OTHER.search(call)
        ):
            return ()
        named = _PRINTS_VARIABLE.search(call)
        return [
            _finding(sheet, *word.span(), _PRINTED)
            for word in _LONE_WORD.finditer(sheet.text, start, end)
            if values.is_long_token(word[0])
            or values.stands_out(word[0])
            or (named and values.is_token(word[0]))
        ]

    def _in_structure(self, sheet: Sheet, first: int, tool_input: Any) -> list[Finding]:
        """Judge the values of an input by their keys, and read its lists of arguments as commands."""
        walker = _Walker(sheet, first)
        walker.walk(tool_input, Promise.NOTHING)
        for start, end in walker.commands:
            command = sheet.text[start:end].replace(SEPARATOR, b" " * len(SEPARATOR))
            for finding in self._finder.find_plainly(command):
                if b"\xff" not in sheet.text[start + finding.start : start + finding.end]:
                    walker.found.append(
                        finding._replace(start=start + finding.start, end=start + finding.end)
                    )
        return walker.found


def _has_lone_word(output: bytes) -> bool:
    return any(len(line) >= 6 and b" " not in line for line in output.split(b"\n"))


def _is_answer(word: values.Value, *, password: bool, among: int) -> bool:
    if values.is_long_token(word.text[: values.GLANCE]) or values.stands_out(word.text):
        return among <= 12 or not shapes.HEX.fullmatch(word.text)
    if among > 12:
        return False
    if not password:
        return shapes.UUID.fullmatch(word.text) is not None
    return prose.is_given(word) or (among == 1 and prose.is_uncommon_word(word.text))


def _is_typed(line: bytes) -> bool:
    return line.lower() not in shapes.dictionary() and values.is_password(line)


def _is_plain(value: Any) -> bool:
    """Whether an input is a flat object whose keys say nothing about their values."""
    if not isinstance(value, dict):
        return not isinstance(value, list | tuple)
    for key, item in value.items():
        if key in _FIELD_VALUE_KEYS or isinstance(item, _NESTED) or _key_promise(key):
            return False
    return True


@lru_cache(maxsize=4096)
def _key_promise(key: object) -> Promise:
    return promise(str(key).encode(errors="replace"))


class _Walker:
    """Goes through a tool's input in the order in which the sheet collected its strings."""

    def __init__(self, sheet: Sheet, index: int) -> None:
        self._sheet, self._index = sheet, index
        self.found: list[Finding] = []
        self.commands: list[Span] = []

    def walk(self, value: Any, expected: Promise) -> None:
        if isinstance(value, dict):
            for key, item in value.items():
                self._index += 1
                named = max(expected, _described(value)) if key in _FIELD_VALUE_KEYS else _key_promise(key)
                if named or type(item) is not str:
                    self.walk(item, named)
                else:
                    self._index += 1
        elif isinstance(value, list | tuple):
            self._walk_list(value, expected)
        elif is_scanned(value):
            self._judge(expected)
            self._index += 1

    def _walk_list(self, items: list[Any] | tuple[Any, ...], expected: Promise) -> None:
        first = self._index
        if len(items) == 2 and isinstance(items[0], str) and isinstance(items[1], str) and not expected:
            self._index += 1  # ["X-Api-Key", …]
            self.walk(items[1], min(_key_promise(items[0]), Promise.TOKEN))
        else:
            for item in items:
                self.walk(item, expected)
        if len(items) > 1 and all(isinstance(item, str) for item in items) and items[1] not in _SHELL_FLAGS:
            self.commands.append((self._sheet.starts[first], self._sheet.starts[self._index]))

    def _judge(self, expected: Promise) -> None:
        if not expected:
            return
        start, end = self._sheet.span_of(self._index)
        start = values.skip_scheme(self._sheet.text, start)
        text = self._sheet.text[start : min(end, start + values.GLANCE)].rstrip(b"\n")
        if b"\n" not in text and values.keeps_promise(values.Value(start, end, text, True), expected):
            self.found.append(
                _finding(
                    self._sheet, start, end if end - start > values.GLANCE else start + len(text), _NAMED
                )
            )


def _described(field: dict[Any, Any]) -> Promise:
    """For {"name": "DB_PASSWORD", "value": …}, or a form field's description beside the text to type."""
    labels = [
        item
        for key, item in field.items()
        if type(item) is str and len(item) < 80 and key not in _FIELD_VALUE_KEYS
    ]
    promises = (Promise.PASSWORD if "password" in label.lower() else _key_promise(label) for label in labels)
    return max(promises, default=Promise.NOTHING)
