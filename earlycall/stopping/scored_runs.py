"""Plays one agent's recorded runs against a rule, revealing each grade only when a live evaluation would have it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numba import njit

from earlycall.history.ability import learn, new_belief
from earlycall.history.tasks import RunFacts
from earlycall.stopping.rule import SUCCESS, RunRule, follow_run, history_rule, paper_rule
from earlycall.stopping.settings import GradeDelivery, Recipe

FINISHED = -1


@dataclass(frozen=True)
class ScoredRuns:
    resolved: np.ndarray
    steps: np.ndarray
    starts: np.ndarray
    """Run i's looks are rows starts[i]:starts[i + 1] of `logits`. A run with no trajectory has none."""
    logits: np.ndarray
    """Calibrated success and failure logits. Under the default recipe they add to history's."""
    facts: RunFacts | None = None
    ability_variance: float = 1.0
    rows: np.ndarray | None = None
    """Each run's row in its dataset's `usage`, or -1 for an outcome."""

    @classmethod
    def of(
        cls,
        resolved: np.ndarray,
        steps: np.ndarray,
        looks: Sequence[np.ndarray],
        facts: RunFacts | None = None,
        ability_variance: float = 1.0,
        rows: np.ndarray | None = None,
    ) -> Self:
        starts = np.cumsum([0, *map(len, looks)])
        logits = np.concatenate(looks)
        return cls(np.array(resolved), np.array(steps, np.int64), starts, logits, facts, ability_variance, rows)


class Played(NamedTuple):
    """One entry a run, in the runs' own order."""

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


def grades_arrived(runs: int, delivery: GradeDelivery) -> np.ndarray:
    """For each place in the order, how many of the earliest runs have been through grading by then."""
    place = np.arange(runs)
    if delivery.grades == "late":
        return np.maximum(place - delivery.grade_delay, 0)
    return np.where(place >= delivery.pilot, delivery.pilot, 0) if delivery.grades == "pilot" else np.zeros_like(place)


def play_paper(scored: ScoredRuns, recipe: Recipe, thresholds: np.ndarray) -> Played:
    """`thresholds` has a row of HaltThresholds for each run, here and below."""
    played = _nothing_played(len(scored.steps))
    _play_paper(played, scored.starts, scored.logits, thresholds, recipe.patience, (recipe.min_step, recipe.stride))
    return played


def play_default(
    scored: ScoredRuns,
    recipe: Recipe,
    thresholds: np.ndarray,
    order: np.ndarray,
    draws: np.ndarray,
    delivery: GradeDelivery | None = None,
) -> Played:
    """`draws` are uniform numbers, one a run; a would-be halt is audited when its draw is under the audit rate.

    Grades arrive as the recipe expects, unless another delivery is given.
    """
    facts, played = scored.facts, _nothing_played(len(order))
    assert facts is not None
    _play_default(
        played,
        (order, grades_arrived(len(order), delivery or recipe), draws),
        (facts.slots, facts.easiness, facts.variance, facts.length),
        (scored.resolved, scored.steps, scored.starts, scored.logits, scored.ability_variance),
        thresholds,
        (recipe.accuracy, recipe.audit_rate, recipe.patience),
        (recipe.min_step, recipe.stride),
    )
    return played


def _nothing_played(runs: int) -> Played:
    no, zero = np.zeros(runs, bool), np.zeros(runs)
    return Played(np.full(runs, FINISHED), no, no.copy(), np.full(runs, np.nan), zero, zero.copy())


@njit(cache=True)
def _play_run(played: Played, run: int, rule: RunRule, logits: np.ndarray, draw: float, pace: tuple[int, int]) -> None:
    look, last = follow_run(rule, logits)
    played.p_success[run], played.shift[run], played.audit_rate[run] = last.p_success, last.shift, rule.audit_rate
    if last.halts:
        min_step, stride = pace
        played.stop[run], played.predicted[run] = min_step + look * stride, last.call == SUCCESS
        played.audited[run] = draw < rule.audit_rate


@njit(cache=True)
def _play_paper(
    played: Played, starts: np.ndarray, logits: np.ndarray, thresholds: np.ndarray, patience: int, pace: tuple[int, int]
) -> None:
    for run in range(len(starts) - 1):
        _play_run(played, run, paper_rule(thresholds[run], patience), logits[starts[run] : starts[run + 1]], 1.0, pace)


@njit(cache=True, nogil=True)
def _play_default(
    played: Played,
    turn: tuple,
    facts: tuple,
    runs: tuple,
    thresholds: np.ndarray,
    policy: tuple[float, float, int],
    pace: tuple[int, int],
) -> None:
    order, arrived, draws = turn
    slots, easiness, variance, length = facts
    resolved, steps, starts, logits, ability_variance = runs
    agent, effects = new_belief(ability_variance, len(order))
    graded = 0
    for place in range(len(order)):
        while graded < arrived[place]:
            run = order[graded]
            if played.stop[run] == FINISHED or played.audited[run]:
                learn(agent, effects, slots[run], easiness[run], variance[run], 1.0 * resolved[run])
            graded += 1
        run = order[place]
        if steps[run] > pace[0]:
            task = (slots[run], easiness[run], variance[run], length[run])
            rule = history_rule((agent, effects), task, thresholds[run], policy)
            _play_run(played, run, rule, logits[starts[run] : starts[run + 1]], draws[run], pace)
