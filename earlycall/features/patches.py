"""Reads unified diffs and `*** Begin Patch` envelopes."""

import re
from dataclasses import dataclass, field

from earlycall.features.types import Edit, EditMode

_HUNK = re.compile(r"@@(?: -(\d{1,9})(?:,\d++)? \+\d++(?:,\d++)? @@)? ?(.*)")
_ENVELOPE_FILE = re.compile(r"\*\*\* (Add|Update|Delete) File: (.+)")
_ENVELOPE_MODES: dict[str, EditMode] = {"Add": "write", "Update": "change", "Delete": "delete"}


@dataclass(slots=True)
class Hunk:
    path: str
    mode: EditMode
    start: int = 0
    """The line number of the first old line, or 0 if the format has none."""
    heading: str = ""
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)


def is_patch(text: str) -> bool:
    return "*** Begin Patch" in text or ("\n+++ " in text and "\n@@" in text)


def parse_patch(text: str) -> list[Hunk]:
    hunks: list[Hunk] = []
    hunk: Hunk | None = None
    path = ""
    mode: EditMode = "change"
    lines = text.replace("\r\n", "\n").split("\n")
    for number, line in enumerate(lines):
        sign = line[:1]
        if line.startswith("--- ") and number + 1 < len(lines) and lines[number + 1].startswith("+++ "):
            before, after = _path(line), _path(lines[number + 1])
            path, hunk = after or before, None
            mode = "change" if before and after else "write" if after else "delete"
        elif sign == "*" and (header := _ENVELOPE_FILE.match(line)):
            path, mode = header[2].strip(), _ENVELOPE_MODES[header[1]]
            hunks.append(hunk := Hunk(path, mode))
        elif sign == "@" and path and (header := _HUNK.match(line)):
            hunks.append(hunk := Hunk(path, mode, int(header[1] or 0), header[2]))
        elif hunk is None or sign == "\\":
            continue
        elif sign == "+":
            hunk.new.append(line[1:])
        elif sign == "-":
            hunk.old.append(line[1:])
        elif sign in (" ", ""):
            hunk.old.append(line[1:])
            hunk.new.append(line[1:])
        else:
            hunk = None
    return [hunk for hunk in hunks if hunk.old or hunk.new or hunk.mode != "change"]


def patch_edits(text: str) -> list[Edit]:
    return [Edit(hunk.path, hunk.mode, "\n".join(hunk.old), "\n".join(hunk.new)) for hunk in parse_patch(text)]


def _path(header: str) -> str:
    path = header[4:].partition("\t")[0].strip().strip('"')
    if path == "/dev/null":
        return ""
    return path[2:] if path.startswith(("a/", "b/")) else path
