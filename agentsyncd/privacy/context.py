"""Secrets that no single string gives away: a key names them, or an earlier event asks for them."""

from __future__ import annotations

import re
from collections.abc import Iterator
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
_PRINTS_SECRET = re.compile(
    rb"passw|secret|token|[a-z][_-]?key\b|credential|_pass\b|openssl rand|pwgen|\bpass show|\bop read|genkey|urandom"
)
_PRINTS_VARIABLE = re.compile(rb"(?:echo \"?\$\{?|printenv )\w*(?:TOKEN|KEY|SECRET|PASS|PASSWORD)\b")
_PRINTS_OTHER = re.compile(
    rb"sha\d*sum|md5|shasum|git (?:rev|log|hash)|pub|\bls\b|\bfind\b|\bwc\b|\bgrep -\w*[lc]|docker (?:run|create)"
)
_PRINTS_IDENTITY = re.compile(
    rb"(?m)^(?:(hostname(?: -[sf])?|uname -n|scutil --get \w+)|(whoami|id -un)|git config (?:--\w+ )*user\.name)$"
)
_LONE_WORD = re.compile(rb"(?m)^[!-~]{6,4096}(?=\r?$)")
_ONE_LINE = re.compile(rb"([^\n\r]{3,200})[\r\n]+")
_TYPED_IN_SCRIPT = re.compile(
    rb"""["']([^\s"']{4,200}?)(?:\\+[nr]["']|["'] (?:Enter|C-m))|send-keys (?:-t \S+ )?([^\s"']{4,200}) Enter"""
)
_FIELD_VALUE_KEYS = frozenset(("value", "text", "Value"))
_SHELL = re.compile("-l?c")
"""The script after it is one string, and is scanned as that."""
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

    def _call(self, sheet: Sheet, first: int, stop: int, call: ToolCall) -> Iterator[Finding]:
        start, end = sheet.starts[first], sheet.starts[stop]
        if len(self._calls) >= _MOST_OPEN_CALLS:
            del self._calls[next(iter(self._calls))]
        self._calls[call.call_id] = sheet.text[start : min(end, start + _SHORT)]
        if end - start > _SHORT:
            return
        for index in range(first, stop):
            if sheet.strings[index][-1:] in b"\r\n" and (
                line := _ONE_LINE.fullmatch(sheet.text, *sheet.span_of(index))
            ):
                if (
                    values.stands_out(line[1])
                    and b" " not in line[1]
                    or (self._prompted and _is_typed(line[1]))
                ):
                    yield _finding(sheet, *line.span(1), _TYPED)
            elif (
                self._prompted
                and values.stands_out(sheet.strings[index])
                and b" " not in sheet.strings[index]
            ):
                yield _finding(sheet, *sheet.span_of(index), _TYPED)
        if self._prompted:
            for typed in _TYPED_IN_SCRIPT.finditer(sheet.text, start, end):
                if _is_typed(typed[typed.lastindex or 0]):
                    yield _finding(sheet, *typed.span(typed.lastindex or 0), _TYPED)

    def _result(self, sheet: Sheet, index: int, result: ToolResult) -> Iterator[Finding]:
        output = sheet.strings[index]
        call = self._calls.pop(result.call_id, b"")
        if tail := output[-160:].strip():
            self._prompted = tail[-1] in b':?>"}' and _PROMPT.search(tail.lower()) is not None
        if len(output) > _SHORT or output.count(b"\n") > 8:
            return
        start, end = sheet.span_of(index)
        if len(call) < 200 and (asked := _PRINTS_IDENTITY.search(call)):
            role = "host" if asked[1] else "user" if asked[2] else "person"
            last = output.rstrip().rpartition(b"\n")[2]
            if not result.is_error and 0 < len(last) < 64 and (role == "person" or b" " not in last):
                yield Finding(start, end, Detector(role, "identity"), last)
        lone = list(_LONE_WORD.finditer(sheet.text, start, end))
        if lone and _PRINTS_SECRET.search(call.lower()) and not _PRINTS_OTHER.search(call):
            for word in lone:
                if (
                    values.is_long_token(word[0][: values.GLANCE])
                    or values.stands_out(word[0])
                    or (_PRINTS_VARIABLE.search(call) and values.is_token(word[0]))
                ):
                    yield _finding(sheet, *word.span(), _PRINTED)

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
        if key in _FIELD_VALUE_KEYS or isinstance(item, dict | list | tuple) or _key_promise(key):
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
            # {"name": "DB_PASSWORD", "value": …}, or a form field's description beside the text to type.
            labels = [
                item
                for key, item in value.items()
                if isinstance(item, str) and len(item) < 80 and key not in _FIELD_VALUE_KEYS
            ]
            for key, item in value.items():
                self._index += 1
                described = (
                    max([expected, *map(_label_promise, labels)]) if key in _FIELD_VALUE_KEYS else None
                )
                self.walk(item, described or _key_promise(key))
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
        if len(items) > 1 and all(isinstance(item, str) for item in items) and not _SHELL.fullmatch(items[1]):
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


def _label_promise(label: str) -> Promise:
    return Promise.PASSWORD if "password" in label.lower() else _key_promise(label)
