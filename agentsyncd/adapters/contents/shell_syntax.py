"""Enough of the shell's grammar to tell commands, their words and their redirections apart.

Any text is accepted, in linear time. `shlex` would not do: it gives no offsets and knows no here-documents.
"""

from __future__ import annotations

import re

from msgspec import Struct

from agentsyncd.adapters.contents.marks import Span

_HEREDOC = re.compile(r"""<<(?<!<<<)(-?)[ \t]{0,8}([\\'"]{0,6})([^\s\\'"<>|&;()]{1,80})""")
_TOKEN = re.compile(
    r"""(?:[ \t\r]|\\\n)*(?:
        (?P<redirect>\d?(?:<<<|<<-?|<&|<(?!\()|>&|>>|>\||>(?!\())|&>>?)
      | (?P<operator>\|\||&&|\|&?|[$<>]?\(|[;&\n)`])
      | \#[^\n]*
      | (?P<word>(?:[^ \t\r\n'"\\|&;<>()`$]+|\$(?!\()|\\.?|'[^']*'?|"[^"\\]*(?:\\.[^"\\]*)*"?)+)
      | \Z)""",
    re.X | re.S,
)
_QUOTING = re.compile(r"""\\(.)|\$?'([^']*)'?|"([^"\\]*(?:\\.[^"\\]*)*)"?""", re.S)
_ESCAPE_IN_QUOTES = re.compile(r'\\(["\\$`])')
_SCREENS = ("/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/1", "/dev/fd/2")
_MOST_MISSES = 8


class Word(Struct, gc=False):
    text: str
    """Without its quoting."""
    start: int
    end: int


class Command(Struct):
    words: list[Word] = []
    reads_file: bool = False
    output: str | None = None
    """The file that standard output is sent to."""
    has_heredoc: bool = False
    here_string: Word | None = None


Pipeline = list[Command]


def heredocs(script: str) -> list[Span]:
    """The bodies of here-documents, however deep in quotes they begin."""
    bodies: list[Span] = []
    position = misses = 0
    while opener := _HEREDOC.search(script, position):
        line_end = script.find("\n", opener.end())
        if line_end < 0:
            break
        position = line_end
        for each in _HEREDOC.finditer(script, opener.start(), line_end):
            dash, quotes, name = each.groups()
            end = _closing_line(script, name, position, "\t" if dash else "")
            if end is None:
                misses += 1
                # Inside quotes, the closing line runs on into them. Failing that, `a << b` is a shift.
                last = script.rfind(f"\n{name}", position)
                if last >= 0 and script.startswith(("'", '"', ")"), last + len(name) + 1):
                    end = last
                elif quotes or name.isupper() or misses > _MOST_MISSES:
                    end = len(script)
                else:
                    continue
            if misses > _MOST_MISSES or end == len(script):
                return [*bodies, (position + 1, len(script))]
            bodies.append((position + 1, max(end, position + 1)))
            position = script.index(name, end) + len(name)
    return bodies


def _closing_line(script: str, name: str, start: int, indent: str) -> int | None:
    """The offset of the newline before the first line that is `name` alone."""
    while (hit := script.find(name, start)) >= 0:
        before = script.rfind("\n", start, hit)
        after = script.find("\n", hit)
        after = len(script) if after < 0 else after
        if before >= 0 and script[before + 1 : after].lstrip(indent).rstrip("\r") == name:
            return before
        start = after
    return None


def _unquoted(match: re.Match[str]) -> str:
    if match[3] is not None:
        return _ESCAPE_IN_QUOTES.sub(r"\1", match[3]) if "\\" in match[3] else match[3]
    return match[1] or match[2] or ""


def pipelines(script: str) -> list[Pipeline]:
    """The commands of a script that has no here-document bodies. A substitution is one more pipeline."""
    command = Command()
    current = [command]
    found = [current]
    suspended: list[Pipeline] = []
    redirect = ""
    for token in _TOKEN.finditer(script):
        kind = token.lastgroup
        if kind == "word":
            text = token[kind]
            if "'" in text or '"' in text or "\\" in text:
                text = _QUOTING.sub(_unquoted, text)
            word = Word(text, token.start(kind), token.end())
            if redirect:
                _redirect(command, redirect, word)
                redirect = ""
            else:
                command.words.append(word)
        elif kind == "redirect":
            redirect = token[kind]
        elif kind == "operator":
            current, redirect = _advance(token[kind], token.end(), current, found, suspended), ""
            command = current[-1]
    return found


def _advance(
    operator: str, offset: int, current: Pipeline, found: list[Pipeline], suspended: list[Pipeline]
) -> Pipeline:
    """The pipeline whose last command takes the words after `operator`."""
    if operator in ("|", "|&"):
        current.append(Command())
        return current
    if operator == "\n" and len(current) > 1 and not current[-1].words:
        return current
    if operator == ")" and suspended:
        return suspended.pop()
    if operator[-1] in "(`" and operator != "(":
        # What is substituted may well be a file's name.
        current[-1].words.append(Word("$", offset, offset))
    if operator[-1] == "(":
        suspended.append(current)
    found.append([Command()])
    return found[-1]


def _redirect(command: Command, operator: str, target: Word) -> None:
    if operator.endswith("<<<"):
        command.here_string = target
    elif "<<" in operator:
        command.has_heredoc = True
    elif operator.endswith("<"):
        command.reads_file = command.reads_file or target.text != "/dev/null"
    elif operator.lstrip("1&") in (">", ">>", ">|") and target.text not in _SCREENS:
        command.output = target.text
