"""The SQLite file that holds one row for each run of one evaluation."""

import json
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from earlycall.errors import EarlycallError, InputError, StoredFormatError, require_format
from earlycall.ledger.entry import GRADABLE, Entry, RunKey
from earlycall.stopping.decision import Decision, Grade
from earlycall.trajectories.messages import Message

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"ECal")
LOCK_TIMEOUT_S = 15.0

_SCHEMA = (
    "CREATE TABLE evaluation (agent TEXT, suite TEXT, planned_runs INTEGER)",
    "INSERT INTO evaluation VALUES (NULL, NULL, NULL)",
    """CREATE TABLE runs (
        task_id TEXT NOT NULL, rollout TEXT NOT NULL, attempt INTEGER NOT NULL, status TEXT NOT NULL,
        shadow INTEGER NOT NULL, audited INTEGER NOT NULL, steps INTEGER NOT NULL, resolved INTEGER,
        errors INTEGER NOT NULL, error TEXT, ending TEXT, source TEXT, started_at REAL NOT NULL, ended_at REAL,
        call TEXT, last TEXT, usage TEXT NOT NULL,
        PRIMARY KEY (task_id, rollout), CHECK (status != 'halted' OR resolved IS NULL))""",
    """CREATE TABLE transcripts (
        task_id TEXT NOT NULL, rollout TEXT NOT NULL, messages BLOB NOT NULL, PRIMARY KEY (task_id, rollout))""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_COLUMNS = tuple(Entry.model_fields)
_JSON_COLUMNS = ("call", "last", "usage")
_REPLACE = f"INSERT OR REPLACE INTO runs ({', '.join(_COLUMNS)}) VALUES ({', '.join(f':{c}' for c in _COLUMNS)})"
_BY_KEY = "WHERE task_id = ? AND rollout = ?"


class LedgerError(EarlycallError):
    """The ledger could not be read or written."""


class Ledger:
    """Each call is one transaction on its own connection, so threads and processes can share the file."""

    def __init__(self, path: Path | str, *, create: bool = False) -> None:
        self.path = Path(path).expanduser().absolute()
        self._lock = threading.Lock()  # SQLite's own lock polls, which starves some threads when many write.
        if create:
            self._create()
        elif not self.path.is_file():
            raise InputError(f"there is no ledger at {self.path}")
        with self._transaction() as db:
            if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
                raise StoredFormatError(f"{self.path} is not an earlycall ledger")
            require_format(str(self.path), db.execute("PRAGMA user_version").fetchone()[0], FORMAT_VERSION)

    def evaluation(self) -> tuple[str | None, int | None]:
        """The agent's name and the number of runs planned, where the harness told them."""
        with self._transaction() as db:
            return tuple(db.execute("SELECT agent, planned_runs FROM evaluation").fetchone())

    def claim(self, agent: str, suite: str | None = None) -> None:
        """Name the agent and its set of tasks. Another evaluation's runs would replace these, and mix their grades."""
        with self._transaction(write=True) as db:
            db.execute("UPDATE evaluation SET agent = coalesce(agent, ?), suite = coalesce(suite, ?)", (agent, suite))
            owners = db.execute("SELECT agent, suite FROM evaluation").fetchone()
            for owner, name in zip(owners, (agent, suite), strict=True):
                if name not in (owner, None):
                    raise InputError(f"{self.path} holds runs of {owner!r}, not {name!r}: give each its own ledger")

    def plan(self, runs: int) -> None:
        with self._transaction(write=True) as db:
            db.execute("UPDATE evaluation SET planned_runs = max(coalesce(planned_runs, 0), ?)", (runs,))

    def begin(self, entry: Entry) -> tuple[int, list[Grade]]:
        """Start a run in place of any earlier attempt. Gives its attempt number, and the grades known now."""
        with self._transaction(write=True) as db:
            earlier = db.execute(f"SELECT attempt FROM runs {_BY_KEY}", entry.key).fetchone()
            attempt = earlier[0] + 1 if earlier else 1
            db.execute(f"DELETE FROM transcripts {_BY_KEY}", entry.key)
            db.execute(_REPLACE, _to_row(entry) | {"attempt": attempt})
            rows = db.execute(
                # A shadow run may see only the grades that there would have been with halting on.
                """SELECT task_id, resolved, steps, last FROM runs WHERE resolved IS NOT NULL AND status != 'crashed'
                AND NOT (? AND NOT audited AND json_extract(call, '$.action') IS 'halt')
                ORDER BY started_at, task_id, rollout""",
                (entry.shadow,),
            ).fetchall()
        return attempt, [
            Grade(task_id=task_id, resolved=resolved, steps=steps, evidence=_evidence(last))
            for task_id, resolved, steps, last in rows
        ]

    def save(self, entry: Entry, messages: Sequence[Message] | None = None) -> None:
        """Write a run's present state, unless a later attempt has taken its place."""
        transcript = None if messages is None else zlib.compress(json.dumps(messages, default=str).encode())
        with self._transaction(write=True) as db:
            current = db.execute(f"SELECT attempt FROM runs {_BY_KEY}", entry.key).fetchone()
            if current is None or current[0] != entry.attempt:
                raise LedgerError(f"rollout {entry.rollout} of {entry.task_id} was started again by another worker")
            db.execute(_REPLACE, _to_row(entry))
            if transcript:
                db.execute("INSERT OR REPLACE INTO transcripts VALUES (?, ?, ?)", (*entry.key, transcript))

    def grade(self, grades: Mapping[RunKey, bool]) -> int:
        """Record real outcomes, and say how many counted. Those of halted and unfinished runs never do."""
        statement = f"UPDATE runs SET resolved = ? {_BY_KEY} AND status IN ({', '.join('?' * len(GRADABLE))})"
        with self._transaction(write=True) as db:
            return db.executemany(statement, [(value, *key, *GRADABLE) for key, value in grades.items()]).rowcount

    def forget(self, keys: Iterable[RunKey]) -> None:
        """Drop runs that the harness has thrown away, and will run again under another name."""
        with self._transaction(write=True) as db:
            for key in keys:
                db.execute(f"DELETE FROM runs {_BY_KEY}", key)
                db.execute(f"DELETE FROM transcripts {_BY_KEY}", key)

    def entries(self) -> list[Entry]:
        """Every run, in the order in which they started."""
        with self._transaction() as db:
            rows = db.execute("SELECT * FROM runs ORDER BY started_at, task_id, rollout").fetchall()
        try:
            return [_from_row(row) for row in rows]
        except ValueError as error:
            raise StoredFormatError(f"{self.path} is damaged: one of its runs cannot be read") from error

    def messages(self, key: RunKey) -> list[dict[str, Any]] | None:
        with self._transaction() as db:
            row = db.execute(f"SELECT messages FROM transcripts {_BY_KEY}", key).fetchone()
        try:
            return json.loads(zlib.decompress(row[0])) if row else None
        except (zlib.error, ValueError) as error:
            raise StoredFormatError(f"{self.path} is damaged: the messages of {key[0]} cannot be read") from error

    def _create(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise LedgerError(f"cannot make the ledger {self.path}: {error}") from error
        with self._transaction(write=True, mode="rwc") as db:
            if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
                for statement in _SCHEMA:
                    db.execute(statement)

    @contextmanager
    def _transaction(self, *, write: bool = False, mode: str = "rw") -> Iterator[sqlite3.Connection]:
        # The default rollback journal, unlike WAL, leaves all committed runs in the one file that users copy.
        if not self._lock.acquire(timeout=LOCK_TIMEOUT_S):
            raise LedgerError(f"cannot use the ledger {self.path}: database is locked")
        try:
            uri = f"{self.path.as_uri()}?mode={mode}"
            with closing(sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_S, isolation_level=None)) as db:
                db.row_factory = sqlite3.Row
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield db
                db.execute("COMMIT")
        except sqlite3.Error as error:
            raise LedgerError(f"cannot use the ledger {self.path}: {error}") from error
        finally:
            self._lock.release()


def _to_row(entry: Entry) -> dict[str, Any]:
    row = entry.model_dump(mode="json")
    return row | {column: json.dumps(row[column]) for column in _JSON_COLUMNS if row[column] is not None}


def _from_row(row: sqlite3.Row) -> Entry:
    return Entry.model_validate(dict(row) | {column: json.loads(row[column] or "null") for column in _JSON_COLUMNS})


def _evidence(decision: str | None) -> dict[str, float]:
    return Decision.model_validate_json(decision).evidence if decision else {}
