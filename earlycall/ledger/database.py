"""The SQLite file behind a ledger: its tables, their versions, and transactions on it."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from earlycall.errors import EarlycallError, InputError, StoredFormatError, require_format

APPLICATION_ID = int.from_bytes(b"ECal")
LOCK_TIMEOUT_S = 15.0

_VERSION_1 = (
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
)
_VERSION_2 = (
    "ALTER TABLE evaluation ADD COLUMN benchmark TEXT",
    "ALTER TABLE runs ADD COLUMN reward REAL CHECK (reward BETWEEN 0 AND 1)",
    "ALTER TABLE runs ADD COLUMN cost_usd REAL CHECK (cost_usd >= 0)",
    "ALTER TABLE runs ADD COLUMN category TEXT",
    "ALTER TABLE runs ADD COLUMN draws TEXT NOT NULL DEFAULT '[]'",
    "ALTER TABLE runs ADD COLUMN failures INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD COLUMN earlier_usd REAL",
    "UPDATE runs SET failures = 1 WHERE status = 'crashed'",
    """CREATE TABLE plan (
        id TEXT NOT NULL, created_at REAL NOT NULL, options TEXT NOT NULL, attempts INTEGER NOT NULL,
        revision INTEGER NOT NULL, state BLOB NOT NULL, history BLOB NOT NULL)""",
    """CREATE TABLE asked (
        task_id TEXT NOT NULL, rollout TEXT NOT NULL, batch INTEGER NOT NULL, asked_at REAL NOT NULL,
        chance REAL NOT NULL, failures_allowed INTEGER NOT NULL, PRIMARY KEY (task_id, rollout))""",
    "CREATE TABLE receipts (receipt TEXT PRIMARY KEY)",
)
_MIGRATIONS = (_VERSION_1, _VERSION_2)
FORMAT_VERSION = len(_MIGRATIONS)


class LedgerError(EarlycallError):
    """The ledger could not be read or written."""


class Database:
    """Reading leaves an older format as it is. The first write migrates it, in that write's own transaction."""

    def __init__(self, path: Path, *, create: bool) -> None:
        self.path = path
        self._lock = threading.Lock()  # SQLite's own lock polls, which starves some threads when many write.
        if path.is_dir():
            raise InputError(f"{path} is a folder, and a ledger is a file")
        if create:
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise LedgerError(f"cannot make the ledger {path}: {error}") from error
            with self.transaction(write=True, create=True):
                pass
            self.require_writable()
        elif not path.is_file():
            raise InputError(f"there is no ledger at {path}")
        else:
            with self.transaction() as db:
                self._checked_version(db)

    def require_writable(self) -> None:
        # Only a real write finds a read-only file, a folder that takes no journal, or a full disk.
        with self.transaction(write=True) as db:
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            db.rollback()

    @contextmanager
    def transaction(self, *, write: bool = False, create: bool = False) -> Iterator[sqlite3.Connection]:
        # The default rollback journal, unlike WAL, leaves all committed runs in the one file that users copy.
        if not self._lock.acquire(timeout=LOCK_TIMEOUT_S):
            raise LedgerError(f"cannot use the ledger {self.path}: database is locked")
        try:
            uri = f"{self.path.as_uri()}?mode={'rwc' if create else 'rw'}"
            with closing(sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT_S, isolation_level=None)) as db:
                db.row_factory = sqlite3.Row
                db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                if write:
                    is_new = create and not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
                    _migrate(db, 0 if is_new else self._checked_version(db))
                yield db
                db.commit()
        except sqlite3.Error as error:
            raise LedgerError(f"cannot {'write' if write else 'use'} the ledger {self.path}: {error}") from error
        finally:
            self._lock.release()

    def _checked_version(self, db: sqlite3.Connection) -> int:
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise StoredFormatError(f"{self.path} is not an earlycall ledger")
        require_format(str(self.path), version_of(db), FORMAT_VERSION)
        return version_of(db)


def version_of(db: sqlite3.Connection) -> int:
    return db.execute("PRAGMA user_version").fetchone()[0]


def is_ledger(path: Path) -> bool:
    """By the file's header."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(72)
    return header.startswith(b"SQLite format 3\0") and int.from_bytes(header[68:]) == APPLICATION_ID


def _migrate(db: sqlite3.Connection, found: int) -> None:
    for version, statements in enumerate(_MIGRATIONS[found:], found + 1):
        for statement in statements:
            db.execute(statement)
        db.execute(f"PRAGMA user_version = {version}")
