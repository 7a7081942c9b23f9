"""A sequential test of "no worse than the baseline" against "worse by the margin or more"."""

import math

import numpy as np
from scipy.special import ndtri, stdtr

from earlycall.planning.baseline import PairedBaseline
from earlycall.planning.estimate import estimate_total
from earlycall.planning.pacing import least_runs
from earlycall.planning.standing import PlanStanding
from earlycall.planning.types import CheckWord

_GROWTH = 0.3
"""Each look adds this part of what has been spent."""
_FIRST_LOOK = 0.75
"""The first look has this many runs, over the margin."""
_OVERSHOOT = 0.7
"""Wald's thresholds are for a look after every run. A batch carries the evidence about this far past them."""
_ALL_HIDDEN_AT = 0.005
"""A drop may lie in runs that had little chance of being made. At this miss rate all of it is taken to, and at a rate
ten times as high a tenth."""
_BREAKS_TO_NAME = 5


class SequentialTest:
    """Amounts are totals over the compared runs."""

    def __init__(self, now: PlanStanding, baseline: PairedBaseline) -> None:
        self._now, self._baseline = now, baseline
        whole = baseline.compared.all()
        self.total = now.total if whole else estimate_total(now.sample, now.settings.trust, baseline.compared)
        self.margin = (now.goal.margin or 0.0) * baseline.runs
        of_a_run = now.sample.rerun_variance() / now.roster.size if baseline.run_luck is None else baseline.run_luck
        passes = np.where(baseline.count > 0, baseline.count, now.roster.size)
        self.luck_variance = float((of_a_run * (baseline.size + baseline.size**2 / passes)).sum())
        self.exhausted = bool(now.asked[baseline.compared[now.roster.task_of]].all())

    def distances(self) -> tuple[float, float]:
        """In standard errors: how far the change lies below none, and how far above the margin."""
        total, baseline = self.total, self._baseline
        fall = baseline.total - total.above.centre
        lead = total.below.centre - (baseline.total - self.margin) - 1e-7
        fall_error = math.sqrt(total.above.error**2 + baseline.variance + self.luck_variance)
        predicted, chance = self._now.sample.prediction.left_out * baseline.size, self._now.chance
        stands_for = float(predicted @ (1 / np.maximum(chance, 1e-6) - 1) / predicted.sum())
        hidden = min(_ALL_HIDDEN_AT / self._now.goal.miss_rate, 1) * max(lead, 0)
        lead_error = math.sqrt(total.below.error**2 + baseline.variance + hidden * stands_for)
        return self._normal(fall / max(fall_error, 1e-9)), self._normal(lead / max(lead_error, 1e-9))

    def verdict(self) -> CheckWord:
        total, baseline, goal = self.total, self._baseline, self._now.goal
        if not self._now.sample.count.any():
            return "undecided"
        if not baseline.sampled and total.most <= baseline.total - self.margin + 1e-7:
            return "fail"
        fall, lead = self.distances()
        evidence = (max(fall, 0) ** 2 - max(lead, 0) ** 2) / 2
        if evidence >= -math.log(goal.false_alarm_rate) - _OVERSHOOT:
            return "fail"
        if evidence <= math.log(goal.miss_rate) + _OVERSHOOT:
            return "pass"
        if self.exhausted and not self._now.sample.missing[baseline.compared].any():
            return "fail" if evidence > 0 else "pass"
        return "undecided"

    def next_look(self) -> float | None:
        """What the next batch should spend. None once there is no more to learn."""
        verdict = self.verdict()
        if self.exhausted or verdict == "pass" or (verdict == "fail" and not self._suspects_a_category()):
            return None
        if self._now.asked.any():
            return max(_GROWTH * self._now.prices.spent, 4.0)
        return max(_FIRST_LOOK * self._baseline.runs / self.margin, least_runs(len(self._now.asked)))

    def _suspects_a_category(self) -> bool:
        """Whether the tasks that broke are all in one of several categories, and too few to name it."""
        sample, roster = self._now.sample, self._now.roster
        broke = roster.category[(sample.count > 0) & (sample.mean <= self._baseline.mean - 0.5)]
        several = len(roster.category_names) > 1
        return several and 1 < len(broke) < _BREAKS_TO_NAME and bool(broke.min() == broke.max() >= 0)

    def _normal(self, distance: float) -> float:
        """The normal deviate that is as rare as this one is in a small sample."""
        return math.copysign(float(ndtri(max(stdtr(self.total.freedom, -abs(distance)), 1e-300))), distance)
