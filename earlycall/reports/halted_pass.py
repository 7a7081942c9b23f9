"""An evaluation in which every run was started, and some were halted at a threshold."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from earlycall.reports.differences import TaskScore
from earlycall.reports.estimate import Estimate
from earlycall.reports.rollouts import RolloutScores, rollout_scores
from earlycall.reports.unseen_runs import DRAWS, RunRecord, UnseenRuns


class HaltedPass:
    def __init__(self, records: Sequence[RunRecord], rewards: Sequence[float | None] | None = None) -> None:
        """`rewards` has each graded run's partial credit."""
        self._unseen = unseen = UnseenRuns(records)
        self._rewards = unseen.grades if rewards is None else np.array(rewards, float)
        self._everything = np.ones(len(records), bool)
        self._sizes = np.bincount(unseen.task_of)
        self.has_ungraded = bool(unseen.pending.any())

    @cached_property
    def by_task(self) -> dict[str, TaskScore]:
        unseen = self._unseen
        means = self._task_sums(unseen.chances) / self._sizes
        variances = self._task_sums(unseen.chances * (1 - unseen.chances)) / self._sizes**2
        graded, passed = self._task_sums(unseen.graded), self._task_sums(unseen.grades == 1)
        return {
            str(task): TaskScore(int(runs), float(mean), float(variance), float(won / seen) if seen else None)
            for task, runs, mean, variance, seen, won in zip(
                unseen.tasks, self._sizes, means, variances, graded, passed, strict=True
            )
        }

    def score_on(self, tasks: Collection[str]) -> Estimate:
        among = np.isin(self._unseen.tasks, list(tasks))[self._unseen.task_of]
        return self._mean(float(self._unseen.chances[among].mean()), among, lambda outcomes, _: outcomes)

    def resolve_rate(self) -> Estimate:
        return self.score_on(self.by_task)

    def rerun(self) -> Estimate:
        """Repeated rollouts measure the luck. With one, all that history did not foresee is taken to be luck."""
        unseen, sizes = self._unseen, self._sizes
        passed = self._task_sums(unseen.likely())
        within = (passed * (1 - passed / sizes[:, None])).mean(axis=1) / np.maximum(sizes - 1, 1)
        foreseen = unseen.before_running()
        surprise = self._task_sums(unseen.chances * (1 - foreseen) ** 2 + (1 - unseen.chances) * foreseen**2)
        one_pass = sizes @ np.where(sizes > 1, within, surprise) + 0.5  # No flip so far does not show there are none.
        return self.resolve_rate().widened(2 * one_pass / sizes.sum() ** 2)  # This pass's luck, and the rerun's.

    def mean_reward(self) -> Estimate:
        """An unseen run earns what graded runs with its outcome did."""
        unseen, rng = self._unseen, np.random.default_rng(0)
        earned = [self._rewards[unseen.grades == outcome] for outcome in (0, 1)]
        failing, passing = (float(some.mean()) if len(some) else outcome for outcome, some in enumerate(earned))
        expected = np.where(unseen.graded, self._rewards, failing + (passing - failing) * unseen.chances)

        def rewards(outcomes: np.ndarray, upper: bool) -> np.ndarray:
            # Hopeless tasks earn less than near misses, so only audits show what halted runs earn.
            drawn = []
            for outcome in (0, 1):
                audited = np.append(self._rewards[unseen.audits & (unseen.grades == outcome)], float(upper))
                if outcome and not upper:
                    audited[-1] = earned[1].min(initial=1)
                drawn.append(rng.dirichlet(np.ones(len(audited)), DRAWS) @ audited)
            values = np.where(unseen.pending[:, None], upper, np.where(outcomes, drawn[1], drawn[0]))
            return np.where(unseen.graded[:, None], self._rewards[:, None], values)

        return self._mean(float(expected.mean()), self._everything, rewards)

    def over_rollouts(self) -> list[RolloutScores]:
        if self._sizes.max() < 2:
            return []
        sides = (self._unseen.bounding(self._everything, upper=upper) for upper in (False, True))
        return rollout_scores(self._sizes, *map(self._task_sums, (self._unseen.likely(), *sides)))

    def _mean(self, estimate: float, among: np.ndarray, value: Callable[[np.ndarray, bool], np.ndarray]) -> Estimate:
        sides = (value(self._unseen.bounding(among, upper=upper), upper).mean(axis=0) for upper in (False, True))
        return Estimate.from_draws(estimate, *sides)

    def _task_sums(self, values: np.ndarray) -> np.ndarray:
        by_task = values[np.argsort(self._unseen.task_of, kind="stable")]
        return np.add.reduceat(by_task, np.cumsum(self._sizes) - self._sizes, dtype=np.result_type(values, np.int32))
