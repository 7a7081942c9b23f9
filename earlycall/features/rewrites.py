"""Reads the edits out of sed expressions and of Python scripts that rewrite a file. Neither is ever run."""

import re

from earlycall.features.shell import unescape
from earlycall.features.types import Edit

MAX_EDITS = 100

_ADDRESS = r"(?:(\d{1,9})|\$|\+\d++|/((?:[^/\\\n]++|\\.)*+)/)"
_SED_COMMAND = re.compile(rf"[\s;{{}}]*+(?:{_ADDRESS}(?:\s*+,\s*+{_ADDRESS})?)?[\s!]*+([a-zA-Z{{])")
_SED_TEXT = re.compile(r"(?:[^\\\n]++|\\.)*+", re.DOTALL)
_SED_FLAGS = re.compile(r"\w*+")
_PATTERN_SYNTAX = re.compile(r"\\s[*+]?|\[\[:space:\]\][*+]?|\\[b()<>]|\.\*\??|^\^|\$$")

_LITERAL = (
    r"""[rRbBfFuU]{0,2}(?:\"\"\"(?:[^"\\]++|\\.|"(?!""))*+(?:\"\"\")?|'''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?"""
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?)"""
)
_LITERAL_OR_COMMENT = re.compile(rf"\#[^\n]*+|({_LITERAL})", re.DOTALL)
# The patterns below read a script in which each literal has become a name such as `_7_`.
_ASSIGNED = re.compile(r"^[ \t]*+(\w++) *+= *+(?:[\w.]*+\(\s*+)?(\w++)(?:\s*+\))?[ \t]*+$", re.MULTILINE)
_WRITTEN = re.compile(r"open\( *+(\w++) *+, *+(?:mode=)?(_\d++_)|\b(\w++)\)?\.write_text\(")
_READ = re.compile(r"open\( *+(\w++) *+(?:\)|, *+encoding|, *+(?:mode=)?(_\d++_))|\b(\w++)\)?\.read_text\(")
_REPLACED = re.compile(r"\.(replace|subn?)\(\s*+(\w++)\s*+,\s*+(\w++)")
_SOUGHT = re.compile(r"\b(\w++) (?:not )?in \w|(?:find|index|with|search|match|compile|split)\(\s*+(\w++)|== *+(\w++)")
_MESSAGE = re.compile(
    r"(?:print|exit|Exit|Error|Exception|open|Path|exists)\(\s*+(\w++)(?: *+, *+(\w++))?|encoding=(\w++)"
)


def sed_edits(script: str, path: str) -> list[Edit]:
    edits: list[Edit] = []
    position = 0
    while len(edits) < MAX_EDITS and (command := _SED_COMMAND.match(script, position)):
        first, pattern, last, _, letter = command.groups()
        position = command.end()
        anchor = _literal_part(pattern or "")
        span = (int(first), int(last or first)) if first else None
        point = (int(first), int(first) - 1) if first else None
        if letter == "s" and position < len(script):
            old, position = _delimited(script, position + 1, delimiter := script[position])
            new, position = _delimited(script, position, delimiter)
            position = flags.end() if (flags := _SED_FLAGS.match(script, position)) else position
            whole_line, old = old.strip("^$") == ".*" and "&" not in new.replace("\\&", ""), _literal_part(old)
            new = unescape(re.sub(r"\\\d", "", re.sub(r"(?<!\\)&", "\0", new, count=4))).replace("\0", old, 4)
            edits.append(Edit(path, "splice", "", new, span) if whole_line else Edit(path, "change", old, new, point))
        elif letter in "aicr" and (text := _SED_TEXT.match(script, position)):
            position, new = text.end(), unescape(text[0].lstrip(" ").removeprefix("\\"))
            if letter == "c":
                edits.append(Edit(path, "splice", anchor, new, span))
            elif letter == "r":
                edits.append(Edit(path, lines=point, source=new.strip()))
            else:
                edits.append(Edit(path, old=anchor, new=f"{anchor}\n{new}", lines=point))
        elif letter == "d":
            edits.append(Edit(path, "splice", anchor, "", span))
    return edits or [Edit(path, "unseen")]


def script_edits(script: str) -> list[Edit]:
    """The edits of a script that reads a file and writes it back. One that only writes output has none."""
    if ".write" not in script or (".read" not in script and "in f" not in script):
        return []
    values: dict[str, str] = {}

    def name_literal(match: re.Match[str]) -> str:
        if match[1] is None:
            return ""
        values[name := f"_{len(values)}_"] = _literal_value(match[1])
        return name

    code = _LITERAL_OR_COMMENT.sub(name_literal, script)
    literals = dict(values)
    values.update((name, values[value]) for name, value in _ASSIGNED.findall(code) if value in values)
    read = {values.get(a or b) for a, mode, b in _READ.findall(code) if values.get(mode, "r").startswith("r")}
    written = (values.get(a or b) for a, mode, b in _WRITTEN.findall(code) if values.get(mode, "w")[:1] in ("w", "a"))
    path = next((path for path in written if path and path in read), None)
    if path is None:
        return []
    edits = [
        Edit(path, old=values[old] if method == "replace" else _literal_part(values[old]), new=values[new])
        for method, old, new in _REPLACED.findall(code)[:MAX_EDITS]
        if old in values and new in values
    ]
    if edits:
        return edits
    # The script splices lines: what it looks for is context, and its other literals are the new text.
    sought = dict.fromkeys(values.get("".join(names), "") for names in _SOUGHT.findall(code))
    skipped = {path, *sought, *(values.get(name) for names in _MESSAGE.findall(code) for name in names)}
    new_text = [value for value in literals.values() if value not in skipped]
    if not any(map(str.strip, new_text)):
        return [Edit(path, "unseen")]
    return [Edit(path, "splice", "\n".join(sought), "\n".join([*sought, *new_text]))]


def _literal_value(literal: str) -> str:
    quoted = literal.lstrip("rRbBfFuU")
    width = 3 if quoted.startswith(('"""', "'''")) else 1
    is_raw = "r" in literal[: len(literal) - len(quoted)].lower()
    return quoted[width:-width] if is_raw else unescape(quoted[width:-width])


def _literal_part(pattern: str) -> str:
    return unescape(_PATTERN_SYNTAX.sub("", pattern))


def _delimited(script: str, start: int, delimiter: str) -> tuple[str, int]:
    position = start
    while position < len(script) and script[position] != delimiter:
        position += 2 if script[position] == "\\" else 1
    return script[start:position], position + 1
