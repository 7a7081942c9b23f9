"""Plays one agent's recorded runs against a rule, revealing each grade only when a live evaluation would have it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from earlycall.stopping.ability import UNLIKE, WEIGHT, expected_logit, learn, new_belief, sigmoid
from earlycall.stopping.history import RunFacts
from earlycall.stopping.rule import (
    NO_CALL,
    SUCCESS,
    audit_share,
    call,
    extend_streak,
    for_run,
)
from earlycall.stopping.settings import Recipe

FINISHED = -1


@dataclass(frozen=True)
class Cohort:
    resolved: np.ndarray
    steps: np.ndarray
    starts: np.ndarray
    """Run i's looks are rows starts[i]:starts[i + 1] of `logits`. A run with no trajectory has none."""
    logits: np.ndarray
    """Calibrated success and failure logits. Under the default recipe they add to history's."""
    facts: RunFacts | None = None
    ability_variance: float = 1.0

    @classmethod
    def of(
        cls,
        resolved: np.ndarray,
        steps: np.ndarray,
        looks: Sequence[np.ndarray],
        facts: RunFacts | None = None,
        ability_variance: float = 1.0,
    ) -> Self:
        starts = np.cumsum([0, *map(len, looks)])
        return cls(
            np.array(resolved), np.array(steps, np.int64), starts, np.concatenate(looks), facts, ability_variance
        )

    @cached_property
    def shifts(self) -> np.ndarray:
        return trajectory_shift(self.logits)


class Played(NamedTuple):
    """One entry a run, in the cohort's own order."""

    stop: np.ndarray
    """The step at which the rule called the run, or FINISHED."""
    predicted: np.ndarray
    audited: np.ndarray
    p_success: np.ndarray
    shift: np.ndarray
    audit_rate: np.ndarray

    @property
    def halted(self) -> np.ndarray:
        return (self.stop != FINISHED) & ~self.audited


def trajectory_shift(logits: np.ndarray) -> np.ndarray:
    return (logits[..., 0] - logits[..., 1]) / 2


def look_steps(steps: int, recipe: Recipe) -> np.ndarray:
    """The steps at which a run of this length is scored. The last is left out: a call there saves nothing."""
    return np.arange(recipe.min_step, steps, recipe.stride)


def grades_arrived(runs: int, recipe: Recipe) -> np.ndarray:
    """For each place in the order, how many of the earliest runs have been through grading by then."""
    place = np.arange(runs)
    if recipe.grades == "late":
        return np.maximum(place - recipe.grade_delay, 0)
    return np.where(place >= recipe.pilot, recipe.pilot, 0) if recipe.grades == "pilot" else np.zeros_like(place)


def play_paper(cohort: Cohort, recipe: Recipe, thresholds: np.ndarray) -> Played:
    """`thresholds` has a row of rule.Thresholds for each run, here and below."""
    looks, predicted, p_success = _play_paper(cohort.starts, cohort.logits, thresholds, recipe.patience)
    stop = np.where(looks == FINISHED, FINISHED, recipe.min_step + looks * recipe.stride)
    nothing = np.zeros(len(stop))
    return Played(stop, predicted, nothing.astype(bool), p_success, nothing, nothing)


def play_default(
    cohort: Cohort, recipe: Recipe, thresholds: np.ndarray, order: np.ndarray, draws: np.ndarray
) -> Played:
    """`draws` are uniform numbers, one a run; a would-be halt is audited when its draw is under the audit rate."""
    facts = cohort.facts
    assert facts is not None
    return Played(
        *_play_default(
            order,
            grades_arrived(len(order), recipe),
            draws,
            (facts.slots, facts.easiness, facts.variance, facts.length),
            (cohort.resolved, cohort.steps, cohort.starts, cohort.shifts),
            thresholds,
            (cohort.ability_variance, recipe.accuracy, recipe.audit_rate),
            (recipe.min_step, recipe.stride, recipe.patience),
        )
    )


@njit(cache=True)
def _play_paper(
    starts: np.ndarray, logits: np.ndarray, thresholds: np.ndarray, patience: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    runs = len(starts) - 1
    looks, predicted, chances = np.full(runs, FINISHED), np.zeros(runs, np.bool_), np.full(runs, np.nan)
    for run in range(runs):
        streak, previous = 0, NO_CALL
        for row in range(starts[run], starts[run + 1]):
            chances[run] = sigmoid(logits[row, 0])
            current = call(chances[run], sigmoid(logits[row, 1]), thresholds[run, 0], thresholds[run, 1])
            streak, previous = extend_streak(streak, previous, current), current
            if streak >= patience:
                looks[run], predicted[run] = row - starts[run], current == SUCCESS
                break
    return looks, predicted, chances


@njit(cache=True, nogil=True)
def _play_default(
    order: np.ndarray,
    arrived: np.ndarray,
    draws: np.ndarray,
    facts: tuple,
    runs: tuple,
    thresholds: np.ndarray,
    rates: tuple[float, float, float],
    pacing: tuple[int, int, int],
) -> tuple:
    slots, easiness, variance, length = facts
    resolved, steps, starts, shifts = runs
    ability_variance, accuracy, base_audit_rate = rates
    min_step, stride, patience = pacing
    count = len(order)
    stop, predicted, audited = np.full(count, FINISHED), np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    chances, shift, audit_rate = np.full(count, np.nan), np.zeros(count), np.zeros(count)
    agent, effects = new_belief(ability_variance, count)
    graded = 0
    for place in range(count):
        while graded < arrived[place]:
            run = order[graded]
            if stop[run] == FINISHED or audited[run]:
                learn(agent, effects, slots[run], easiness[run], variance[run], 1.0 * resolved[run])
            graded += 1
        run = order[place]
        if steps[run] <= min_step:
            continue
        unlike = agent[UNLIKE, WEIGHT]
        base = expected_logit(agent, effects, slots[run], easiness[run], variance[run])
        success = for_run(thresholds[run, 0], accuracy, length[run], unlike)
        failure = for_run(thresholds[run, 1], accuracy, length[run], unlike)
        first = for_run(thresholds[run, 2], accuracy, length[run], unlike)
        audit_rate[run] = audit_share(base_audit_rate, unlike)
        looks = starts[run + 1] - starts[run]
        streak, previous = 0, NO_CALL
        for look in range(max(looks, 1)):
            shift[run] = shifts[starts[run] + look] if looks else 0.0
            chance = chances[run] = sigmoid(base + shift[run])
            current = (
                call(chance, 1 - chance, first, first) if look == 0 else call(chance, 1 - chance, success, failure)
            )
            streak, previous = extend_streak(streak, previous, current), current
            if streak >= (patience if look else 1):
                stop[run], predicted[run] = min_step + look * stride, current == SUCCESS
                audited[run] = draws[run] < audit_rate[run]
                break
    return stop, predicted, audited, chances, shift, audit_rate
