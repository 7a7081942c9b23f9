"""Reads a benchmark folder. Whatever cannot be read becomes a Problem, and the rest still loads."""

import csv
import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

import orjson
import zstandard

from earlycall.errors import InputError, StoredFormatError, require_format
from earlycall.trajectories.messages import split_messages
from earlycall.trajectories.types import Outcome, Problem, Reference, Run

FORMAT_VERSION = 1
MANIFEST = "benchmark.json"
SUFFIXES = (".jsonl", ".jsonl.gz", ".jsonl.zst")

T = TypeVar("T")


class BenchmarkFolder:
    """Runs are streamed, so memory does not grow with the folder. `problems` fills as reading goes on."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.problems: list[Problem] = []
        if not self.path.is_dir():
            raise InputError(f"{self.path} is not a folder")
        self._check_version()
        if not (self.run_files() or self._task_files() or (self.path / "outcomes.csv").is_file()):
            raise InputError(
                f"{self.path} has no runs/*.jsonl, tasks.jsonl or outcomes.csv: make it with `earlycall import`"
            )

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def run_files(self) -> list[Path]:
        return sorted(file for file in self.path.glob("runs/*") if file.name.lower().endswith(SUFFIXES))

    def runs(self) -> Iterator[Run]:
        seen: set[tuple[str, str, str]] = set()

        def parse_new(record: dict[str, Any]) -> Run:
            run = parse_run(record)
            key = (run.agent, run.task_id, run.rollout)
            if key in seen:
                raise InputError(f"repeats rollout {run.rollout} of {run.agent} on {run.task_id}")
            seen.add(key)
            return run

        for file in self.run_files():
            yield from self._records(file, parse_new)

    def references(self) -> dict[str, Reference]:
        return {task.task_id: task for file in self._task_files() for task in self._records(file, parse_reference)}

    def outcomes(self) -> list[Outcome]:
        file = self.path / "outcomes.csv"
        if not file.is_file():
            return []
        with file.open(encoding="utf-8-sig", newline="") as stream:
            return [
                Outcome(
                    row["agent"],
                    row["task_id"],
                    row["resolved"].lower() in ("1", "true"),
                    int(row["steps"]) if row.get("steps") else None,
                    float(row["cost_usd"]) if row.get("cost_usd") else None,
                )
                for row in csv.DictReader(stream)
            ]

    def _task_files(self) -> list[Path]:
        return [file for suffix in SUFFIXES if (file := self.path / f"tasks{suffix}").is_file()]

    def _check_version(self) -> None:
        manifest = self.path / MANIFEST
        if not manifest.is_file():  # A folder that users put together themselves is version 1.
            return
        try:
            version = orjson.loads(manifest.read_bytes())["format_version"]
        except (orjson.JSONDecodeError, KeyError, TypeError) as error:
            raise StoredFormatError(f"{manifest} is damaged: it should hold a format_version") from error
        require_format(str(manifest), version, FORMAT_VERSION)

    def _records(self, file: Path, parse: Callable[[dict[str, Any]], T]) -> Iterator[T]:
        name, number = str(file.relative_to(self.path)), 0
        try:
            with open_binary(file) as stream:
                for number, line in enumerate(stream, 1):
                    if line.isspace():
                        continue
                    try:
                        record = orjson.loads(line.removeprefix(b"\xef\xbb\xbf"))
                        if not isinstance(record, dict):
                            raise InputError("the line is not a JSON object")
                        yield parse(record)
                    except (orjson.JSONDecodeError, InputError) as error:
                        self.problems.append(Problem(name, number, str(error)))
        except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
            self.problems.append(Problem(name, number + 1, f"the file is unreadable from here on: {error}"))


def open_binary(file: Path) -> IO[bytes]:
    """Open a file for reading, decompressed according to its suffix."""
    if file.suffix.lower() == ".zst":
        return io.BufferedReader(zstandard.open(file, "rb"), 1 << 20)
    return gzip.open(file, "rb") if file.suffix.lower() == ".gz" else file.open("rb")  # type: ignore[return-value]


def parse_run(record: dict[str, Any]) -> Run:
    resolved = record.get("resolved")
    if resolved not in (True, False, None):
        raise InputError("resolved must be true, false or null")
    prompt, steps = split_messages(record.get("messages"))
    rollout = "0" if record.get("rollout") is None else _name(record, "rollout")
    label = None if resolved is None else bool(resolved)
    return Run(_name(record, "task_id"), _name(record, "agent"), rollout, label, prompt, steps)


def parse_reference(record: dict[str, Any]) -> Reference:
    return Reference(
        task_id=_name(record, "instance_id"),
        patch=str(record.get("patch") or ""),
        test_patch=str(record.get("test_patch") or ""),
        fail_to_pass=_test_names(record, "FAIL_TO_PASS"),
        pass_to_pass=_test_names(record, "PASS_TO_PASS"),
        problem_statement=str(record.get("problem_statement") or ""),
    )


def _name(record: dict[str, Any], key: str) -> str:
    value = record.get(key)
    if not isinstance(value, str | int) or value == "":
        raise InputError(f"{key} is missing, or is not text")
    return str(value)


def _test_names(record: dict[str, Any], key: str) -> tuple[str, ...]:
    names = record.get(key) or []
    if isinstance(names, str):  # SWE-bench stores these lists as JSON text.
        names = orjson.loads(names)
    if not isinstance(names, list):
        raise InputError(f"{key} must be a list of test names")
    return tuple(map(str, names))
