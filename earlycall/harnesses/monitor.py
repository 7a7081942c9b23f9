"""Watches any agent loop. Once a monitor exists, no fault of the model or the ledger reaches the agent."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from earlycall.errors import EarlycallError, InputError
from earlycall.harnesses.sources import Ask, Model, Source, open_source
from earlycall.ledger.entry import GRADABLE, Entry, Status
from earlycall.ledger.store import Ledger
from earlycall.stopping.decision import Action, Decision, is_audited
from earlycall.trajectories.messages import split_messages
from earlycall.trajectories.types import Step

logger = logging.getLogger("earlycall")

T = TypeVar("T")

# Not asyncio's default pool: a slow server would fill it, and stall the agent's own name lookups.
_POOL = ThreadPoolExecutor(max_workers=128, thread_name_prefix="earlycall")
_OUTCOME = TypeAdapter(bool)


class Monitor:
    """One for each evaluation, shared by all its threads and tasks.

    `model` is the URL of `mlflow models serve`, a model folder, or a loaded model. Settings that cannot work raise
    here, before any run has cost anything.
    """

    def __init__(
        self,
        model: str | Path | Model,
        ledger: str | Path,
        *,
        agent: str | None = None,
        shadow: bool = False,
        seed: int = 0,
        timeout: float = 10.0,
    ) -> None:
        self.agent, self.shadow, self.seed = agent, shadow, seed
        self._source = open_source(model, timeout)
        self.ledger = Ledger(ledger, create=True)
        if agent is not None:
            self.ledger.claim(agent)

    def start(self, task_id: str | int, rollout: str | int = "0", *, source: str | None = None) -> "LiveRun":
        """Begin a run, with the grades known now. It replaces an earlier run of the same task and rollout."""
        entry = Entry(task_id=str(task_id), rollout=str(rollout), shadow=self.shadow, source=source)
        return LiveRun(entry, self._source, self.ledger, self.seed)

    def grade(self, task_id: str | int, resolved: bool, rollout: str | int = "0") -> bool:
        """Record a run's real outcome, and say whether it counted. That of a halted or unfinished run does not."""
        with contained(f"the grade of {task_id} was not recorded"):
            return bool(self.ledger.grade({(str(task_id), str(rollout)): _OUTCOME.validate_python(resolved)}))
        return False

    async def start_async(
        self, task_id: str | int, rollout: str | int = "0", *, source: str | None = None
    ) -> "LiveRun":
        return await in_thread(partial(self.start, task_id, rollout, source=source))

    async def grade_async(self, task_id: str | int, resolved: bool, rollout: str | int = "0") -> bool:
        return await in_thread(partial(self.grade, task_id, resolved, rollout))


class LiveRun:
    """One run. Ask `decide` before each model call, and call `finish` when the loop ends."""

    def __init__(self, entry: Entry, source: Source, ledger: Ledger, seed: int) -> None:
        self._entry, self._source, self._ledger, self._seed = entry, source, ledger, seed
        self._ask: Ask | None = None
        self._lock = threading.Lock()
        with contained(f"{entry.task_id} is not in the ledger yet"):
            self._begin()

    @property
    def halted(self) -> bool:
        """Whether the run was stopped with a predicted outcome, and so needs no grading."""
        return self._entry.status is Status.HALTED

    def decide(self, messages: Sequence[Any]) -> Decision:
        """What to do, given the whole run so far as OpenAI chat messages. Audits and shadow runs get `continue`."""
        with self._lock:
            if self._entry.status in (Status.HALTED, Status.SUBMITTED) and self._entry.call:
                return self._entry.call
            if self._entry.status is not Status.RUNNING:
                return Decision(error="the run has already finished")
            try:
                return self._decide(_plain(messages))
            except Exception as error:  # The boundary that keeps every fault of ours away from the agent.
                return self._note_failure(str(error) if isinstance(error, EarlycallError) else repr(error))

    def finish(self, messages: Sequence[Any], *, ending: str | None = None, crashed: bool = False) -> None:
        """End the run. `crashed` means that an API or sandbox error ended it, and not the agent or its limits."""
        with self._lock:
            if self._entry.status is not Status.RUNNING:
                return
            self._update(status=Status.CRASHED if crashed else Status.FINISHED, ending=ending, ended_at=time.time())
            transcript = None
            with contained(f"the messages of {self._entry.task_id} were not kept"):
                plain = _plain(messages)
                self._count(split_messages(plain)[1])
                transcript = plain
            with contained(f"the end of {self._entry.task_id} was not recorded"):
                self._begin()
                self._ledger.save(self._entry, transcript)

    def grade(self, resolved: bool) -> bool:
        """Like `Monitor.grade`, for this run."""
        with self._lock, contained(f"the grade of {self._entry.task_id} was not recorded"):
            if self._entry.status is Status.RUNNING:
                raise InputError("call finish() first")
            if self._entry.status in GRADABLE:
                self._update(resolved=_OUTCOME.validate_python(resolved))
                self._begin()
                self._ledger.save(self._entry)
                return True
        return False

    async def decide_async(self, messages: Sequence[Any]) -> Decision:
        return await in_thread(partial(self.decide, messages))

    async def finish_async(self, messages: Sequence[Any], *, ending: str | None = None, crashed: bool = False) -> None:
        await in_thread(partial(self.finish, messages, ending=ending, crashed=crashed))

    async def grade_async(self, resolved: bool) -> bool:
        return await in_thread(partial(self.grade, resolved))

    def _begin(self) -> Ask:
        """Enter the run in the ledger. Tried again at each step, if the ledger was out of reach at the start."""
        if self._ask is None:
            attempt, grades = self._ledger.begin(self._entry)
            self._update(attempt=attempt)
            self._ask = self._source(self._entry.task_id, grades)
        return self._ask

    def _decide(self, messages: list[dict[str, Any]]) -> Decision:
        prompt, steps = split_messages(messages)
        self._count(steps)
        decision = self._begin()(messages, prompt, steps)
        if cause := decision.error or _flaw(decision, len(steps)):
            return self._note_failure(cause)
        entry, changes = self._entry, dict[str, Any](last=decision)
        if decision.action is not Action.CONTINUE and entry.call is None:
            halt = decision.action is Action.HALT
            audited = halt and is_audited(self._seed, entry.task_id, entry.rollout, decision.audit_rate)
            changes |= {"call": decision, "audited": audited}
            if not audited and not entry.shadow:
                changes |= {"status": Status.HALTED if halt else Status.SUBMITTED, "ended_at": time.time()}
        # Written before it is acted on: a halt that the ledger lacks would be graded as a failure.
        self._ledger.save(entry.model_copy(update=changes))
        self._update(**changes)
        if self._entry.status is Status.RUNNING:
            return decision.model_copy(update={"action": Action.CONTINUE, "predicted": None, "reasons": ()})
        return decision

    def _count(self, steps: tuple[Step, ...]) -> None:
        if len(steps) < self._entry.steps:
            raise InputError(f"got {len(steps)} steps after {self._entry.steps}: pass the whole run, uncompacted")
        self._update(steps=len(steps), usage=tuple(step.usage for step in steps))

    def _note_failure(self, cause: str) -> Decision:
        cause = cause[:500].encode(errors="replace").decode()
        if not self._entry.errors:
            logger.warning("earlycall: %s goes on unhalted: %s", self._entry.task_id, cause)
        self._update(errors=self._entry.errors + 1, error=cause)
        if self._ask is not None:
            with contained(f"the ledger is behind on {self._entry.task_id}"):
                self._ledger.save(self._entry)
        return Decision(error=cause, step=self._entry.steps)

    def _update(self, **changes: Any) -> None:
        self._entry = self._entry.model_copy(update=changes)


@contextmanager
def contained(consequence: str) -> Iterator[None]:
    """The boundary between our bookkeeping and the agent's run: a fault is logged, and goes no further."""
    try:
        yield
    except Exception as error:
        logger.warning("earlycall: %s: %s", consequence, error)


async def in_thread(work: Callable[[], T]) -> T:
    import asyncio  # Loaded already by any caller, and a loop without it need not pay for it.

    return await asyncio.get_running_loop().run_in_executor(_POOL, work)


def _plain(messages: Sequence[Any]) -> list[dict[str, Any]]:
    """Loops often append the OpenAI SDK's reply object as it is."""
    return [m.model_dump(mode="json", exclude_none=True) if isinstance(m, BaseModel) else m for m in messages]


def _flaw(decision: Decision, steps: int) -> str | None:
    if decision.action is not Action.CONTINUE and decision.step != steps:
        return f"the model answered for step {decision.step}, and the run is at step {steps}"
    if decision.action is Action.HALT and (decision.predicted is None or decision.p_success is None):
        return "the model called a halt with no predicted outcome"
    return None
