"""Chooses thresholds by rehearsing evaluations of the training agents on their out-of-fold scores."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import expit

from earlycall.stopping.cohort import Cohort, Played, play_default, play_paper
from earlycall.stopping.hindsight import look_back
from earlycall.stopping.rule import NEVER, Thresholds
from earlycall.stopping.settings import Recipe

_LEVELS = (NEVER, 0.995, 0.99, 0.98, 0.97, 0.96, 0.95, 0.94, 0.93, 0.92, 0.91, 0.9, 0.885, 0.87, 0.85, 0.825, 0.8, 0.75)
_REHEARSED_RUNS = 12_000
"""Each candidate is played over about this many runs, in as many orders as that takes."""
_MARGIN = 0.5
"""Standard errors by which the rehearsed accuracy must clear the target, since the best of many is flattered."""


class Rehearsal(BaseModel):
    """How thresholds did on the training data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    thresholds: Thresholds = Thresholds()
    halts: float = 0.0
    coverage: float = 0.0
    accuracy: float | None = None
    steps_saved: float = 0.0
    distortion: float = 0.0

    def meets(self, recipe: Recipe) -> bool:
        if self.accuracy is None:
            return True
        error = np.sqrt(recipe.accuracy * (1 - recipe.accuracy) / self.halts)
        return self.accuracy - _MARGIN * error >= recipe.accuracy and self.distortion <= recipe.distortion_budget


@dataclass(frozen=True)
class _Turn:
    cohort: Cohort
    order: np.ndarray
    draws: np.ndarray


def choose_thresholds(cohorts: Sequence[Cohort], recipe: Recipe) -> Rehearsal:
    """The thresholds that save the most steps within the recipe's limits. Never halting is a valid answer."""
    if not cohorts:
        return Rehearsal()
    turns = _turns(cohorts, recipe)
    if recipe.name == "paper":
        if recipe.threshold is not None:
            return _rehearse(turns, recipe, Thresholds(recipe.threshold, recipe.threshold))
        rows = [[Thresholds(success, failure) for failure in _LEVELS] for success in _LEVELS]
    else:
        later = _LEVELS[::2] if any(len(cohort.logits) for cohort in cohorts) else (NEVER,)
        rows = [[Thresholds(level, level, first) for first in _LEVELS] for level in later]
    best = Rehearsal()
    for row in rows:
        misses = 0
        for thresholds in row:
            rehearsal = _rehearse(turns, recipe, thresholds)
            if rehearsal.meets(recipe):
                best = max(best, rehearsal, key=lambda r: r.steps_saved)
            # Strict thresholds can miss through halting only a handful, so only a well-supported miss counts.
            misses = misses + 1 if not rehearsal.meets(recipe) and rehearsal.coverage > 0.15 else 0
            if misses == 3:
                break
    return best


def _turns(cohorts: Sequence[Cohort], recipe: Recipe) -> list[_Turn]:
    rng = np.random.default_rng(recipe.seed)
    runs = sum(len(cohort.steps) for cohort in cohorts)
    orders = 1 if recipe.name == "paper" else int(np.clip(round(_REHEARSED_RUNS / runs), 1, 10))
    return [
        _Turn(cohort, rng.permutation(len(cohort.steps)), rng.random(len(cohort.steps)))
        for cohort, _ in itertools.product(cohorts, range(orders))
    ]


def _rehearse(turns: list[_Turn], recipe: Recipe, thresholds: Thresholds) -> Rehearsal:
    totals, gaps = np.zeros(5), []
    for turn in turns:
        cohort = turn.cohort
        if recipe.name == "paper":
            played = play_paper(cohort, recipe, thresholds)
        else:
            played = play_default(cohort, recipe, thresholds, thresholds, turn.order, turn.draws)
        halted = played.halted
        right = halted & (played.predicted == cohort.resolved)
        saved = (cohort.steps - played.stop)[halted]
        totals += halted.sum(), right.sum(), saved.sum(), cohort.steps.sum(), len(halted)
        gaps.append(_distortion(cohort, played))
    halts, right_halts, saved_steps, steps, runs = totals
    orders = len(turns) / len({id(turn.cohort) for turn in turns})
    return Rehearsal(
        thresholds=thresholds,
        halts=halts / orders,
        coverage=halts / runs,
        accuracy=right_halts / halts if halts else None,
        steps_saved=saved_steps / max(steps, 1),
        distortion=100 * float(np.mean(gaps)),
    )


def _distortion(cohort: Cohort, played: Played) -> float:
    halted = played.halted
    if cohort.facts is None:
        return abs(played.predicted[halted].sum() - cohort.resolved[halted].sum()) / len(halted)
    hindsight = look_back(cohort.facts, np.where(halted, np.nan, cohort.resolved), np.where(halted, played.shift, 0))
    return abs((expit(hindsight.logits[halted]) - cohort.resolved[halted]).sum()) / len(halted)
