"""A plan or a check that lives in a ledger. numpy is imported only once a plan is worked out."""

import json
import sqlite3
import threading
import time
import uuid
import zlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from earlycall.errors import InputError, StoredFormatError
from earlycall.ledger.database import version_of
from earlycall.ledger.entry import Result, RunKey, Status, known_sum
from earlycall.ledger.store import Ledger

if TYPE_CHECKING:
    from earlycall.planning import History, Plan

DEFAULT_ATTEMPTS = 3

_RESULTS = """
    SELECT task_id, rollout, CASE WHEN resolved IS NOT NULL THEN coalesce(reward, resolved) END, earlier_usd,
        coalesce(cost_usd, (SELECT sum(json_extract(value, '$.cost_usd')) FROM json_each(usage))), draws
    FROM (SELECT task_id, rollout FROM runs UNION SELECT task_id, rollout FROM asked)
    LEFT JOIN runs USING (task_id, rollout) LEFT JOIN asked USING (task_id, rollout)
    WHERE resolved IS NOT NULL OR status = 'halted' OR coalesce(failures, 0) >= failures_allowed"""
_ASKED = """
    SELECT task_id, rollout, batch, asked_at, status, resolved IS NOT NULL OR status IS 'halted',
        coalesce(failures, 0), failures_allowed, ending
    FROM asked LEFT JOIN runs USING (task_id, rollout) ORDER BY batch, asked.rowid"""


class AskedRun(NamedTuple):
    task_id: str
    rollout: str
    batch: int
    asked_at: float
    status: Status | None
    """None if it has not started."""
    settled: bool
    """Whether it is graded or halted."""
    failures: int
    failures_allowed: int
    ending: str | None

    @property
    def key(self) -> RunKey:
        return self.task_id, self.rollout

    @property
    def given_up(self) -> bool:
        return not self.settled and self.failures >= self.failures_allowed

    @property
    def awaited(self) -> bool:
        return not self.settled and not self.given_up


class StoredPlan:
    """The ledger's runs are the plan's results, whoever wrote them. Threads and processes can share one."""

    def __init__(self, ledger: Ledger) -> None:
        with ledger.database.transaction() as db:
            if (row := _heading(db)) is None:
                raise InputError(f"{ledger.path} holds no plan")
        self.ledger = ledger
        self.id: str = row["id"]
        self.created_at: float = row["created_at"]
        self.options: dict[str, Any] = json.loads(row["options"])
        """What the plan was started with, to tell a rerun of the same command from a different one."""
        self._lock = threading.Lock()
        self._latest: tuple[object, Plan] | None = None

    @classmethod
    def of(cls, ledger: Ledger) -> Self | None:
        with ledger.database.transaction() as db:
            found = _heading(db)
        return cls(ledger) if found else None

    @classmethod
    def create(
        cls, ledger: Ledger, plan: "Plan", options: Mapping[str, Any] | None = None, attempts: int = DEFAULT_ATTEMPTS
    ) -> Self:
        """Store a plan that has asked for nothing yet. If the ledger has a plan by now, that one is kept."""
        if plan.batches:
            raise InputError("a plan is stored before its first batch")
        state, history = _state_of(plan), _packed(plan.history.to_dict())
        with ledger.database.transaction(write=True) as db:
            if _heading(db) is None:
                if db.execute("SELECT 1 FROM runs").fetchone():
                    raise InputError(f"{ledger.path} holds runs that were made with no plan: give a new --ledger")
                row = uuid.uuid4().hex, time.time(), json.dumps(dict(options or {})), attempts, 0, state, history
                db.execute("INSERT INTO plan VALUES (?, ?, ?, ?, ?, ?, ?)", row)
                named = len(plan.runs), plan.history.name or None
                db.execute("UPDATE evaluation SET planned_runs = ?, benchmark = coalesce(benchmark, ?)", named)
        return cls(ledger)

    @property
    def batches_folder(self) -> Path:
        """Where `--exec` keeps grades until they are recorded. A new plan at the same path has another."""
        return self.ledger.path.with_name(f"{self.ledger.path.name}-{self.id[:8]}")

    @cached_property
    def history(self) -> "History":
        """As it was when the plan began, whatever has become of its source."""
        from earlycall.planning import History

        with self.ledger.database.transaction() as db:
            packed = db.execute("SELECT history FROM plan").fetchone()[0]
        return History.from_dict(self._unpacked(packed), f"the history in {self.ledger.path}")

    def current(self, grades: Mapping[RunKey, Result] | None = None) -> "Plan":
        """The plan with every result so far, and with `grades` that are not stored. Read it; do not change it."""
        if not grades:
            return self._load()[1]
        plan = self._restored(*self._read()[1:])
        for key, result in grades.items():
            if result.resolved is not None:
                reward = float(result.resolved) if result.reward is None else result.reward
                entry = self.ledger.entry(key)
                graded = entry and entry.graded(result)
                draws = [draw.model_dump() for draw in graded.draws] if graded else []
                costs = (graded.earlier_usd, graded.attempt_usd) if graded else (None, result.cost_usd)
                _tell(plan, key, reward, *costs, draws)
        return plan

    def next_batch(self) -> list[RunKey]:
        """The runs that await a result, and a new batch if there are none. Empty when the plan is done."""
        while not (awaited := self.awaited()):
            revision, state, results = self._read()
            plan = self._restored(state, results)
            if plan.done:
                return []
            batches = plan.batches
            if not plan.next_batch():  # The last round drew no run, but it raised chances and ended the plan.
                self._store_batch(plan, revision)
                return []
            if plan.batches == batches and not self.awaited() and self._read()[2] == results:
                raise StoredFormatError(f"{self.ledger.path} is damaged: it lacks runs that its plan asked for")
            if plan.batches > batches:
                self._store_batch(plan, revision)
        return awaited

    def awaited(self) -> list[RunKey]:
        """Asked for, and neither graded, halted nor given up. This draws nothing."""
        return [run.key for run in self.asked() if run.awaited]

    def asked(self) -> list[AskedRun]:
        with self.ledger.database.transaction() as db:
            rows = db.execute(_ASKED).fetchall()
        return [
            AskedRun(task_id, rollout, batch, at, status and Status(status), bool(settled), *rest)
            for task_id, rollout, batch, at, status, settled, *rest in rows
        ]

    def record(self, task_id: str, rollout: str, reward: float, cost_usd: float | None = None) -> None:
        """Enter a graded run. A run under a monitor needs only its grade."""
        self.ledger.record({self._key(task_id, rollout): Result.of(reward, cost_usd)})

    def fail(self, task_id: str, rollout: str, cause: str, cost_usd: float | None = None) -> None:
        """Count an attempt that gave no grade. The run is asked for again until its attempts are used up."""
        self.ledger.record({self._key(task_id, rollout): Result(None, cost_usd=cost_usd, cause=cause)})

    def give_up(self, runs: Iterable[RunKey]) -> None:
        """Go on without these grades. The interval allows for any result on them, until one arrives."""
        keys = [self._key(*run) for run in runs]
        with self.ledger.database.transaction(write=True) as db:
            db.executemany("UPDATE asked SET failures_allowed = 0 WHERE task_id = ? AND rollout = ?", keys)

    def retry(self) -> None:
        """Ask again for the runs that were given up."""
        fresh = [(run.failures, *run.key) for run in self.asked() if run.given_up]
        statement = "UPDATE asked SET failures_allowed = ? + (SELECT attempts FROM plan)"
        with self.ledger.database.transaction(write=True) as db:
            db.executemany(f"{statement} WHERE task_id = ? AND rollout = ?", fresh)

    def allow_attempts(self, attempts: int) -> None:
        with self.ledger.database.transaction(write=True) as db:
            statement = "UPDATE asked SET failures_allowed = ? WHERE failures_allowed = (SELECT attempts FROM plan)"
            db.execute(statement, (attempts,))
            db.execute("UPDATE plan SET attempts = ?", (attempts,))

    def _key(self, task_id: str, rollout: str) -> RunKey:
        """In the plan's own spelling."""
        run = (self._latest or self._load())[1].run(task_id, str(rollout))
        return run.task_id, run.rollout

    def _read(self) -> tuple[int, bytes, list[tuple[Any, ...]]]:
        with self.ledger.database.transaction() as db:
            revision, state = db.execute("SELECT revision, state FROM plan").fetchone()
            return revision, state, list(map(tuple, db.execute(_RESULTS)))

    def _load(self) -> tuple[object, "Plan"]:
        with self._lock:
            revision, state, results = self._read()
            if self._latest is None or self._latest[0] != (revision, results):
                self._latest = (revision, results), self._restored(state, results)
            return self._latest

    def _restored(self, state: bytes, results: list[tuple[Any, ...]]) -> "Plan":
        from earlycall.planning import Plan
        from earlycall.trajectories.task_ids import match_tasks

        plan = Plan.restore(self._unpacked(state), self.history)
        runs = set(plan.runs)
        others = [row[0] for row in results if row[:2] not in runs]
        spelled = match_tasks(others, (task_id for task_id, _ in runs)) if others else {}
        for task_id, rollout, reward, earlier_usd, cost_usd, draws in results:
            if (key := (spelled.get(task_id, task_id), rollout)) in runs:
                _tell(plan, key, reward, earlier_usd, cost_usd, json.loads(draws or "[]"))
        return plan

    def _store_batch(self, plan: "Plan", revision: int) -> None:
        """Does nothing if another process has drawn since `revision`: its batch stands."""
        state, now = _state_of(plan), time.time()
        asked = [(run.task_id, run.rollout, run.batch, now, run.chance) for run in plan.planned_runs() if run.batch]
        with self.ledger.database.transaction(write=True) as db:
            update = "UPDATE plan SET state = ?, revision = revision + 1 WHERE revision = ?"
            if db.execute(update, (state, revision)).rowcount:
                db.executemany(
                    """INSERT INTO asked VALUES (?, ?, ?, ?, ?, (SELECT attempts FROM plan))
                    ON CONFLICT (task_id, rollout) DO UPDATE SET chance = excluded.chance""",
                    asked,
                )

    def _unpacked(self, packed: bytes) -> Any:
        try:
            return json.loads(zlib.decompress(packed))
        except (zlib.error, TypeError, ValueError) as error:
            raise StoredFormatError(f"{self.ledger.path} is damaged: its plan cannot be read") from error


def stored_plan_at(path: Path | str) -> StoredPlan | None:
    """None if there is no such file, or no plan in it."""
    path = Path(path).expanduser()
    return StoredPlan.of(Ledger(path)) if path.exists() and path.stat().st_size else None


def _heading(db: sqlite3.Connection) -> sqlite3.Row | None:
    return db.execute("SELECT id, created_at, options FROM plan").fetchone() if version_of(db) > 1 else None


def _tell(
    plan: "Plan",
    key: RunKey,
    reward: float | None,
    earlier_usd: float | None,
    cost_usd: float | None,
    draws: list[dict[str, Any]],
) -> None:
    """Failed attempts count as part of a run's cost: they are paid for, and a full pass would have them too."""
    from earlycall.planning import HaltDraw

    def so_far(spent_usd: float | None) -> float | None:
        return None if spent_usd is None else known_sum(earlier_usd, spent_usd)

    if reward is not None and not all(draw["went_on"] for draw in draws):
        draws = []  # A shadow run went on whatever was drawn.
    made = [HaltDraw(d["predicted"], d["chance"], d["went_on"], so_far(d["spent_usd"])) for d in draws]
    plan.record(*key, reward, so_far(cost_usd) if reward is not None else known_sum(earlier_usd, cost_usd), made)


def _state_of(plan: "Plan") -> bytes:
    return _packed(plan.state() | {"results": []})  # The ledger's runs are the one record of results.


def _packed(content: object) -> bytes:
    return zlib.compress(json.dumps(content, separators=(",", ":")).encode(), 1)
