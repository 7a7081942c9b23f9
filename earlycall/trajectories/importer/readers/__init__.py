"""One reader for each format. To add one, write a module with `recognises` and `read`, and list it in READERS."""

from collections.abc import Callable, Iterator
from enum import Enum, auto
from types import ModuleType
from typing import Any, NamedTuple

from earlycall.trajectories.importer.findings import Found, Origin
from earlycall.trajectories.importer.readers import (
    atif,
    claude_code,
    codex_exec,
    codex_rollout,
    conversation,
    inspect,
    leaderboard,
    message_list,
    mini_swe_agent,
    mlflow_trace,
    opencode,
    openhands,
    swe_agent,
    swe_bench_report,
    swe_bench_task,
    tau2,
    toolathlon,
)


class Unit(Enum):
    """What `read` is given."""

    record = auto()
    """One record."""
    file = auto()
    """The records of a file, which together are one run."""
    folder = auto()
    """The paths of all the files in a folder that the reader recognised."""


class Reader(NamedTuple):
    name: str
    unit: Unit
    recognises: Callable[[dict[str, Any]], bool]
    read: Callable[[Any, Origin], Iterator[Found]]


def _reader(name: str, unit: Unit, module: ModuleType) -> Reader:
    return Reader(name, unit, module.recognises, module.read)


READERS = (  # The first that recognises a record reads it, so general forms come last.
    _reader("mini-swe-agent", Unit.record, mini_swe_agent),
    _reader("SWE-agent", Unit.record, swe_agent),
    _reader("OpenHands", Unit.folder, openhands),
    _reader("ATIF", Unit.record, atif),
    _reader("Claude Code", Unit.file, claude_code),
    _reader("Codex rollout", Unit.file, codex_rollout),
    _reader("Codex exec", Unit.file, codex_exec),
    _reader("OpenCode", Unit.file, opencode),
    _reader("Toolathlon", Unit.record, toolathlon),
    _reader("tau2-bench", Unit.record, tau2),
    _reader("Inspect", Unit.record, inspect),
    _reader("MLflow trace", Unit.record, mlflow_trace),
    _reader("message list", Unit.record, message_list),
    _reader("message list", Unit.file, conversation),
    _reader("SWE-bench task", Unit.record, swe_bench_task),
    _reader("leaderboard details", Unit.record, leaderboard),
    _reader("SWE-bench report", Unit.record, swe_bench_report),
)


def reader_for(record: Any) -> Reader | None:
    if isinstance(record, list):
        return next(r for r in READERS if r.read is message_list.read) if message_list.is_chat(record) else None
    return next((reader for reader in READERS if reader.recognises(record)), None) if isinstance(record, dict) else None
