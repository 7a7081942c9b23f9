"""One run under a monitor."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import TypeAdapter

from earlycall.errors import EarlycallError, InputError
from earlycall.harnesses.containment import contained, in_thread, warn
from earlycall.harnesses.recorder import AttemptRecord, Recorder
from earlycall.harnesses.sources import Ask
from earlycall.ledger.entry import GRADABLE, Draw, Result, RunKey, Status, known_sum
from earlycall.stopping.decision import Action, Decision, goes_on, is_audited
from earlycall.trajectories.messages import split_messages
from earlycall.trajectories.rewards import as_credit, passes
from earlycall.trajectories.transcript import Convert, Transcript, plain_messages
from earlycall.trajectories.types import Step, Usage

Reward = bool | float | Result

_REWARD: TypeAdapter[bool | float] = TypeAdapter(bool | float)
_NOT_ASKED = Decision(action=Action.HALT, step=0, reasons=("the plan does not ask for this run now",))


@dataclass(frozen=True)
class RunContext:
    """What all the runs of a monitor share. The functions may read the ledger."""

    recorder: Recorder
    follow: Callable[[RunKey], Ask]
    is_planned: Callable[[], bool]
    seed: Callable[[], int]
    pass_mark: Callable[[], float | None]

    def result(self, reward: Reward, cost_usd: float | None) -> Result:
        """A plan with a pass mark scores passes, so partial credit is then left out."""
        mark = self.pass_mark()
        if not isinstance(reward, Result):
            value = _REWARD.validate_python(reward)
            credit = as_credit(value, mark or 1.0)
            if not math.isfinite(value) or (credit is None and (mark or 1) <= 1):
                raise InputError(f"the reward is {value!r}: give True, False or a number from 0 to 1")
            resolved = value if isinstance(value, bool) else passes(value, 1.0 if mark is None else mark)
            reward = Result(resolved, credit)
        if self.is_planned() and mark is not None:
            reward = reward._replace(reward=None)
        return Result.of(reward if cost_usd is None else reward._replace(cost_usd=cost_usd))


class LiveRun:
    """Ask `decide` before each model call, and call `finish` when the loop ends. No method raises."""

    def __init__(
        self, record: AttemptRecord, evaluation: RunContext, convert: Convert = plain_messages, skipped: bool = False
    ) -> None:
        self._record, self._evaluation, self._convert = record, evaluation, convert
        self._recorder = evaluation.recorder
        self.key, self.skipped = record.key, skipped
        self._transcript = Transcript(convert)
        self._counted = 0
        """How many items of the record's usage are known to be those of the transcript's steps."""
        self._ask: Ask | None = None
        self._interrupted = False
        self._lock = threading.Lock()
        if not skipped:
            with contained(f"{self.key[0]} starts without a model"):
                self._follower()

    @property
    def halted(self) -> bool:
        """Whether the run was halted or skipped, and so needs no grading."""
        return self.skipped or self._record.entry.status is Status.HALTED

    @property
    def is_recorded(self) -> bool:
        """Whether the ledger has all that is known of the run."""
        return self.skipped or self._record.is_written

    def decide(self, messages: Sequence[Any]) -> Decision:
        """What to do, given the whole run so far as OpenAI chat messages. Audits and shadow runs get `continue`."""
        with self._lock:
            entry = self._record.entry
            if self.skipped:
                return _NOT_ASKED
            if entry.status in (Status.HALTED, Status.SUBMITTED) and entry.call:
                return entry.call
            if not self._is_going():
                return Decision(error="the run has already finished")
            try:
                return self._decide(messages)
            except Exception as error:  # The boundary that keeps every fault of ours away from the agent.
                return self._note_failure(str(error) if isinstance(error, EarlycallError) else repr(error))

    def add_cost(self, cost: float | Usage) -> None:
        """Count dollars that belong to no step, such as a subagent's. Also after the run has ended."""
        with self._lock, contained(f"a cost of {self.key[0]} was not counted"):
            dollars = _dollars(cost.cost_usd if isinstance(cost, Usage) else cost)
            if dollars is not None and not self.skipped:
                record, total = self._record, self._record.entry.cost_usd
                record.side_usd = known_sum(record.side_usd, dollars)
                record.update(cost_usd=None if total is None else total + dollars)
                self._recorder.soon(record)

    def finish(
        self,
        messages: Sequence[Any] | None,
        *,
        ending: str | None = None,
        crashed: bool = False,
        cost_usd: float | None = None,
        reward: Reward | None = None,
    ) -> None:
        """End the run. `crashed` means that an API or sandbox error ended it, and not the agent or its limits.

        `cost_usd` is the run's whole cost, where the messages do not carry it. A `reward` saves calling `grade`.
        """
        self._end(Status.CRASHED if crashed else Status.FINISHED, messages, ending, cost_usd, reward)

    def fail(self, cause: str, messages: Sequence[Any] | None = None, *, cost_usd: float | None = None) -> None:
        """End the run by a fault that is not the agent's. It gets no grade, and is asked for again."""
        self._end(Status.CRASHED, messages, cause, cost_usd)

    def interrupt(self, messages: Sequence[Any] | None = None, *, cost_usd: float | None = None) -> None:
        """End a run that was stopped from outside. It is asked for again, and this attempt is not held against it."""
        self._end(Status.RUNNING, messages, "interrupted", cost_usd)

    def grade(self, resolved: Reward, *, cost_usd: float | None = None) -> bool:
        """Like `Monitor.grade`, for this run."""
        with self._lock, contained(f"the grade of {self.key[0]} was not recorded"):
            if self._is_going():
                raise InputError("call finish() first")
            if self._record.entry.status in GRADABLE:
                graded = self._record.entry.graded(self._evaluation.result(resolved, cost_usd))
                self._record.update(**dict(graded))
                return self._write(f"the grade of {self.key[0]}")
        return False

    async def decide_async(self, messages: Sequence[Any]) -> Decision:
        return await in_thread(partial(self.decide, messages))

    async def finish_async(self, messages: Sequence[Any], **how: Any) -> None:
        await in_thread(partial(self.finish, messages, **how))

    async def fail_async(self, cause: str, messages: Sequence[Any] | None = None, **cost: Any) -> None:
        await in_thread(partial(self.fail, cause, messages, **cost))

    async def grade_async(self, resolved: Reward, **cost: Any) -> bool:
        return await in_thread(partial(self.grade, resolved, **cost))

    def _is_going(self) -> bool:
        return self._record.entry.status is Status.RUNNING and not self.skipped and not self._interrupted

    def _follower(self) -> Ask:
        """Tried again at each step, if the ledger was out of reach at the start."""
        if self._ask is None:
            with self._recorder.waiting():
                self._ask = self._evaluation.follow(self.key)
        return self._ask

    def _decide(self, messages: Sequence[Any]) -> Decision:
        transcript, record = self._transcript, self._record
        self._counted = min(self._counted, transcript.read(messages))
        self._count(transcript.steps, self._counted)
        self._counted = steps = len(transcript.steps)
        decision = self._follower()(transcript)
        if cause := decision.error or _flaw(decision, steps):
            return self._note_failure(cause)
        record.update(last=decision)
        if record.entry.call is None and (changes := self._consequences(decision, steps)):
            # Written before it is acted on: a halt that the ledger lacks would be graded as a failure. A draw that
            # cannot be written is dropped whichever way it fell, which keeps the recorded chances true.
            with self._recorder.waiting():
                record.write(self._recorder.ledger, **changes)
        else:
            self._recorder.soon(record)
        if record.entry.status is not Status.RUNNING and record.entry.call:
            return record.entry.call
        if decision.action is Action.CONTINUE and not decision.reasons:
            return decision
        return decision.model_copy(update={"action": Action.CONTINUE, "predicted": None, "reasons": ()})

    def _consequences(self, decision: Decision, step: int) -> dict[str, Any]:
        entry, planned = self._record.entry, self._evaluation.is_planned()
        changes: dict[str, Any] = {}
        if planned and decision.action is not Action.SUBMIT:  # A halt with no known odds would bias a plan's score.
            chance, expected = decision.go_on, decision.expected_reward
            if chance is None or chance >= 1 or expected is None or any(draw.step >= step for draw in entry.draws):
                return {}
            went_on = goes_on(self._evaluation.seed(), *self.key, step, chance)
            spent = self._record.whole().attempt_usd if step else self._record.side_usd or 0.0
            draw = Draw(step=step, predicted=expected, chance=chance, went_on=went_on, spent_usd=spent)
            changes["draws"] = (*entry.draws, draw)
            if went_on:
                return changes
            halt = {"action": Action.HALT, "predicted": expected >= 0.5, "p_success": expected}
            decision = decision.model_copy(update=halt)
        elif decision.action is Action.CONTINUE:
            return {}
        halts = decision.action is Action.HALT
        audited = halts and not planned and is_audited(self._evaluation.seed(), *self.key, decision.audit_rate)
        changes |= {"call": decision, "audited": audited}
        if not audited and not entry.shadow:
            changes |= {"status": Status.HALTED if halts else Status.SUBMITTED, "ended_at": time.time()}
        return changes

    def _count(self, steps: Sequence[Step], standing: int = 0) -> None:
        record = self._record
        if len(steps) < record.entry.steps - record.is_reopened:  # What looked like a last reply may not have been one.
            raise InputError(f"got {len(steps)} steps after {record.entry.steps}: pass the whole run, uncompacted")
        record.usage[standing:] = [step.usage for step in steps[standing:]]
        record.is_reopened = False
        record.update(steps=len(steps))

    def _end(
        self,
        status: Status,
        messages: Sequence[Any] | None,
        ending: str | None,
        cost_usd: float | None,
        reward: Reward | None = None,
    ) -> None:
        with self._lock:
            if not self._is_going():
                return
            record, self._interrupted = self._record, status is Status.RUNNING
            if messages is not None:
                with contained(f"the messages of {self.key[0]} were not kept"):
                    plain = self._convert(messages)
                    self._count(split_messages(plain)[1])
                    record.messages = plain
            with contained(f"the cost of {self.key[0]} was not kept"):
                record.update(cost_usd=_dollars(cost_usd))
            ended = record.entry.model_copy(update={"status": status, "ending": ending and storable(ending)})
            if reward is not None:
                with contained(f"the grade of {self.key[0]} was not recorded"):
                    ended = ended.graded(self._evaluation.result(reward, None))
            record.update(**dict(ended) | {"ended_at": time.time()})
            self._write(f"the end of {self.key[0]}")

    def _write(self, what: str) -> bool:
        with contained(f"{what} is not in the ledger yet"):
            self._recorder.now(self._record)
            return True
        return False

    def _note_failure(self, cause: str) -> Decision:
        record, cause = self._record, storable(cause)
        if not record.entry.errors:
            warn(f"{self.key[0]} goes on unhalted: {cause}")
        record.update(errors=record.entry.errors + 1, error=cause)
        with contained(f"the ledger is behind on {self.key[0]}"):
            self._recorder.soon(record)
        return Decision(error=cause, step=record.entry.steps)


def storable(text: object) -> str:
    """Short, and with no lone surrogate, which SQLite refuses."""
    return str(text)[:500].encode(errors="replace").decode()


def _dollars(cost_usd: float | None) -> float | None:
    return Result.of(Result(None, cost_usd=None if cost_usd is None else float(cost_usd))).cost_usd


def _flaw(decision: Decision, steps: int) -> str | None:
    if (decision.action is not Action.CONTINUE or decision.go_on) and decision.step != steps:
        return f"the model answered for step {decision.step}, and the run is at step {steps}"
    if decision.action is Action.HALT and (decision.predicted is None or decision.p_success is None):
        return "the model called a halt with no predicted outcome"
    return None
