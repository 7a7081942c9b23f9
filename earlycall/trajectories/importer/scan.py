"""Walks a harness's output and hands each file to the reader that recognises its content."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from earlycall.errors import EarlycallError, InputError
from earlycall.trajectories import files
from earlycall.trajectories.documents import Record, records
from earlycall.trajectories.importer.findings import Finding, Found, Ignored, NativeRun, Origin, PassRule
from earlycall.trajectories.importer.readers import Reader, Unit, harbor, inspect, label_table, reader_for
from earlycall.trajectories.importer.readers.each import MISSHAPEN, misshapen
from earlycall.trajectories.importer.readers.prompt_file import is_prompt
from earlycall.trajectories.types import Problem

MAX_DEPTH = 64
_LOOK_AHEAD = 50
_NEVER_OUTPUT = {".git", ".venv", "node_modules", "__pycache__", "__MACOSX"}
_ARCHIVES = {".tar", ".tgz", ".zip", ".xz", ".bz2", ".7z"}


class Scan:
    """Finds things one file at a time. A file is read once, however many sources or links lead to it."""

    def __init__(self, rule: PassRule, leave_out: Iterable[Path] = ()) -> None:
        self._rule = rule
        self._visited = {path.resolve() for path in leave_out}
        self._given: set[Path] = set()

    def findings(self, source: Path) -> Iterator[Finding]:
        if not source.exists():
            raise InputError(f"{source} does not exist")
        if source.is_dir():
            yield from self._folder(source, 0)
        elif not any(folder in self._visited for folder in source.resolve().parents):
            self._given.add(source)
            yield from self._files([source])

    def _folder(self, folder: Path, depth: int) -> Iterator[Finding]:
        if folder.resolve() in self._visited:
            return
        self._visited.add(folder.resolve())
        if depth > MAX_DEPTH:
            yield _problem(folder, None, f"folders are nested more than {MAX_DEPTH} deep")
        elif harbor.is_trial(folder):
            yield from _guarded(folder / "result.json", None, "Harbor", self._trial(folder, depth))
        else:
            yield from self._contents(folder, depth)

    def _contents(self, folder: Path, depth: int) -> Iterator[Finding]:
        try:
            entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("._"))
            folders = [entry for entry in entries if entry.is_dir() and entry.name not in _NEVER_OUTPUT]
            plain = [entry for entry in entries if entry.is_file() and entry not in self._given]
        except OSError as error:
            yield _problem(folder, None, f"the folder cannot be read: {error.strerror}")
            return
        yield from self._files(plain)
        for inner in folders:
            yield from self._folder(inner, depth + 1)

    def _trial(self, folder: Path, depth: int) -> Iterator[Found]:
        def native_log(logs: Path) -> NativeRun | None:
            runs = {f.file: f.found for f in self._contents(logs, depth + 1) if isinstance(f.found, NativeRun)}
            parts = {part for run in runs.values() for part in run.parts}
            whole = [run for file, run in runs.items() if file not in parts and not run.skip]
            return max(whole, key=lambda run: len(run.messages), default=None)

        yield harbor.read_trial(folder, self._rule, native_log)

    def _files(self, paths: list[Path]) -> Iterator[Finding]:
        together: dict[Reader, list[Path]] = defaultdict(list)
        for file in paths:
            origin, suffixes = Origin(file, self._rule), {suffix.lower() for suffix in file.suffixes[-2:]}
            if file.suffix.lower() == ".eval":
                yield from _guarded(file, None, "Inspect", inspect.read_eval(origin))
            elif suffixes & {".csv", ".tsv"} and (file in self._given or file.name == "outcomes.csv"):
                yield from _guarded(file, None, "outcome table", label_table.read_as_outcomes(file, self._rule))
            elif suffixes & {".csv", ".tsv"}:
                yield Finding(file, None, "", Ignored("a table: if it holds grades, pass it with --labels"))
            elif suffixes & _ARCHIVES:
                yield Finding(file, None, "", Ignored("an archive: unpack it first"))
            elif not is_prompt(file):
                yield from self._file(origin, together)
        for reader, group in together.items():
            yield from _guarded(group[0], None, reader.name, reader.read(group, Origin(group[0], self._rule)))

    def _file(self, origin: Origin, together: dict[Reader, list[Path]]) -> Iterator[Finding]:
        file, passed_over = origin.file, list[Record]()
        try:
            rest = records(file)
            for record in islice(rest, _LOOK_AHEAD):
                passed_over.append(record)
                if reader := reader_for(record.value):
                    break
            else:
                if passed_over and passed_over[0].fault:
                    yield _problem(file, passed_over[0].line, passed_over[0].fault)
                else:
                    yield Finding(file, None, "", Ignored("holds no run, grade or task"))
                return
            if reader.unit is Unit.folder:
                together[reader].append(file)
            elif reader.unit is Unit.file:
                yield from _guarded(file, None, reader.name, reader.read(_events(chain(passed_over, rest)), origin))
            else:
                for record in chain(passed_over, rest):
                    yield from _record(record, origin)
        except (InputError, *files.READ_ERRORS) as error:
            yield _problem(file, None, _cause(error))
        except RecursionError:  # Within the parser's limit, but too deep to look at.
            yield _problem(file, None, "the JSON is nested too deeply")


def _record(record: Record, origin: Origin) -> Iterator[Finding]:
    reader = reader_for(record.value)
    if reader and reader.unit is Unit.record:
        yield from _guarded(origin.file, record.line, reader.name, reader.read(record.value, origin))
    else:
        yield _problem(origin.file, record.line, record.fault or "the record holds no run, grade or task")


def _events(stream: Iterable[Record]) -> Iterator[dict[str, Any]]:
    for record in stream:
        if record.fault:  # The steps after a lost event would be miscounted.
            raise InputError(f"only part of a run: at line {record.line}, {record.fault}")
        if isinstance(record.value, dict):
            yield record.value


def _guarded(file: Path, line: int | None, name: str, found: Iterator[Found]) -> Iterator[Finding]:
    """The boundary between readers, which trust their format's layout, and files, which may not follow it."""
    try:
        for thing in found:
            yield Finding((isinstance(thing, NativeRun) and thing.file) or file, line, name, thing)
    except (EarlycallError, *files.READ_ERRORS) as error:
        yield _problem(file, line, _cause(error))
    except MISSHAPEN as error:
        yield _problem(file, line, f"it looks like {name} output, but {misshapen(error)}")


def _cause(error: Exception) -> str:
    if isinstance(error, EarlycallError):
        return str(error)
    return f"the file cannot be read: {getattr(error, 'strerror', None) or error}"


def _problem(file: Path, line: int | None, cause: str) -> Finding:
    return Finding(file, line, "", Problem(str(file), line, cause))
