"""Tells which file a path means, and what part that file plays."""

import posixpath
import re
from collections import defaultdict, deque
from typing import Literal

from earlycall.features.types import Edit

Role = Literal["source", "test", "notes", "scratch"]

_TEST = re.compile(
    r"(?:^|/)(?:tests?|testing|__tests__|spec)/|(?:^|/)(?:test_|tests?\.|conftest\.)[^/]*+$|[_.](?:test|spec)\.\w++$"
)
_SCRATCH = re.compile(
    r"(?:^|/)(?:repro(?:duc[a-z]*+)?[_./]|(?:debug_|scratch)[^/]*+$)|^/tmp/[^/]++$|\.(?:bak|orig|log|tmp)$"
)
NOTES = (".md", ".rst", ".txt", ".adoc")


def same_file(one: str, other: str) -> bool:
    """Scaffolds mix absolute paths with relative ones, so a path stands for any that ends with it."""
    return one == other or one.endswith("/" + other) or other.endswith("/" + one)


def clean_path(path: str) -> str:
    return posixpath.normpath(path[-300:].replace("\\", "/"))


class Files:
    """The files that a run has edited. One that it made itself is scratch, as far as a patch is concerned."""

    def __init__(self) -> None:
        self.roles: dict[str, Role] = {}
        self._by_name: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=16))

    def find(self, path: str) -> str | None:
        path = clean_path(path)
        if path in self.roles:
            return path
        return next(
            (known for known in self._by_name.get(posixpath.basename(path), ()) if same_file(path, known)), None
        )

    def add(self, edit: Edit) -> str:
        """The name under which the edit's file is known."""
        if known := self.find(edit.path):
            return known
        path = clean_path(edit.path)
        self._by_name[posixpath.basename(path)].append(path)
        if _TEST.search(path):
            self.roles[path] = "test"
        elif path.endswith(NOTES):
            self.roles[path] = "notes"
        else:
            self.roles[path] = "scratch" if edit.mode in ("write", "copy") or _SCRATCH.search(path) else "source"
        return path
