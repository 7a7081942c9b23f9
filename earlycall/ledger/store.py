"""A ledger holds one row for each run of one evaluation."""

import json
import sqlite3
import time
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from earlycall.errors import InputError, StoredFormatError
from earlycall.ledger.database import FORMAT_VERSION, Database, LedgerError, version_of
from earlycall.ledger.entry import GRADABLE, Entry, Result, RunKey, Status
from earlycall.stopping.decision import Decision, Grade
from earlycall.trajectories.messages import Message
from earlycall.trajectories.types import Usage

__all__ = ["FORMAT_VERSION", "About", "Ledger", "LedgerError", "Superseded"]

_COLUMNS = tuple(Entry.model_fields)
_JSON_COLUMNS = ("call", "last", "usage", "draws")
_USAGE = TypeAdapter(tuple[Usage | None, ...])
"""It grows with the run and is written at every step, so it goes straight to JSON."""
_REPLACE = f"INSERT OR REPLACE INTO runs ({', '.join(_COLUMNS)}) VALUES ({', '.join(f':{c}' for c in _COLUMNS)})"
_BY_KEY = "WHERE task_id = ? AND rollout = ?"
# A shadow run may see only the grades that there would have been with halting on.
_TO_LEARN_FROM = """FROM runs WHERE resolved IS NOT NULL AND status != 'crashed'
    AND NOT (? AND NOT audited AND json_extract(call, '$.action') IS 'halt') ORDER BY started_at, task_id, rollout"""


class Superseded(LedgerError):
    """The ledger has something later about this run, so trying again is of no use."""


class About(NamedTuple):
    """An evaluation as a whole. None marks what nobody told the ledger."""

    agent: str | None
    benchmark: str | None
    planned_runs: int | None
    started_at: float | None
    """Of the plan or the first run, in seconds since 1970."""
    ended_at: float | None
    """Of the latest run to end."""


class Ledger:
    """Each call is one transaction on its own connection, so threads and processes can share the file.

    With `create`, a file that cannot be written is refused at once.
    """

    def __init__(self, path: Path | str, *, create: bool = False) -> None:
        self.path = Path(path).expanduser().absolute()
        self.database = Database(self.path, create=create)
        self.catch_up: Callable[[], None] = lambda: None
        """Set by a writer that runs behind, so that `entries` shows its owner what it has just recorded."""

    def evaluation(self) -> tuple[str | None, int | None]:
        """The agent's name and the number of runs planned, where the harness told them."""
        with self.database.transaction() as db:
            return tuple(db.execute("SELECT agent, planned_runs FROM evaluation").fetchone())

    def about(self) -> About:
        with self.database.transaction() as db:
            row = dict(db.execute("SELECT * FROM evaluation").fetchone())
            started, ended = db.execute("SELECT min(started_at), max(ended_at) FROM runs").fetchone()
            planned = db.execute("SELECT created_at FROM plan").fetchone() if version_of(db) > 1 else None
        benchmark = row.get("benchmark") or row["suite"]
        return About(row["agent"], benchmark, row["planned_runs"], planned[0] if planned else started, ended)

    def claim(self, agent: str, suite: str | None = None) -> None:
        """Name the agent and its set of tasks. Another evaluation's runs would replace these, and mix their grades."""
        with self.database.transaction(write=True) as db:
            db.execute("UPDATE evaluation SET agent = coalesce(agent, ?), suite = coalesce(suite, ?)", (agent, suite))
            owners = db.execute("SELECT agent, suite FROM evaluation").fetchone()
            for owner, name in zip(owners, (agent, suite), strict=True):
                if name not in (owner, None):
                    raise InputError(f"{self.path} holds runs of {owner!r}, not {name!r}: give each its own ledger")

    def name_benchmark(self, name: str) -> None:
        """For reports. The first name stays."""
        with self.database.transaction(write=True) as db:
            db.execute("UPDATE evaluation SET benchmark = coalesce(benchmark, ?)", (name,))

    def plan(self, runs: int) -> None:
        """Note how many runs a full pass has."""
        with self.database.transaction(write=True) as db:
            db.execute("UPDATE evaluation SET planned_runs = max(coalesce(planned_runs, 0), ?)", (runs,))

    def enter(self, entry: Entry) -> int:
        """Start a run in place of any earlier attempt. Gives its attempt number."""
        with self.database.transaction(write=True) as db:
            entry = _after(self._find(db, entry.key), entry)
            db.execute(f"DELETE FROM transcripts {_BY_KEY}", entry.key)
            db.execute(_REPLACE, _to_row(entry))
        return entry.attempt

    def grades(self, shadow: bool = False) -> list[tuple[str, str, bool, int]]:
        """The task, rollout, outcome and steps of each run that a model may learn from, in the order of starting."""
        with self.database.transaction() as db:
            rows = db.execute(f"SELECT task_id, rollout, resolved, steps {_TO_LEARN_FROM}", (shadow,)).fetchall()
        return [(task_id, rollout, bool(resolved), steps) for task_id, rollout, resolved, steps in rows]

    def begin(self, entry: Entry) -> tuple[int, list[Grade]]:
        """`enter` a run, and also give the grades known now, with their evidence."""
        attempt = self.enter(entry)
        with self.database.transaction() as db:
            rows = db.execute(f"SELECT task_id, resolved, steps, last {_TO_LEARN_FROM}", (entry.shadow,)).fetchall()
        return attempt, [
            Grade(task_id=task_id, resolved=resolved, steps=steps, evidence=_evidence(last))
            for task_id, resolved, steps, last in rows
        ]

    def save(self, entry: Entry, messages: Sequence[Message] | None = None) -> None:
        """Write a run's present state, unless a later attempt has taken its place. A grade given meanwhile stands."""
        transcript = _packed(messages)
        with self.database.transaction(write=True) as db:
            query = f"SELECT attempt, status, failures, earlier_usd, resolved FROM runs {_BY_KEY}"
            stored = db.execute(query, entry.key).fetchone()
            if stored is None or stored["attempt"] != entry.attempt:
                raise Superseded(f"rollout {entry.rollout} of {entry.task_id} was started again by another worker")
            if entry.resolved is None and stored["resolved"] is not None and (graded := self._find(db, entry.key)):
                if entry.status not in GRADABLE:
                    raise Superseded(f"rollout {entry.rollout} of {entry.task_id} has been graded meanwhile")
                cost_usd = graded.cost_usd if entry.cost_usd is None else None
                entry = entry.graded(Result(graded.resolved, graded.reward, cost_usd, graded.category))
            failures = stored["failures"] + (entry.status is Status.CRASHED and stored["status"] != Status.CRASHED)
            db.execute(_REPLACE, _to_row(entry) | {"failures": failures, "earlier_usd": stored["earlier_usd"]})
            _keep_transcript(db, entry.key, transcript)

    def adopt(self, entry: Entry, messages: Sequence[Message] | None = None) -> bool:
        """Enter a run that ended while the ledger was out of reach. Says whether it was lacking.

        It completes an attempt that is still marked as running, and follows one that crashed ungraded.
        """
        transcript = _packed(messages)
        with self.database.transaction(write=True) as db:
            stored = self._find(db, entry.key)
            if stored and stored.status is Status.RUNNING:
                kept = {name: getattr(stored, name) for name in ("attempt", "earlier_usd", "started_at")}
                noted = ("shadow", "audited", "call", "last", "draws", "errors", "error", "category")
                kept |= {name: getattr(entry, name) or getattr(stored, name) for name in noted}
                entry = entry.model_copy(update=kept | {"failures": stored.failures + (entry.status is Status.CRASHED)})
            elif stored is None or (_is_ungraded_crash(stored) and entry.status is not Status.CRASHED):
                entry = _after(stored, entry)
            else:
                return False
            db.execute(f"DELETE FROM transcripts {_BY_KEY}", entry.key)
            db.execute(_REPLACE, _to_row(entry))
            _keep_transcript(db, entry.key, transcript)
        return True

    def grade(self, grades: Mapping[RunKey, bool | float | Result]) -> int:
        """Record real outcomes, and say how many counted. Those of halted and unfinished runs never do."""
        results, counted = {key: Result.of(grade) for key, grade in grades.items()}, 0
        with self.database.transaction(write=True) as db:
            for key, result in results.items():
                if (stored := self._find(db, key)) and stored.status in GRADABLE:
                    db.execute(_REPLACE, _to_row(stored.graded(result)))
                    counted += 1
        return counted

    def record(self, results: Mapping[RunKey, Result], receipts: Sequence[str] = (), *, counted: bool = True) -> bool:
        """Enter results, also of runs that no monitor watched. One with no grade is a failure, if `counted`.

        `receipts` name what the results were read from. If the ledger has one of them already, another process was
        first: nothing is written, and the answer is False. A grade for a run that was only skipped is left out.
        """
        results = {key: Result.of(result) for key, result in results.items()}
        with self.database.transaction(write=True) as db:
            if any(_has_receipt(db, one) for one in receipts):
                return False
            db.executemany("INSERT OR IGNORE INTO receipts VALUES (?)", ((one,) for one in receipts))
            for key, result in results.items():
                stored = self._find(db, key)
                if stored is None and result.resolved is not None and _has_receipt(db, _skip_receipt(key)):
                    continue
                if entry := with_result(stored, key, result, counted):
                    db.execute(_REPLACE, _to_row(entry))
        return True

    def note_skip(self, key: RunKey) -> None:
        """The agent was turned away. Its harness may grade that as a failure, which a later batch must not inherit."""
        self.record({}, [_skip_receipt(key)])

    def was_skipped(self, key: RunKey) -> bool:
        """And has not been made since."""
        with self.database.transaction() as db:
            return version_of(db) > 1 and self._find(db, key) is None and _has_receipt(db, _skip_receipt(key))

    def receipts(self) -> set[str]:
        with self.database.transaction() as db:
            return {row[0] for row in db.execute("SELECT receipt FROM receipts")} if version_of(db) > 1 else set()

    def forget(self, keys: Iterable[RunKey]) -> None:
        """Drop runs that the harness has thrown away, and will run again under another name."""
        with self.database.transaction(write=True) as db:
            for key in keys:
                db.execute(f"DELETE FROM runs {_BY_KEY}", key)
                db.execute(f"DELETE FROM transcripts {_BY_KEY}", key)

    def entry(self, key: RunKey) -> Entry | None:
        with self.database.transaction() as db:
            return self._find(db, key)

    def entries(self) -> list[Entry]:
        """Every run, in the order in which they started."""
        self.catch_up()
        with self.database.transaction() as db:
            rows = db.execute("SELECT * FROM runs ORDER BY started_at, task_id, rollout").fetchall()
        return [self._from_row(row) for row in rows]

    def messages(self, key: RunKey) -> list[dict[str, Any]] | None:
        with self.database.transaction() as db:
            row = db.execute(f"SELECT messages FROM transcripts {_BY_KEY}", key).fetchone()
        try:
            return json.loads(zlib.decompress(row[0])) if row else None
        except (zlib.error, ValueError) as error:
            raise StoredFormatError(f"{self.path} is damaged: the messages of {key[0]} cannot be read") from error

    def _find(self, db: sqlite3.Connection, key: RunKey) -> Entry | None:
        row = db.execute(f"SELECT * FROM runs {_BY_KEY}", key).fetchone()
        return row and self._from_row(row)

    def _from_row(self, row: sqlite3.Row) -> Entry:
        fields = {"failures": int(row["status"] == Status.CRASHED), **dict(row)}  # Version 1 has no such column.
        try:
            return Entry.model_validate(fields | {c: json.loads(fields[c]) for c in _JSON_COLUMNS if fields.get(c)})
        except ValueError as error:
            raise StoredFormatError(f"{self.path} is damaged: one of its runs cannot be read") from error


def _after(earlier: Entry | None, entry: Entry) -> Entry:
    """The entry as the next attempt. What the earlier ones cost, and how often they failed, is carried on."""
    carried = {
        "attempt": earlier.attempt + 1 if earlier else 1,
        "failures": (earlier.failures if earlier else 0) + (entry.status is Status.CRASHED),
        "earlier_usd": earlier and earlier.spent_usd,
        "category": entry.category or (earlier and earlier.category),
    }
    return entry.model_copy(update=carried)


def with_result(stored: Entry | None, key: RunKey, result: Result, counted: bool = True) -> Entry | None:
    """What `Ledger.record` makes of a run. None where the result changes nothing."""
    failed = result.resolved is None
    if stored is None or _is_ungraded_crash(stored):
        status, now = Status.CRASHED if failed else Status.FINISHED, time.time()
        entry = Entry(task_id=key[0], rollout=key[1], status=status, ending=result.cause, started_at=now, ended_at=now)
        entry = _after(stored, entry.graded(result))
        return entry.model_copy(update={"failures": entry.failures - (failed and not counted)})
    if not failed:
        return stored.graded(result) if stored.status in GRADABLE else None
    if stored.resolved is None and stored.status is not Status.HALTED:  # The run stands, but its grading failed.
        return stored.model_copy(update={"failures": stored.failures + counted})
    return None


def _skip_receipt(key: RunKey) -> str:
    return f"skipped:{json.dumps(key)}"


def _has_receipt(db: sqlite3.Connection, receipt: str) -> bool:
    return bool(db.execute("SELECT 1 FROM receipts WHERE receipt = ?", (receipt,)).fetchone())


def _is_ungraded_crash(entry: Entry) -> bool:
    return entry.status is Status.CRASHED and entry.resolved is None


def _packed(messages: Sequence[Message] | None) -> bytes | None:
    return None if messages is None else zlib.compress(json.dumps(messages, default=str).encode())


def _keep_transcript(db: sqlite3.Connection, key: RunKey, transcript: bytes | None) -> None:
    if transcript:
        db.execute("INSERT OR REPLACE INTO transcripts VALUES (?, ?, ?)", (*key, transcript))


def _to_row(entry: Entry) -> dict[str, Any]:
    row = entry.model_dump(mode="json", exclude={"usage"})
    texts = {column: json.dumps(row[column]) for column in _JSON_COLUMNS if row.get(column) is not None}
    return row | texts | {"usage": _USAGE.dump_json(entry.usage).decode()}


def _evidence(decision: str | None) -> dict[str, float]:
    return Decision.model_validate_json(decision).evidence if decision else {}
