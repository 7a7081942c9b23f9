"""The results so far, task by task, with the chances that they were drawn at."""

import numpy as np

from earlycall.planning.model import AgentModel
from earlycall.planning.results import ResultBook
from earlycall.planning.roster import Roster

USUAL_LUCK_SHARE = 0.7
"""Where no rollouts were repeated. Histories with repeated rollouts give about this."""
_REPEATS_TO_MATCH_HISTORY = 10
_REPEATS_TO_BELIEVE = 8


class TaskSample:
    """Arrays have one entry a task."""

    def __init__(
        self,
        roster: Roster,
        book: ResultBook,
        asked: np.ndarray,
        chance: np.ndarray,
        model: AgentModel,
        luck_share: float | None,
    ) -> None:
        self.size, self.chance = roster.size, chance
        valued, graded = asked & np.isfinite(book.value), np.isfinite(book.reward)

        def total(values: np.ndarray, among: np.ndarray = valued) -> np.ndarray:
            return roster.by_task(np.where(among, values, 0))

        self.count, self.graded = roster.by_task(valued), roster.by_task(graded)
        self.missing = roster.by_task(asked) - self.count
        self.value_sum, self.reward_sum = total(book.value), total(book.reward, graded)
        self.mean = self.value_sum / np.maximum(self.count, 1)
        self.scatter = np.maximum(total(book.value**2) - self.value_sum * self.mean, 0)
        self.likely_sum = total(book.likely)
        self.halted = roster.by_task(valued & ~graded)
        self.halt_variance, self.expected_halt_variance = total(book.halt_variance), total(book.expected_halt_variance)
        self.halt_weight = float(book.halt_weight[valued].mean()) if valued.any() else 1.0
        # A value through halts can lie outside 0 to 1. The model learns from grades, each weighed for the halts.
        ended = valued & graded
        grades, weights = roster.by_task(ended), total(book.halt_weight, ended)
        stands_for = weights / np.maximum(grades, 1) * grades.sum() / max(weights.sum(), 1)
        mean_grade = total(book.reward * book.halt_weight, ended) / np.maximum(weights, 1)
        self.prediction = model.predict(grades, mean_grade, stands_for)

        predicted = self.prediction.left_out
        errors = np.where(ended, book.reward - predicted[roster.task_of], 0) ** 2
        # Partial credit varies less than passes and failures with the same mean.
        partial = float(total(book.reward * (1 - book.reward), ended).sum())
        self.dispersion = 1 - partial / (partial + errors.sum() + 1)
        self.variance = self.dispersion * predicted * (1 - predicted)
        """Of one run's reward around its prediction."""

        repeats = np.maximum(self.count - 1, 0) * (self.halted == 0)
        usual = USUAL_LUCK_SHARE if luck_share is None else luck_share
        prior = _REPEATS_TO_MATCH_HISTORY * 0.2
        unexplained = repeats @ (roster.by_task(errors) / np.maximum(self.count, 1))
        self.luck_share = min(1.0, float((self.scatter @ (repeats > 0) + usual * prior) / (unexplained + prior)))
        """The part of that variance which each rollout draws afresh."""
        self.safe_luck_share = 1 - (1 - self.luck_share) * repeats.sum() / (repeats.sum() + _REPEATS_TO_BELIEVE)
        """For the interval, which takes it all to be luck until this agent's own repeats show otherwise."""

    def expected_variance(self, chance: np.ndarray) -> np.ndarray:
        """What each task would add to the variance of the estimated total at these chances, by the model."""
        size, luck = self.size, self.safe_luck_share
        made = np.maximum(size * chance, 1e-9)
        whole = np.maximum(np.floor(made), 1)
        inverse = 1 / whole - np.maximum(made - whole, 0) / (whole * (whole + 1))  # The mean of 1 / rollouts made.
        one_in = 1 / np.minimum(made, 1)
        between, within = (one_in - 1) * (1 - luck + luck / size), one_in * luck * (inverse - 1 / size)
        return size**2 * self.variance * (between + within)

    def rerun_variance(self) -> np.ndarray:
        """What each task adds to the variance of one pass's total, from pass to pass."""
        return self.size * self.luck_share * self.variance
