"""An evaluation in which a plan chose the runs."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from statistics import fmean

from earlycall.ledger.entry import RunKey
from earlycall.planning import Plan, PlannedRun, PlanScore
from earlycall.reports.differences import TaskScore
from earlycall.reports.estimate import Estimate
from earlycall.reports.rollouts import RolloutScores, rollout_scores
from earlycall.reports.unmade_rollouts import draw_passes
from earlycall.trajectories.task_ids import match_tasks

_ROLLOUT_LIKENESS = 0.4
"""The correlation of two rollouts' errors around one prediction."""


class PlannedPass:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.score = plan, plan.score()
        self.ungraded_runs = sum(1 / plan.run(*run).chance for run in self.score.ungraded)
        self._runs_of = defaultdict[str, list[PlannedRun]](list)
        for run in plan.planned_runs():
            self._runs_of[run.task_id].append(run)

    def with_outcomes(self, resolved: Mapping[RunKey, bool]) -> "PlannedPass":
        """The same sample, with passes and failures in place of partial credit."""
        twin, spelled = (
            Plan.restore(self.plan.state(), self.plan.history),
            match_tasks(dict(resolved.keys()), self._runs_of),
        )
        outcomes = {(spelled.get(task_id), rollout): passed for (task_id, rollout), passed in resolved.items()}
        for run in self.plan.planned_runs():
            if run.reward is not None and (passed := outcomes.get((run.task_id, run.rollout))) is not None:
                twin.record(run.task_id, run.rollout, float(passed), run.cost_usd, run.draws)
        return PlannedPass(twin)

    @cached_property
    def by_task(self) -> dict[str, TaskScore]:
        return {task_id: _task_score(runs) for task_id, runs in self._runs_of.items()}

    @cached_property
    def overall(self) -> Estimate:
        return _estimate(self.score)

    def score_on(self, tasks: Collection[str]) -> Estimate:
        return self.overall if len(tasks) == len(self._runs_of) else _estimate(self.plan.score(tasks=tasks))

    def rerun(self) -> Estimate:
        return _estimate(self.plan.score(rerun=True))

    def categories(self) -> dict[str, tuple[int, int, Estimate]]:
        return {name: (one.runs, one.graded, _estimate(one)) for name, one in self.plan.category_scores().items()}

    def over_rollouts(self) -> list[RolloutScores]:
        tasks = list(self._runs_of.values())
        if max(map(len, tasks)) < 2 or not (self.score.graded or self.score.halted):
            return []
        return rollout_scores(*draw_passes(tasks, self.overall))


def _estimate(score: PlanScore) -> Estimate:
    return Estimate(score.estimate, score.low, score.high)


def _task_score(runs: list[PlannedRun]) -> TaskScore:
    rewards, predicted = [run.reward for run in runs if run.reward is not None], runs[0].predicted
    unseen = len(runs) - len(rewards)
    variance = predicted * (1 - predicted) * unseen * (1 + (unseen - 1) * _ROLLOUT_LIKENESS)
    mean = (sum(rewards) + unseen * predicted) / len(runs)
    return TaskScore(len(runs), mean, variance / len(runs) ** 2, fmean(rewards) if rewards else None)
