"""Harbor's Terminus-2 under a monitor: `harbor run --agent earlycall.harnesses.terminus:Terminus2`.

Harbor has no event for a step and no call that stops a trial, so this overrides private methods of Harbor 0.26.
"""

from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import Field

from earlycall.errors import EarlycallError, MissingExtraError
from earlycall.harnesses.marks import stop_message, stop_note
from earlycall.harnesses.monitor import LiveRun, Monitor, contained, in_thread, logger
from earlycall.harnesses.sources import open_source
from earlycall.ledger.entry import GRADABLE
from earlycall.ledger.grading import GradeFiles, match_grades
from earlycall.stopping.decision import Action, Decision
from earlycall.trajectories.dialects.atif import from_atif
from earlycall.trajectories.importer.findings import PassRule, agent_name

try:
    from harbor.agents.terminus_2 import terminus_2
    from harbor.models.task.task import Task
    from harbor.models.trial.error_policy import policy_for
except ImportError as error:
    raise MissingExtraError("Running Harbor, on Python 3.12 or later,", "harbor") from error

__all__ = ["Terminus2"]

LEDGER_NAME = "earlycall.db"


class Options(terminus_2.Terminus2Options):
    earlycall: str = Field(description="The URL of a served earlycall model, or a model folder.")
    earlycall_ledger: str | None = Field(None, description=f"By default {LEDGER_NAME} in the job's folder.")
    earlycall_shadow: bool = Field(False, description="Decide and record, but halt nothing.")
    earlycall_seed: int = Field(0, description="Seeds the audits.")
    earlycall_timeout: float = Field(10.0, gt=0, description="Seconds to wait for a served decision.")
    earlycall_reward_key: str | None = Field(None, description="Which of several rewards is the grade.")
    earlycall_pass_mark: float = Field(1.0, description="The least reward that counts as resolved.")


class _Stop(Exception):
    def __init__(self, decision: Decision) -> None:
        self.decision = decision


class Terminus2(terminus_2.Terminus2):
    options_model = Options
    options: Options

    _live: LiveRun | None = None

    @classmethod
    def preflight(cls, kwargs: dict[str, Any] | None = None, env: Mapping[str, str] | None = None) -> None:
        super().preflight(kwargs, env)
        options = cls.parse_options(kwargs, env)
        try:
            open_source(options.earlycall, options.earlycall_timeout)
        except EarlycallError as error:
            raise ValueError(str(error)) from error  # What Harbor shows as a plain message.

    async def run(self, instruction: str, environment: Any, context: Any) -> None:
        self._live, self._asked_in, self._earlier_steps = None, 0, list[Any]()
        with contained("this trial runs unwatched"):
            self._live = await in_thread(partial(self._start, environment.environment_dir.parent))
        ending, crashed = "timed out or cancelled", False
        try:
            await super().run(instruction, environment, context)
            ending = "turn limit" if self._n_episodes >= self._max_episodes else "completed"
        except _Stop as stop:
            self.logger.info(stop_message(stop.decision))
            context.metadata |= {"n_episodes": self._n_episodes - 1, "earlycall": stop_note(stop.decision)}
        except Exception as error:  # Only noted: Harbor handles it.
            ending = type(error).__name__
            crashed = not policy_for(ending).has_valid_reward
            raise
        finally:
            if self._live is not None:
                await self._live.finish_async(self._so_far(), ending=ending, crashed=crashed)

    async def _check_proactive_summarization(self, *arguments: Any, **options: Any) -> Any:
        await self._ask()  # A summary is paid for too.
        return await super()._check_proactive_summarization(*arguments, **options)

    async def _handle_llm_interaction(self, *arguments: Any, **options: Any) -> Any:
        await self._ask()
        return await super()._handle_llm_interaction(*arguments, **options)

    def _split_trajectory_on_summarization(self, handoff_prompt: str) -> None:
        self._earlier_steps += self._trajectory_steps
        super()._split_trajectory_on_summarization(handoff_prompt)

    async def _ask(self) -> None:
        if self._live is not None and self._asked_in < self._n_episodes:
            self._asked_in = self._n_episodes
            decision = await self._live.decide_async(self._so_far())
            if decision.action is not Action.CONTINUE:
                raise _Stop(decision)

    def _so_far(self) -> Any:
        with contained("the trial's steps cannot be read"):
            return from_atif([*self._earlier_steps, *self._trajectory_steps])
        return None  # The monitor records this as a failed decision.

    def _start(self, task_folder: Path) -> LiveRun | None:
        task, trial, options = (
            Task(task_folder, disable_verification=True),
            self.logs_dir.absolute().parent,
            self.options,
        )
        if task.has_steps:
            logger.warning("earlycall: %s has several steps, each with its own run, so it is not watched", task.name)
            return None
        monitor = _monitor(
            options.earlycall,
            options.earlycall_ledger or trial.parent / LEDGER_NAME,
            agent=agent_name(self.name(), self.model_name),
            shadow=options.earlycall_shadow,
            seed=options.earlycall_seed,
            timeout=options.earlycall_timeout,
        )
        with contained("the grades of earlier trials were not read"):
            rule = PassRule(reward_key=options.earlycall_reward_key, pass_mark=options.earlycall_pass_mark)
            _catch_up(monitor, trial, rule)
        return monitor.start(task.name, trial.name.rpartition("__")[2], source=str(trial))


_monitor = cache(Monitor)


def _catch_up(monitor: Monitor, trial: Path, rule: PassRule) -> None:
    """Harbor tells an agent no grade, so each new trial reads those of the job's ended trials."""
    trials = {Path(e.source): e for e in monitor.ledger.entries() if e.source and Path(e.source).parent == trial.parent}
    # On a resume, Harbor deletes the trials that it will run again, and gives the new ones other names.
    monitor.ledger.forget(entry.key for folder, entry in trials.items() if not folder.exists())
    for folder, entry in trials.items():
        if entry.status in GRADABLE and entry.resolved is None and (folder / "result.json").is_file():
            with contained(f"the grade of {folder.name} was not read"):
                monitor.ledger.grade(match_grades([entry], GradeFiles(paths=(folder,), rule=rule)).outcomes)
