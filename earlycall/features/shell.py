"""Splits shell text into simple commands. Nothing is expanded or run, and the time taken is linear in the text."""

import re
from dataclasses import dataclass, field

MAX_TOKENS = 2_000

_TOKEN = re.compile(
    r"""(?:[^\S\n]|\\\n)*+(?:
        \#[^\n]*+
      | (?P<operator><<<|<<-?|[\d&]?>>?&?|<|&&|\|\||[;|&()\n])
      | (?P<word>(?:[^\s'"\\;|&()<>]++|'[^']*+'?|"(?:[^"\\]++|\\.)*+"?|\\.)++)
    )""",
    re.DOTALL | re.VERBOSE,
)
_QUOTED = re.compile(r"""\$'((?:[^'\\]++|\\.)*+)'?|'([^']*+)'?|"((?:[^"\\]++|\\.)*+)"?|\\(.)""", re.DOTALL)
_ESCAPED_IN_QUOTES = re.compile(r'\\(["\\$`])')
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_CONTROLS = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass(slots=True)
class Command:
    words: list[str] = field(default_factory=list)
    stdin: str = ""
    """A heredoc or here-string."""
    output: str = ""
    """The file that standard output goes to."""
    appends: bool = False
    input_file: str = ""
    piped_from: "Command | None" = None
    piped: bool = False


def split_commands(text: str) -> list[Command]:
    commands = [Command()]
    heredocs: list[tuple[Command, str]] = []
    position, redirect = 0, ""
    for _ in range(MAX_TOKENS):
        token = _TOKEN.match(text, position)
        if token is None:
            break
        position, command = token.end(), commands[-1]
        operator, word = token.groups()
        if word:
            if "'" in word or '"' in word or "\\" in word:
                word = _QUOTED.sub(_unquote, word)
            if not redirect:
                command.words.append(word)
            elif redirect in ("<<", "<<-"):
                heredocs.append((command, word))
            elif redirect == "<":
                command.input_file = word
            elif redirect == "<<<":
                command.stdin = word
            elif redirect in (">", ">>", "1>", "1>>") and not word.startswith("/dev/"):
                command.output, command.appends = word, redirect.endswith(">>")
            redirect = ""
        elif operator and ("<" in operator or ">" in operator):
            redirect = operator
        elif operator:
            if operator == "\n":
                for reader, marker in heredocs:
                    reader.stdin, position = _heredoc(text, position, marker)
                heredocs.clear()
            command.piped, redirect = operator == "|", ""
            if command.words or command.output:
                commands.append(Command(piped_from=command if command.piped else None))
    return [command for command in commands if command.words or command.output]


def unescape(text: str) -> str:
    """Read backslash escapes, roughly as printf, sed and Python all do."""
    return _ESCAPE.sub(lambda match: _CONTROLS.get(match[1], match[1]), text) if "\\" in text else text


def _unquote(match: re.Match[str]) -> str:
    escaped, single, double, character = match.groups()
    if double is not None:
        return _ESCAPED_IN_QUOTES.sub(lambda escape: escape[1], double) if "\\" in double else double
    if escaped is not None:
        return unescape(escaped)
    return single if single is not None else character.strip("\n")


def _heredoc(text: str, start: int, marker: str) -> tuple[str, int]:
    """The body, and the position after its closing line."""
    position = start
    while (found := text.find(marker, position)) >= 0:
        line_start = max(text.rfind("\n", position, found) + 1, position)
        line_end = text.find("\n", found)
        if line_end < 0:
            line_end = len(text)
        if text[line_start:line_end].strip() == marker:
            return text[start:line_start], line_end
        position = line_end + 1
    return text[start:], len(text)
