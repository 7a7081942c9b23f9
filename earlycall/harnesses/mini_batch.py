"""mini-swe-agent's SWE-bench batch runner, under a monitor.

The runner hard-codes its agent class, so three of its names are replaced while it runs.
"""

import hashlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from earlycall.errors import InputError, MissingExtraError
from earlycall.harnesses.marks import stop_message, stop_note, stop_status
from earlycall.harnesses.monitor import LiveRun, Monitor, contained, logger
from earlycall.ledger.store import LedgerError
from earlycall.stopping.decision import Action
from earlycall.trajectories.dialects.chat import Chat, dig
from earlycall.trajectories.dialects.mini import from_mini
from earlycall.trajectories.importer.findings import agent_name

try:
    from minisweagent.exceptions import InterruptAgentFlow
    from minisweagent.run.benchmarks import swebench
    from minisweagent.run.benchmarks.utils.common import ProgressTrackingAgent
except ImportError as error:
    raise MissingExtraError("Running mini-swe-agent", "mini") from error

_AGENTS_OWN_FAULTS = ("ContextWindowExceededError",)
_current = threading.local()  # The runner keeps each instance on one thread.


def run_batch(monitor: Monitor, arguments: Sequence[str], *, first: int | None = None, rollout: str = "0") -> None:
    """Run `mini-extra swebench ARGUMENTS` in a seeded random order, or only the `first` tasks of that order."""
    choose, process = swebench.filter_instances, swebench.process_instance
    refusals: list[InputError] = []

    @cache
    def claim(model: str | None, output: Path) -> None:
        monitor.ledger.claim(monitor.agent or str(agent_name("mini-swe-agent", model)))
        sources = {Path(e.source) for e in monitor.ledger.entries() if e.source and e.rollout == rollout}
        if other := next((source for source in sources - {output} if source.exists()), None):
            raise InputError(f"the ledger holds the runs in {other}: give a new --ledger, or a new --rollout")

    def in_random_order(instances: list[dict], **selection: Any) -> list[dict]:
        chosen = choose(instances, **selection)
        with contained("the number of tasks was not recorded"):
            monitor.ledger.plan(len(chosen))
        # A hash keeps each task's place across resumes, so the pilot is always the same tasks.
        order = sorted(chosen, key=lambda i: hashlib.sha256(f"{monitor.seed} {i['instance_id']}".encode()).digest())
        return order[:first]

    def watched(instance: dict, output_dir: Path, config: dict, progress_manager: Any) -> None:
        try:
            claim(dig(config, "model", "model_name") or os.getenv("MSWEA_MODEL_NAME"), output_dir.resolve())
        except InputError as refusal:
            refusals.append(refusal)
            return
        except LedgerError as error:
            logger.warning("earlycall: %s", error)
        run = _current.run = monitor.start(instance["instance_id"], rollout, source=str(output_dir.resolve()))
        try:
            process(instance, output_dir, config, progress_manager)
        finally:
            run.finish([], ending="the agent did not start", crashed=True)  # No effect once the agent has ended it.

    handlers = list(swebench.logger.handlers)
    replaced = {"filter_instances": in_random_order, "process_instance": watched, "ProgressTrackingAgent": WatchedAgent}
    try:
        with patch.multiple(swebench, **replaced), _interrupt_kept():  # type: ignore[call-overload]
            swebench.app(list(arguments), prog_name="earlycall run MODEL --", standalone_mode=False)
    finally:
        for handler in set(swebench.logger.handlers) - set(handlers):  # Or the next batch logs each line twice.
            swebench.logger.removeHandler(handler)
            handler.close()
    print()  # The runner's table ends without a line break.
    if refusals:
        raise refusals[0]


@contextmanager
def _interrupt_kept() -> Iterator[None]:
    """The runner swallows Ctrl-C and returns as if it were done, and the next batch would then start."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier)
    if interrupted.is_set():
        raise KeyboardInterrupt


class WatchedAgent(ProgressTrackingAgent):
    def __init__(self, model: Any, *arguments: Any, **settings: Any) -> None:
        super().__init__(_Gated(model, self._ask), *arguments, **settings)
        self._live: LiveRun = _current.run

    def run(self, task: str = "", **variables: Any) -> dict:
        try:
            result = super().run(task, **variables)
        except Exception as error:  # Only noted: the runner handles it.
            ending = type(error).__name__
            self._live.finish(self._so_far(), ending=ending, crashed=ending not in _AGENTS_OWN_FAULTS)
            raise
        # Before the runner notes the instance as done, so that a kill in between repeats the run, not loses it.
        empty = "" if result.get("submission") else ", empty patch"
        self._live.finish(self._so_far(), ending=f"{result.get('exit_status')}{empty}")
        return result

    def _ask(self) -> None:
        decision = self._live.decide(self._so_far())
        if decision.action is Action.CONTINUE:
            return
        self.n_calls -= 1  # The agent had already counted the call that is not made.
        extra = {"exit_status": stop_status(decision), "submission": "", "earlycall": stop_note(decision)}
        raise InterruptAgentFlow({"role": "exit", "content": stop_message(decision), "extra": extra})

    def _so_far(self) -> Any:
        messages: list[Chat] | None = None  # The monitor records None as a failed decision.
        with contained(f"the messages of {self.instance_id} cannot be read"):
            messages = from_mini(self.messages)
        return messages


class _Gated:
    """The agent's model, with a question before each call. A run at its step or cost limit never gets that far."""

    def __init__(self, model: Any, ask: Callable[[], None]) -> None:
        self._model, self._ask = model, ask

    def query(self, *arguments: Any, **options: Any) -> dict:
        self._ask()
        return self._model.query(*arguments, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)
