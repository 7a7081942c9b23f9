"""Follows a run's edits through the files that it touches: which are in the gold patch, and what changed where."""

import posixpath
from collections import defaultdict, deque
from dataclasses import replace
from itertools import chain, islice
from math import inf

from earlycall.features.changes import Changes, edit_similarity
from earlycall.features.files import Files, clean_path, same_file
from earlycall.features.gold import Gold, Line, code_line, code_lines, defined_names, difference
from earlycall.features.listings import Listings
from earlycall.features.patches import parse_patch
from earlycall.features.types import WRITING_MODES, Edit

NEAR_LINES = 5
UNDO_DEPTH = 20
MAX_COMPARED_LINES = 300


class Workspace:
    def __init__(self, gold: Gold, unprompted: frozenset[str]) -> None:
        self.gold, self.changes = gold, Changes(gold, unprompted)
        self.gold_files: set[str] = set()
        self.other_files: set[str] = set()
        self.gold_test_files: set[str] = set()
        self.unseen: set[str] = set()
        """Edited source files whose edits the log does not show."""
        self.places: set[int] = set()
        self.names: set[str] = set()
        self.gold_edits = self.other_edits = self.placed_edits = 0
        self.latest_similarity = self.best_similarity = 0.0
        self._files, self._listings = Files(), Listings(gold)
        self._ever_unseen: set[str] = set()
        self._written: dict[str, str] = {}
        self._backups: dict[str, dict[Line, int]] = {}
        self._scripts: dict[str, list[Edit]] = {}
        self._ran: set[str] = set()
        self._history: defaultdict[str, deque[dict[Line, int]]] = defaultdict(lambda: deque(maxlen=UNDO_DEPTH))

    def gold_file(self, path: str, whole: bool = False) -> str | None:
        """A file written whole under a bare name such as `models.py` is new, not the gold file of that name."""
        path = clean_path(path)
        return next(
            (file for file in self.gold.files if same_file(path, file) and (len(path) >= len(file) or not whole)), None
        )

    def edit(self, edit: Edit) -> None:
        if edit.mode == "write":  # Whatever script had this name is gone.
            self._scripts.pop(name := posixpath.basename(edit.path), None)
            self._ran.discard(name)
        if edit.script:
            self._scripts.setdefault(edit.script, []).append(replace(edit, script=""))
        elif edit.mode == "run":
            self._run(posixpath.basename(edit.path))
        elif edit.mode == "copy":
            self._copy(edit)
        elif edit.mode == "restore" and not edit.path:
            for file in [*self.gold_files, *self.other_files]:
                self._restore(file)
        elif (path := self._source_file(edit)) is None:
            return
        elif edit.mode == "restore" or (edit.mode == "delete" and path not in self.gold.files):
            self._restore(path)
        elif edit.mode == "undo":
            if history := self._history[path]:
                self.changes.apply(path, history.pop(), -1)
                if not self.changes.by_file[path]:
                    self._restore(path)
        else:
            self._change(path, edit)

    def show_diff(self, text: str, whole: bool) -> None:
        """The working tree's diff is the truth about the files in it, unless part of it was cut."""
        shown: defaultdict[str, tuple[list[Line], list[Line]]] = defaultdict(lambda: ([], []))
        for hunk in parse_patch(text):
            # Other files in the diff were changed by whoever set up the environment.
            path = self.gold_file(hunk.path, whole=True) or self._files.find(hunk.path)
            if path and (path in self.gold.numbered or path in self.other_files):
                old, new = code_lines("\n".join(hunk.old)), code_lines("\n".join(hunk.new))
                shown[path][0].extend(old)
                shown[path][1].extend(new)
                self._locate(path, old, "\n".join([hunk.heading, *hunk.old, *hunk.new]), None)
        for path, (old, new) in shown.items():
            self._mark_edited(path)
            change = difference(old, new)
            if whole:
                self.changes.reset(path, change)
            self._reveal(path, change)

    def show_file(self, path: str, text: str) -> bool:
        """Listings from before and after an edit show what it was, where the log does not. True if these did."""
        if path not in self.gold_files:
            self._listings.keep(path, text)
        if path not in self._ever_unseen:
            return False
        change: dict[Line, int] = {}
        for old, new in self._listings.compare(path, text):
            self._locate(path, old, "", None)
            change |= difference(old, new)
        self._reveal(path, change)
        return bool(change)

    def _reveal(self, path: str, change: dict[Line, int]) -> None:
        known = self.changes.by_file.get(path, ())
        self.changes.apply(path, {line: count for line, count in change.items() if line not in known})
        if path in self.unseen and change:
            self.unseen.discard(path)
            self._rate(change)

    def _source_file(self, edit: Edit) -> str | None:
        """The name of the edit's file, if it is source code."""
        if file := self.gold_file(edit.path, edit.mode in ("write", "copy", "delete")):
            return file
        path = self._files.add(edit) if edit.mode in (*WRITING_MODES, "copy") else self._files.find(edit.path)
        if path is None:
            return None
        if edit.mode == "write":
            self._written[path] = edit.new
        if self._files.roles[path] == "test":
            self.gold_test_files.update(file for file in self.gold.test_files if same_file(path, file))
        return path if self._files.roles[path] == "source" else None

    def _run(self, script: str) -> None:
        """A script changes a file once, and again only after that file has been restored."""
        if script not in self._ran:
            self._ran.add(script)
            for edit in self._scripts.get(script, ()):
                self.edit(edit)

    def _copy(self, edit: Edit) -> None:
        """A copy of a source file remembers that file's changes, and brings them back if it is copied in again."""
        source, path = self._files.find(edit.source) or "", self._source_file(edit)
        if path is None:
            original = self.gold_file(edit.source, whole=True) or source
            if original not in self._written:
                self._backups[self._files.add(edit)] = dict(self.changes.by_file.get(original, {}))
        elif source in self._backups:
            self._restore(path)
            if change := self._backups[source]:
                self._mark_edited(path)
                self._locate(path, [line for line, count in change.items() if count < 0], "", None)
                self.changes.apply(path, change)
        else:
            self._change(path, Edit(path, "write", new=self._written.get(source, "")))

    def _change(self, path: str, edit: Edit) -> None:
        self._mark_edited(path)
        self.gold_edits += path in self.gold_files
        self.other_edits += path in self.other_files
        new_text = self._written.get(self._files.find(edit.source) or "", "") if edit.source else edit.new
        if not (edit.old or new_text or edit.lines):
            self.unseen.add(path)
            self._ever_unseen.add(path)
            return
        if edit.mode == "write":
            self.changes.reset(path, {})
        old, new = self._old_and_new(path, edit, new_text)
        self.placed_edits += self._locate(path, old, f"{edit.old}\n{new_text}", edit.lines)
        change = difference(old, new)
        self.changes.apply(path, change)
        self._history[path].append(change)
        if change:
            self._rate(change)

    def _old_and_new(self, path: str, edit: Edit, new_text: str) -> tuple[list[Line], list[Line]]:
        old, new = code_lines(edit.old), code_lines(new_text)
        numbered = self.gold.numbered.get(path, {})
        if len(old) == 1 and old[0] not in self.gold.old_lines and (found := self._whole_line(path, old[0])):
            line, start = found
            if edit.mode == "change":
                new = new or [()]
                new[0] = line[:start] + new[0]
                new[-1] += line[start + len(old[0]) :]
            return [line], [line if part == old[0] else part for part in new if part]
        if edit.mode == "change":
            return old, new
        if edit.mode == "write" or edit.lines:
            first, last = edit.lines or (0, inf)
            old = [line for number, line in numbered.items() if first <= number <= last] or old
        # The action does not say which lines it replaces, so a new line that the file had already is just context.
        texts = new_text.split("\n", MAX_COMPARED_LINES)[:MAX_COMPARED_LINES]
        kept = {code_line(text) for text in texts if self._listings.has_line(path, text)} | self.gold.old_lines
        kept -= {*old, *self.gold.added}
        return old, [line for line in new if line not in kept]

    def _whole_line(self, path: str, part: Line) -> tuple[Line, int] | None:
        """An edit may name part of a line. Find that line among those just added, or those the gold patch shows."""
        changed: dict[Line, int] = self.changes.by_file.get(path, {})
        if changed.get(part, 0) > 0:
            return None
        added = (line for line in islice(reversed(changed), MAX_COMPARED_LINES) if changed[line] > 0)
        for line in chain(added, self.gold.numbered.get(path, {}).values()):
            for start in range(len(line) - len(part) + 1) if part[0] in line else ():
                if line[start : start + len(part)] == part:
                    return line, start
        return None

    def _locate(self, path: str, old: list[Line], text: str, lines: tuple[int, int] | None) -> bool:
        """Note the gold hunks that an edit touches. True if there is one."""
        if path not in self.gold.numbered:
            return False
        touches = False
        self.names |= self.gold.names & defined_names(text)
        for index, place in enumerate(self.gold.places):
            near = lines and lines[0] - NEAR_LINES <= place.last and place.first <= max(lines) + NEAR_LINES
            if place.path == path and (near or not place.first or not place.lines.isdisjoint(old)):
                self.places.add(index)
                self.names |= place.names
                touches = True
        return touches

    def _rate(self, change: dict[Line, int]) -> None:
        self.latest_similarity = edit_similarity(change, self.gold)
        self.best_similarity = max(self.best_similarity, self.latest_similarity)

    def _mark_edited(self, path: str) -> None:
        (self.gold_files if path in self.gold.numbered else self.other_files).add(path)

    def _restore(self, path: str) -> None:
        self.changes.reset(path, {})
        self._history.pop(path, None)
        self._ran.clear()
        self.places = {index for index in self.places if self.gold.places[index].path != path}
        self.names = {name for index in self.places for name in self.gold.places[index].names}
        for paths in (self.gold_files, self.other_files, self.unseen, self._ever_unseen):
            paths.discard(path)
