"""Chooses thresholds by rehearsing evaluations of the training agents on their out-of-fold scores."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import BaseModel, ConfigDict
from scipy.special import expit

from earlycall.history.imputation import impute
from earlycall.stopping.rule import NEVER, HaltThresholds
from earlycall.stopping.scored_runs import Played, ScoredRuns, play_default, play_paper
from earlycall.stopping.settings import Recipe

_LEVELS = (NEVER, 0.995, 0.99, 0.98, 0.97, 0.96, 0.95, 0.93, 0.91, 0.89, 0.87, 0.85, 0.82, 0.79, 0.75)
_LATER_LEVELS = (NEVER, 0.99, 0.97, 0.955, 0.94, 0.925, 0.91, 0.89, 0.86, 0.8)
_REHEARSED_RUNS = 12_000
"""Each candidate is played over about this many runs, in as many orders as that takes."""
_MARGIN = 0.5
"""Standard errors by which the rehearsed figures must clear their limits, since the best of many is flattered."""


class Rehearsal(BaseModel):
    """How thresholds did on the training data."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    thresholds: HaltThresholds = HaltThresholds()
    halts: float = 0.0
    coverage: float = 0.0
    accuracy: float | None = None
    steps_saved: float = 0.0
    distortion: float = 0.0
    distortion_error: float = 0.0

    def meets(self, recipe: Recipe) -> bool:
        if self.accuracy is None:
            return True
        error = np.sqrt(recipe.accuracy * (1 - recipe.accuracy) / self.halts)
        accurate = self.accuracy - _MARGIN * error >= recipe.accuracy
        return bool(accurate and self.distortion + _MARGIN * self.distortion_error <= recipe.distortion_budget)


@dataclass(frozen=True)
class _Turn:
    scored: ScoredRuns
    order: np.ndarray
    draws: np.ndarray


def choose_thresholds(agents_runs: Sequence[ScoredRuns], recipe: Recipe) -> Rehearsal:
    """The thresholds that save the most steps within the recipe's limits. Never halting is a valid answer."""
    if not agents_runs:
        return Rehearsal()
    turns = _turns(agents_runs, recipe)
    if recipe.name == "paper":
        if recipe.threshold is not None:
            return _rehearse(turns, recipe, HaltThresholds(recipe.threshold, recipe.threshold))
        rows = [partial(HaltThresholds, success) for success in _LEVELS]
    else:
        later = _LATER_LEVELS if any(len(scored.logits) for scored in agents_runs) else (NEVER,)
        rows = [partial(HaltThresholds, level, level) for level in later]
    best = Rehearsal()
    for number, row in enumerate(rows):
        found = _loosest(turns, recipe, row, best.steps_saved if number else -1)
        if not number or found.steps_saved > best.steps_saved:
            best = found
    return best


def _loosest(
    turns: list[_Turn], recipe: Recipe, at_level: Callable[[float], HaltThresholds], to_beat: float
) -> Rehearsal:
    """The lowest level that meets the limits: found on a grid, then refined by halving."""
    best, low, high = Rehearsal(), _LEVELS[-1], None
    for level in reversed(_LEVELS):
        rehearsal = _rehearse(turns, recipe, at_level(level), in_full=False)
        if rehearsal.meets(recipe):
            best, high = rehearsal, level
            break
        if rehearsal.steps_saved <= to_beat:  # Higher levels save less still.
            break
        low = level
    for _ in range(3):
        if high is None or high in (low, NEVER):
            break
        middle = round((low + high) / 2, 5)
        rehearsal = _rehearse(turns, recipe, at_level(middle), in_full=False)
        if rehearsal.meets(recipe):
            best, high = rehearsal, middle
        elif rehearsal.steps_saved <= to_beat:
            break
        else:
            low = middle
    return best


def _turns(agents_runs: Sequence[ScoredRuns], recipe: Recipe) -> list[_Turn]:
    rng = np.random.default_rng(recipe.seed)
    runs = sum(len(scored.steps) for scored in agents_runs)
    orders = 1 if recipe.name == "paper" else int(np.clip(round(_REHEARSED_RUNS / runs), 1, 10))
    return [
        _Turn(scored, rng.permutation(len(scored.steps)), rng.random(len(scored.steps)))
        for scored, _ in itertools.product(agents_runs, range(orders))
    ]


def _rehearse(turns: list[_Turn], recipe: Recipe, thresholds: HaltThresholds, *, in_full: bool = True) -> Rehearsal:
    """Unless `in_full`, distortion, the dearest figure, is left at 0 for thresholds that are not accurate enough."""
    totals, plays = np.zeros(5), []
    for turn in turns:
        scored, table = turn.scored, np.tile(thresholds, (len(turn.order), 1))
        if recipe.name == "paper":
            played = play_paper(scored, recipe, table)
        else:
            played = play_default(scored, recipe, table, turn.order, turn.draws)
        halted = played.halted
        right = halted & (played.predicted == scored.resolved)
        saved = (scored.steps - played.stop)[halted]
        totals += halted.sum(), right.sum(), saved.sum(), scored.steps.sum(), len(halted)
        plays.append(played)
    halts, right_halts, saved_steps, steps, runs = totals
    agents = len({id(turn.scored) for turn in turns})
    rehearsal = Rehearsal(
        thresholds=thresholds,
        halts=halts / (len(turns) / agents),
        coverage=halts / runs,
        accuracy=right_halts / halts if halts else None,
        steps_saved=saved_steps / max(steps, 1),
    )
    if not (in_full or rehearsal.meets(recipe)):
        return rehearsal
    gaps = [_distortion(turn.scored, played) for turn, played in zip(turns, plays, strict=True)]
    by_agent = 100 * np.reshape(gaps, (agents, -1)).mean(axis=1)
    error = by_agent.std() / np.sqrt(max(agents - 1, 1))
    return rehearsal.model_copy(update={"distortion": float(by_agent.mean()), "distortion_error": float(error)})


def _distortion(scored: ScoredRuns, played: Played) -> float:
    halted = played.halted
    if scored.facts is None:
        return abs(played.predicted[halted].sum() - scored.resolved[halted].sum()) / len(halted)
    imputation = impute(scored.facts, np.where(halted, np.nan, scored.resolved), np.where(halted, played.shift, 0))
    return abs((expit(imputation.logits[halted]) - scored.resolved[halted]).sum()) / len(halted)
