"""An evaluation in which every run was started, and some were halted at a threshold."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from earlycall.reports.differences import TaskScore
from earlycall.reports.estimate import Estimate
from earlycall.reports.rollouts import RolloutScores, rollout_scores
from earlycall.reports.unseen_runs import DRAWS, RunRecord, UnseenRuns


class HaltedPass:
    def __init__(self, records: Sequence[RunRecord], *, by_reward: bool = False) -> None:
        """Scores are resolve rates or, `by_reward`, means of partial credit."""
        self._unseen = unseen = UnseenRuns(records)
        self._by_reward, self._categories = by_reward, np.array([record.category or "" for record in records])
        self._sizes, self._everything = np.bincount(unseen.task_of), np.ones(len(records), bool)
        self.ungraded_runs = float(unseen.pending.sum())
        credit = np.array([record.reward if by_reward else None for record in records], float)
        self._rewards = np.where(np.isnan(credit), unseen.grades, credit)
        earned = [self._rewards[unseen.grades == outcome] for outcome in (0, 1)]
        self._failing, self._passing = (some.mean() if len(some) else outcome for outcome, some in enumerate(earned))
        self._expected = np.where(unseen.graded, self._rewards, self._worth(unseen.chances))
        self._doubt = (self._passing - self._failing) ** 2 * unseen.chances * (1 - unseen.chances)

    @cached_property
    def by_task(self) -> dict[str, TaskScore]:
        unseen, sizes = self._unseen, self._sizes
        means, variances = self._task_sums(self._expected) / sizes, self._task_sums(self._doubt) / sizes**2
        graded, earned = self._task_sums(unseen.graded), self._task_sums(np.nan_to_num(self._rewards))
        return {
            str(task): TaskScore(int(runs), float(mean), float(variance), float(won / seen) if seen else None)
            for task, runs, mean, variance, seen, won in zip(
                unseen.tasks, sizes, means, variances, graded, earned, strict=True
            )
        }

    @cached_property
    def overall(self) -> Estimate:
        return self._mean(self._everything)

    def score_on(self, tasks: Collection[str]) -> Estimate:
        among = np.isin(self._unseen.tasks, list(tasks))
        return self.overall if among.all() else self._mean(among[self._unseen.task_of])

    def rerun(self) -> Estimate:
        """Repeated rollouts measure the luck. With one, all that history did not foresee is taken to be luck."""
        unseen, sizes = self._unseen, self._sizes
        likely = np.where(unseen.graded[:, None], self._rewards[:, None], self._worth(unseen.likely()[:, :200]))
        scatter = self._task_sums(likely**2) - self._task_sums(likely) ** 2 / sizes[:, None]
        within = scatter.mean(axis=1) / np.maximum(sizes - 1, 1)
        surprise = self._task_sums((self._expected - self._worth(unseen.before_running())) ** 2 + self._doubt)
        one_pass = sizes @ np.where(sizes > 1, within, surprise) + 0.5  # No flip so far does not show there are none.
        return self.overall.widened(2 * one_pass / sizes.sum() ** 2)  # This pass's luck, and the rerun's.

    def categories(self) -> dict[str, tuple[int, int, Estimate]]:
        parts = {str(name): self._categories == name for name in np.unique(self._categories) if name}
        graded = self._unseen.graded
        return {name: (int(part.sum()), int(graded[part].sum()), self._mean(part)) for name, part in parts.items()}

    def over_rollouts(self) -> list[RolloutScores]:
        if self._sizes.max() < 2:
            return []
        ends = (self._unseen.bounding(self._everything, upper=upper) for upper in (False, True))
        return rollout_scores(self._sizes, *map(self._task_sums, (self._unseen.likely(), *ends)))

    def _worth(self, chances: np.ndarray) -> np.ndarray:
        """An unseen run earns what graded runs with its outcome did."""
        return self._failing + (self._passing - self._failing) * chances

    def _mean(self, among: np.ndarray) -> Estimate:
        estimate = float(self._expected[among].mean())
        return Estimate.from_draws(estimate, self._end(among, upper=False), self._end(among, upper=True))

    def _end(self, among: np.ndarray, *, upper: bool) -> np.ndarray:
        unseen = self._unseen
        outcomes = unseen.bounding(among, upper=upper)
        if not self._by_reward:
            return outcomes.mean(axis=0)
        # Hopeless tasks earn less than near misses, so only audits, and one imagined, bound what halted runs earn.
        rng, halted, total = np.random.default_rng(0), unseen.halted[among], np.zeros(DRAWS)
        for outcome in (False, True):
            alike = unseen.grades == outcome
            extreme = (np.max if upper else np.min)(self._rewards[alike], initial=outcome)
            audited = np.append(self._rewards[alike & unseen.audits & among], extreme)
            total += (outcomes[halted] == outcome).sum(axis=0) * (rng.dirichlet(np.ones(len(audited)), DRAWS) @ audited)
        return (total + np.nansum(self._rewards[among]) + upper * unseen.pending[among].sum()) / among.sum()

    def _task_sums(self, values: np.ndarray) -> np.ndarray:
        by_task = values[np.argsort(self._unseen.task_of, kind="stable")]
        return np.add.reduceat(by_task, np.cumsum(self._sizes) - self._sizes, dtype=np.result_type(values, np.int32))
