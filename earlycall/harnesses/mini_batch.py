"""mini-swe-agent's SWE-bench batch runner, under a monitor.

The runner hard-codes its agent class and takes no list of tasks, so some of its names are replaced while it runs.
"""

import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import typer.main

from earlycall.errors import InputError, MissingExtraError
from earlycall.harnesses.batches import REMEDY, Batches, in_seeded_order
from earlycall.harnesses.containment import contained
from earlycall.harnesses.live_run import LiveRun
from earlycall.harnesses.mini_output import OutputFolder
from earlycall.harnesses.monitor import Monitor
from earlycall.ledger.entry import RunKey, Status
from earlycall.stopping.decision import Action
from earlycall.trajectories.agents import agent_name, effort_in
from earlycall.trajectories.dialects.chat import dig
from earlycall.trajectories.dialects.mini import from_mini

try:
    import datasets
    from minisweagent import models
    from minisweagent.run.benchmarks import swebench

    from earlycall.harnesses.mini_agent import NoEnvironment, WatchedAgent, current, opening_messages
except ImportError as error:
    raise MissingExtraError("Running mini-swe-agent", "mini") from error

__all__ = ["MiniRunner", "WatchedAgent", "run_batch"]

_COMMAND = "earlycall run MODEL --"


def run_batch(monitor: Monitor, arguments: Sequence[str], *, first: int | None = None, rollout: str = "0") -> None:
    """Run `mini-extra swebench ARGUMENTS` in a seeded random order, or only the `first` tasks of that order.

    Under a plan, it runs the next batch.
    """
    runner = MiniRunner(Batches(monitor), arguments, rollout)
    if monitor.is_planned:
        runner.run(runner.batches.advance(graded=False))
    else:
        runner.run_first(first)


class MiniRunner:
    """Making one names the tasks to the monitor, and takes in the finished runs that the ledger lacks."""

    def __init__(self, batches: Batches, arguments: Sequence[str], rollout: str = "0") -> None:
        self.batches, self._arguments, self._rollout = batches, list(arguments), rollout
        self._monitor = monitor = batches.monitor
        if monitor.is_planned and rollout != "0":
            raise InputError("a plan makes one rollout of each task with mini-swe-agent, so it takes no --rollout")
        self._options = _options_in(arguments)
        self.output = OutputFolder(Path(self._options["output"]))
        self._dataset = swebench.DATASET_MAPPING.get(self._options["subset"], self._options["subset"])
        self._redo = set[str]()
        self._stop: str | None = None
        self._claim()
        instances = self._load_instances()
        monitor.expect(instances, [rollout], {name: i["repo"] for name, i in instances.items() if i.get("repo")})
        self._instances = {monitor.key(name, rollout): instance for name, instance in instances.items()}
        if self._options["redo_existing"] and not monitor.is_planned:
            self._redo = set(instances)
        else:
            self._catch_up()

    def run_first(self, count: int | None) -> None:
        """With no plan: what the output folder lacks of the first tasks in the seeded order, or of all."""
        monitor, made = self._monitor, self.output.predictions()
        crashed = {e.key for e in monitor.ledger.entries() if e.status is Status.CRASHED and e.resolved is None}
        chosen = in_seeded_order(monitor.expected(), monitor.seed)[:count]
        self.run(
            [
                run
                for run in chosen
                if run[0] in self._redo or (run[0] not in made and (run not in crashed or monitor.wants(*run)))
            ]
        )

    def run(self, batch: Sequence[RunKey]) -> None:
        if batch:
            self._call_runner([self._instances[run] for run in batch])
            self._redo -= {task_id for task_id, _ in batch}
        self._monitor.close(REMEDY)
        if self._stop:
            raise InputError(f"{self._stop}, so no further run was started. Mend that and give the same command again")

    def _claim(self) -> None:
        settings = swebench.recursive_merge(*map(swebench.get_config_from_spec, self._options["config_spec"]))
        self._model = self._options["model"] or dig(settings, "model", "model_name") or os.getenv("MSWEA_MODEL_NAME")
        agent = agent_name("mini-swe-agent", self._model, effort_in(settings.get("model")))
        self.batches.claim(str(agent), benchmark=Path(self._dataset).name)
        entries = self._monitor.ledger.entries()
        sources = {Path(entry.source) for entry in entries if entry.source and entry.rollout == self._rollout}
        if other := next((source for source in sources - {self.output.path} if source.exists()), None):
            raise InputError(f"the ledger holds the runs in {other}: give a new --ledger, or a new --rollout")
        self.batches.note_output(self.output.path, holds_runs=bool(self.output.predictions()))

    def _load_instances(self) -> dict[str, dict[str, Any]]:
        options = self._options
        if not sys.stderr.isatty():
            datasets.disable_progress_bars()
        selection = {key: options[key] for key in ("filter_spec", "slice_spec", "shuffle")}
        try:
            offered = list(datasets.load_dataset(self._dataset, split=options["split"]))
            chosen = swebench.filter_instances(offered, **selection)
        except (ValueError, re.error) as error:
            raise InputError(f"cannot choose tasks from {self._dataset}: {error}") from error
        if not chosen and self._monitor.is_planned:
            raise InputError(f"--filter and --slice leave none of the {len(offered):,} tasks of {self._dataset}")
        return {instance["instance_id"]: instance for instance in chosen}

    def _catch_up(self) -> None:
        """The trajectories are the record: `preds.json` and the ledger are both brought in line with them."""
        output, adopted = self.output, 0
        entries, made = {entry.key: entry for entry in self._monitor.ledger.entries()}, output.predictions()
        for run, instance in self._instances.items():
            name, entry = instance["instance_id"], entries.get(run)
            known = entry is not None and entry.status not in (Status.RUNNING, Status.CRASHED)
            if known and name in made:
                continue
            saved = output.saved(name)
            if saved is None or saved.crashed or (saved.halted and not known):
                if saved is None and dig(made, name, "model_patch"):
                    adopted += self._monitor.adopt(*run, ending="Submitted", source=str(output.path))
                elif entry is None or entry.resolved is None:
                    output.drop_prediction(name)
                continue
            if not known and saved.model and self._model and saved.model != self._model:
                raise InputError(f"{output.path} holds runs of {saved.model}, not {self._model}: give a new folder")
            if name not in made:
                output.set_prediction(name, saved.model, saved.patch)
            if not known:
                about: dict[str, Any] = {"ending": saved.ending, "cost_usd": saved.cost_usd, "source": str(output.path)}
                adopted += self._monitor.adopt(*run, messages=from_mini(saved.messages), **about)
        self.batches.adopted(adopted, output.path)
        self._monitor.close(REMEDY)

    def _call_runner(self, instances: list[dict[str, Any]]) -> None:
        process, environment = swebench.process_instance, swebench.get_sb_environment

        def watched(instance: dict, *more: Any) -> None:
            if self._stop or self._is_at_global_limit():
                return
            name = instance["instance_id"]
            # A kill must not leave an earlier attempt's trajectory to be taken for this one's.
            self.output.trajectory_file(name).unlink(missing_ok=True)
            current.agent, current.catch_up = None, self._monitor.ledger.catch_up
            current.run = self._monitor.start(name, self._rollout, source=str(self.output.path), convert=from_mini)
            try:
                process(instance, *more)
            except OSError as error:
                self._stop = f"cannot write to {self.output.path}: {error.strerror or error}"
                raise
            finally:
                self._end(current.run, name)

        def environment_if_needed(config: dict, instance: dict) -> Any:
            opening = opening_messages(config.get("agent", {}), instance["problem_statement"])
            if opening and current.run.decide(opening).action is not Action.CONTINUE:
                return NoEnvironment()
            return environment(config, instance)

        def keep_prediction(_: Path, name: str, model: str, patch: str | None) -> None:
            if (saved := self.output.saved(name)) and not saved.crashed:  # A crash's empty patch would be graded.
                self.output.set_prediction(name, model, patch)

        replaced = {
            "filter_instances": lambda *_, **__: instances,
            "process_instance": watched,
            "get_sb_environment": environment_if_needed,
            "update_preds_file": keep_prediction,
            "remove_from_preds_file": lambda _, name: self.output.drop_prediction(name),
            "ProgressTrackingAgent": WatchedAgent,
        }
        handlers = list(swebench.logger.handlers)
        try:
            with patch.multiple(swebench, **replaced), _interrupt_kept():  # type: ignore[call-overload]
                swebench.app([*self._arguments, "--redo-existing"], prog_name=_COMMAND, standalone_mode=False)
        finally:
            for handler in set(swebench.logger.handlers) - set(handlers):  # Or the next batch logs each line twice.
                swebench.logger.removeHandler(handler)
                with contained("the runner's log is incomplete"):
                    handler.close()
        print()  # The runner's table ends without a line break.

    def _end(self, run: LiveRun, name: str) -> None:
        """After the trajectory is saved, so that the ledger never has a finished run whose patch is lost."""
        messages = current.agent.messages if current.agent else None
        if saved := self.output.saved(name):
            run.finish(messages or saved.messages, ending=saved.ending, crashed=saved.crashed, cost_usd=saved.cost_usd)
        elif self._stop:
            run.interrupt(messages)
        else:
            run.fail("its trajectory was not saved" if current.agent else "the agent did not start", messages)

    def _is_at_global_limit(self) -> bool:
        """Past it, each further run would start its container, pay for one call and crash."""
        total = models.GLOBAL_MODEL_STATS
        if 0 < total.cost_limit < total.cost or 0 < total.call_limit <= total.n_calls:
            self._stop = "mini-swe-agent has reached its global limit on cost or calls"
        return self._stop is not None


def _options_in(arguments: Sequence[str]) -> dict[str, Any]:
    try:
        return typer.main.get_command(swebench.app).make_context(_COMMAND, list(arguments)).params
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer's releases keep click's errors in different modules.
            raise
        raise InputError(
            f"mini-swe-agent refuses its arguments: {error.format_message()}. For Inspect or Harbor, give --harness"
        ) from error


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
