"""A Harbor job under a monitor, with any agent. A trial that is not wanted is never started.

Harbor has no call that skips a trial, so this replaces how a job of Harbor 0.26 hands its trials to its queue.
"""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from earlycall.errors import EarlycallError, InputError, MissingExtraError
from earlycall.harnesses.batches import REMEDY, Batches
from earlycall.harnesses.containment import contained, in_thread
from earlycall.harnesses.live_run import LiveRun
from earlycall.ledger.entry import RunKey, Status
from earlycall.stopping.decision import Action
from earlycall.trajectories.agents import agent_name, effort_in

try:
    from harbor.agents.factory import AgentFactory
    from harbor.job import Job
    from harbor.models.agent.name import AgentName
    from harbor.models.task.task import Task
    from harbor.models.trial.config import TrialConfig
    from harbor.models.trial.result import TrialResult
    from harbor.trial.hooks import TrialHookEvent

    from earlycall.harnesses import harbor_trial
except ImportError as error:
    raise MissingExtraError("Running Harbor, on Python 3.12 or later,", "harbor") from error

__all__ = ["run_harbor"]

_WATCHED_AGENTS = {AgentName.TERMINUS_2: "earlycall.harnesses.terminus:WatchedTerminus"}


def run_harbor(batches: Batches, arguments: Sequence[str]) -> None:
    """Run `harbor ARGUMENTS`, which starts or resumes a job."""
    from harbor.cli.main import app

    if remote := next((word for word in arguments if word.partition("=")[0] in ("--launch", "--server")), None):
        raise InputError(f"with {remote} the whole job runs elsewhere, where nothing would be skipped or recorded")
    run_job = Job.run

    async def watched(job: Job) -> Any:
        driver = await in_thread(partial(_Driver, job, batches))
        result = await run_job(job)
        if driver.trouble:
            raise driver.trouble
        return result

    with patch.object(Job, "run", watched), patch.dict(AgentFactory._AGENT_MAP, _WATCHED_AGENTS):
        try:
            app(list(arguments), prog_name="earlycall run MODEL --harness harbor --")
        except SystemExit as ended:
            if ended.code == 130:
                raise KeyboardInterrupt from ended
            if ended.code:
                raise InputError(f"Harbor exited with status {ended.code}") from ended
    batches.monitor.close(REMEDY)


class _Driver:
    """Making one names the job's tasks to the monitor, and takes in the finished trials that the ledger lacks."""

    def __init__(self, job: Job, batches: Batches) -> None:
        self._job, self._batches, self._monitor = job, batches, batches.monitor
        self._folder = job.job_dir.resolve()
        self.trouble: EarlycallError | None = None
        """Raised only when Harbor has closed the job."""
        self._results: dict[RunKey, TrialResult] = {}
        self._keys: dict[str, RunKey] = {}
        self._configs: dict[str, TrialConfig] = {}
        self._instructions: dict[str, str] = {}
        self._claim()
        self._name_tasks()
        self._catch_up()
        self._attach()

    def _claim(self) -> None:
        config = self._job.config
        if len(config.agents) != 1 or config.source_jobs or config.install_only:
            raise InputError(
                "a ledger holds new runs of one agent: give the job one agent and model, and no source job"
            )
        [agent] = config.agents
        scaffold = AgentFactory.get_agent_class_from_config(agent).name()
        datasets = ", ".join(sorted({trial.task.source or "" for trial in self._job._trial_configs} - {""}))
        self._batches.claim(str(agent_name(scaffold, agent.model_name, effort_in(agent.kwargs))), benchmark=datasets)
        self._batches.note_output(self._folder, holds_runs=bool(self._job._existing_trial_results))

    def _name_tasks(self) -> None:
        job, tasks = self._job, dict[str, tuple[Task, TrialConfig]]()
        for config in job._trial_configs:
            task = Task(job._task_download_results[config.task.get_task_id()].path, disable_verification=True)
            if tasks.setdefault(task.name, (task, config))[1].task != config.task:
                raise InputError(f"the job has two tasks called {task.name}: give each dataset its own job and ledger")
        categories = {name: task.config.metadata.get("category") for name, (task, _) in tasks.items()}
        named = {name: category for name, category in categories.items() if isinstance(category, str)}
        self._monitor.expect(tasks, job.config.n_attempts, named)
        for name, (task, config) in tasks.items():
            task_id = self._monitor.key(name)[0]
            self._configs[task_id], self._instructions[task_id] = config, "" if task.has_steps else task.instruction

    def _catch_up(self) -> None:
        monitor, rollouts = self._monitor, [str(number) for number in range(self._job.config.n_attempts)]
        entries = {entry.key: entry for entry in monitor.ledger.entries()}
        if foreign := next((key for key in entries if key[1] not in rollouts), None):
            raise InputError(
                f"the ledger has a rollout {foreign[1]} of {foreign[0]}, which this job would not make. "
                "Resume it as it was started, or give a new --ledger"
            )
        by_source = {entry.source: key for key, entry in entries.items()}
        self._earlier = defaultdict[RunKey, list[TrialResult]](list)
        for place in self._batches.outputs():
            adopted = 0
            for folder in sorted(file.parent for file in Path(place).glob("*/result.json")):
                if (result := harbor_trial.read_result(folder)) is None:
                    continue
                task_id, suffix = monitor.key(result.task_name, folder.name.rpartition("__")[2])
                # Harbor gave a random name to a trial that was made without a monitor.
                free = (r for r in rollouts if (task_id, r) not in entries and (task_id, r) not in self._earlier)
                key = by_source.get(str(folder)) or (task_id, suffix if suffix in rollouts else next(free, ""))
                if task_id not in self._configs or not key[1]:
                    continue
                self._earlier[key].append(result)
                entry = entries.get(key)
                if entry and (entry.resolved is not None or entry.status is Status.HALTED):
                    continue
                if not (harbor_trial.has_crashed(result) or harbor_trial.was_halted(result)):
                    outcome = harbor_trial.outcome_of(result, self._batches.rule)
                    messages = harbor_trial.messages_of(folder)
                    adopted += monitor.adopt(*key, messages=messages, source=str(folder), **outcome)
            self._batches.adopted(adopted, place)

    def _attach(self) -> None:
        job, queue, run_trials = self._job, self._job._trial_queue, self._job._run_trials_with_queue

        async def run_batches(*progress: Any) -> list[TrialResult]:
            await run_trials(*progress)  # It attaches Harbor's display, and awaits what `submit_batch` gives it.
            return list(self._results.values())

        queue.submit_batch = lambda configs: [self._run_batches()]
        job._run_trials_with_queue = run_batches
        job.on_trial_started(self._on_start).on_agent_ended(self._on_agent_end).on_trial_ended(self._on_end)

    async def _run_batches(self) -> None:
        slots = asyncio.Semaphore(self._job.config.n_concurrent_trials)
        while True:
            try:
                batch = await in_thread(self._batches.advance)
            except EarlycallError as error:
                self.trouble = error
                return
            if not batch:
                return
            async with asyncio.TaskGroup() as trials:
                for key in batch:
                    trials.create_task(self._run_trial(key, slots))

    async def _run_trial(self, key: RunKey, slots: asyncio.Semaphore) -> None:
        async with slots:  # Taken here, so that the run starts with the grades of all the trials before it.
            config = self._configs[key[0]].model_copy(deep=True)
            # The end of a trial's name is its rollout. The random part keeps two jobs' containers apart.
            config.trial_name = f"{config.generate_trial_name().replace('__', '-')}__{key[1]}"
            self._keys[config.trial_name] = key
            await self._discard_earlier(key)
            run = await self._start(config.trial_name)
            try:
                opening = [{"role": "user", "content": self._instructions[key[0]]}]
                if (await run.decide_async(opening)).action is Action.CONTINUE:
                    self._results[key] = await self._job._trial_queue.submit(config)
            finally:
                harbor_trial.live_runs.pop(self._folder / config.trial_name, None)

    async def _discard_earlier(self, key: RunKey) -> None:
        """As Harbor's own retry does. It refuses to resume a job with more trials than it planned."""
        job = self._job
        for result in (*self._earlier.pop(key, ()), *filter(None, [self._results.pop(key, None)])):
            if result.trial_name in job._previous_trial_results:
                shutil.rmtree(self._folder / result.trial_name, ignore_errors=True)
                job._existing_trial_results[:] = [one for one in job._existing_trial_results if one.id != result.id]
                await job._remove_completed_attempt_for_retry(result.trial_name)

    async def _start(self, trial: str) -> LiveRun:
        folder = self._folder / trial
        harbor_trial.live_runs[folder] = await self._monitor.start_async(*self._keys[trial], source=str(folder))
        return harbor_trial.live_runs[folder]

    async def _on_start(self, event: TrialHookEvent) -> None:
        with contained(f"{event.trial_name} runs unwatched"):
            if self._folder / event.trial_name not in harbor_trial.live_runs:  # Harbor's own retry.
                await self._start(event.trial_name)

    async def _on_agent_end(self, event: TrialHookEvent) -> None:
        if (run := harbor_trial.live_runs.get(self._folder / event.trial_name)) and run.halted:
            event.config.verifier = event.config.verifier.model_copy(update={"disable": True})

    async def _on_end(self, event: TrialHookEvent) -> None:
        folder = self._folder / event.trial_name
        with contained(f"the end of {event.trial_name} was not recorded"):
            if not (run := harbor_trial.live_runs[folder]).halted:
                del harbor_trial.live_runs[folder]
                await in_thread(partial(self._end, run, folder, event.result))

    def _end(self, run: LiveRun, folder: Path, result: TrialResult) -> None:
        outcome, messages = harbor_trial.outcome_of(result, self._batches.rule), harbor_trial.messages_of(folder)
        if harbor_trial.was_cancelled(result):
            run.interrupt(messages, cost_usd=outcome["cost_usd"])
        else:
            run.finish(messages, **outcome)
