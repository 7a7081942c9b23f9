"""Inspect AI under a monitor, through its hooks, so that no task needs an edit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from earlycall.errors import MissingExtraError
from earlycall.harnesses.marks import stop_message, stop_note
from earlycall.harnesses.monitor import LiveRun, Monitor, contained
from earlycall.stopping.decision import Action, Decision
from earlycall.trajectories.dialects.chat import Chat, usage_of
from earlycall.trajectories.dialects.inspect import from_inspect
from earlycall.trajectories.importer.findings import Origin, PassRule, agent_name
from earlycall.trajectories.importer.readers.inspect import read

try:
    from anyio.to_thread import run_sync  # Inspect runs on asyncio or on trio.
    from inspect_ai import hooks
    from inspect_ai.log import EvalSample, EvalSpec, transcript
    from inspect_ai.model import ChatMessage
    from inspect_ai.util import LimitExceededError, store
except ImportError as error:
    raise MissingExtraError("Running Inspect AI", "inspect") from error

__all__ = ["monitored"]


@contextmanager
def monitored(monitor: Monitor, rule: PassRule | None = None) -> Iterator[None]:
    """Watch each `inspect_ai.eval` within the block. `rule` turns a sample's scores into a pass or a failure."""
    with patch.object(_Hook, "evaluation", _Evaluation(monitor, rule or PassRule())):
        yield


def run_inspect(monitor: Monitor, arguments: Sequence[str], rule: PassRule) -> None:
    """Run `inspect ARGUMENTS`. The order is left alone: a shuffle would renumber samples that have no id."""
    from inspect_ai._cli.main import main

    with monitored(monitor, rule), patch("sys.argv", ["inspect", *arguments]):
        main()


@dataclass
class _Sample:
    """One sample's main conversation, whole even where Inspect compacts what the model sees."""

    run: LiveRun
    history: list[ChatMessage] = field(default_factory=list)
    usage: dict[str, Chat | None] = field(default_factory=dict)
    asked_at: datetime = field(default_factory=partial(datetime.now, UTC))
    stop: Decision | None = None
    scoring: bool = False

    def follow(self, messages: list[ChatMessage], events: Iterable[Any]) -> bool:
        """Take in what is new. False for another conversation, such as a sub-agent's."""
        known = {message.id for message in self.history if message.role == "assistant"}
        replies = [place for place, message in enumerate(messages) if message.role == "assistant"]
        seen = [place for place in replies if messages[place].id in known]
        if self.history and not seen and _opening(messages) != _opening(self.history):
            return False
        # An edited message has a new id, so an unknown id is a new step only after the last known one.
        fresh = [place for place in replies if place > seen[-1]] if seen else replies[-1:]
        start = next(iter(fresh), len(messages)) if self.history else 0
        self.history += [message.model_copy(deep=True) for message in messages[start:]]
        billed = [e for e in events if e.event == "model" and e.output.usage and e.output.choices]
        self.usage |= {event.output.message.id: usage_of(event.output.usage.model_dump()) for event in billed}
        # react() edits its last reply, which then no longer has the id of its event.
        if fresh and (answer := next((e for e in billed if e.completed and e.completed >= self.asked_at), None)):
            self.usage.setdefault(str(messages[fresh[-1]].id), self.usage[answer.output.message.id])
        self.asked_at = datetime.now(UTC)
        return True

    def messages(self) -> list[Chat]:
        return from_inspect(self.history, self.usage)


@dataclass
class _Evaluation:
    monitor: Monitor
    rule: PassRule
    specs: dict[str, EvalSpec] = field(default_factory=dict)
    samples: dict[str, _Sample] = field(default_factory=dict)


@hooks.hooks(name="earlycall", description="Halts samples whose outcome is clear.")
class _Hook(hooks.Hooks):
    """Inspect logs an error in a hook and goes on. Only a limit error stops a sample."""

    evaluation: Any = None

    def enabled(self) -> bool:
        return self.evaluation is not None

    async def on_task_start(self, data: hooks.TaskStart) -> None:
        spec, monitor = data.spec, self.evaluation.monitor
        agent = monitor.agent or agent_name((spec.solver or "inspect").rpartition("/")[2], spec.model)
        with contained(f"{spec.task} runs unwatched"):
            monitor.ledger.claim(agent, f"{spec.task} with {spec.model}")
            self.evaluation.specs[data.eval_id] = spec
            monitor.ledger.plan(len(spec.dataset.sample_ids or ()) * (spec.config.epochs or 1))

    async def on_sample_attempt_start(self, data: hooks.SampleAttemptStart) -> None:
        if data.eval_id in self.evaluation.specs:
            run = await run_sync(self.evaluation.monitor.start, data.summary.id, data.summary.epoch)
            self.evaluation.samples[data.sample_id] = _Sample(run)

    async def on_before_model_generate(self, data: hooks.BeforeModelGenerate) -> None:
        sample = self.evaluation.samples.get(_sample_uuid())
        if sample is None or sample.scoring or data.model_name != self.evaluation.specs[data.eval_id].model:
            return
        if sample.stop is None and sample.follow(data.input, transcript().history.resident_events):
            decision = await run_sync(sample.run.decide, sample.messages())
            sample.stop = None if decision.action is Action.CONTINUE else decision
        if sample.stop is not None:  # Again at each call, if a solver swallows the error.
            store().set("earlycall", stop_note(sample.stop))
            step = sample.stop.step or 0
            raise LimitExceededError("custom", value=step, limit=step, message=stop_message(sample.stop))

    async def on_sample_scoring(self, data: hooks.SampleScoring) -> None:
        if sample := self.evaluation.samples.get(data.sample_id):
            sample.scoring = True  # A model that grades is not the agent.

    async def on_sample_end(self, data: hooks.SampleEnd) -> None:
        sample, ended = self.evaluation.samples.pop(data.sample_id, None), data.sample
        if sample is None:
            return
        sample.follow(ended.messages, ended.events)
        ending = "error" if ended.error else f"{ended.limit.type} limit" if ended.limit else "completed"
        await run_sync(partial(sample.run.finish, sample.messages(), ending=ending, crashed=bool(ended.error)))
        if (resolved := _outcome(ended, self.evaluation.rule)) is not None:
            await run_sync(sample.run.grade, resolved)


def _sample_uuid() -> str | None:
    """The id in the hook's own data names the attempt, and no other hook is given it."""
    from inspect_ai.log._samples import sample_active

    return active.sample_uuid if (active := sample_active()) else None


def _opening(messages: list[ChatMessage]) -> str | None:
    return next((message.text for message in messages if message.role == "user"), None)


def _outcome(sample: EvalSample, rule: PassRule) -> bool | None:
    """As `earlycall import` will read it from the log."""
    logged = sample.model_dump(mode="json", include={"id", "scores", "error"})
    [run] = read({"eval": {}, "samples": [logged]}, Origin(Path(), rule))
    return run.verdict.resolved if run.verdict else None
