"""The one decision loop. The threshold search, the replay and live runs all go through `take_look`."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from earlycall.history.ability import UNLIKE, WEIGHT, expected_logit, sigmoid

NO_CALL, FAILURE, SUCCESS = -1, 0, 1
NEVER = 2.0
"""A threshold that no probability reaches."""
NO_HALT = -1

_MAX_RISK = 0.35
_UNLIKE_AUDIT_RATE = 0.15


class HaltThresholds(NamedTuple):
    success: float = NEVER
    failure: float = NEVER
    first_look: float = NEVER
    """For both outcomes, at the default recipe's first look. That look saves the most, and it is not the first of
    many to cross a line, so it can afford more risk than the later ones."""


class RunRule(NamedTuple):
    """All that is settled about one run before its first step."""

    logit: float
    """History's log odds of success. NaN under the paper recipe, which has no history."""
    success: float
    failure: float
    first_look: float
    patience: int
    audit_rate: float


class LookResult(NamedTuple):
    p_success: float = math.nan
    p_failure: float = math.nan
    shift: float = 0.0
    """What the trajectory adds to history's log odds."""
    call: int = NO_CALL
    streak: int = 0
    halts: bool = False


@njit(cache=True)
def paper_rule(thresholds: np.ndarray, patience: int) -> RunRule:
    return RunRule(math.nan, thresholds[0], thresholds[1], NEVER, patience, 0.0)


@njit(cache=True)
def history_rule(belief: tuple, task: tuple, thresholds: np.ndarray, policy: tuple[float, float, int]) -> RunRule:
    """The default recipe's rule, from the belief about the agent and the task's slot, easiness, variance and length."""
    agent, effects = belief
    slot, easiness, variance, length = task
    accuracy, audit_rate, patience = policy
    unlike = agent[UNLIKE, WEIGHT]
    return RunRule(
        expected_logit(agent, effects, slot, easiness, variance),
        for_run(thresholds[0], accuracy, length, unlike),
        for_run(thresholds[1], accuracy, length, unlike),
        for_run(thresholds[2], accuracy, length, unlike),
        patience,
        audit_share(audit_rate, unlike),
    )


@njit(cache=True)
def take_look(rule: RunRule, before: LookResult, success: float, failure: float, first: bool) -> LookResult:
    """One turn of the loop: the trajectory's two logits become probabilities, a call, and whether to halt."""
    limits, patience, shift = (rule.success, rule.failure), rule.patience, 0.0
    if math.isnan(rule.logit):
        p_success, p_failure = sigmoid(success), sigmoid(failure)
    else:
        shift = (success - failure) / 2
        p_success = sigmoid(rule.logit + shift)
        p_failure = 1 - p_success
        if first:
            limits, patience = (rule.first_look, rule.first_look), 1
    current = call(p_success, p_failure, limits[0], limits[1])
    streak = 0 if current == NO_CALL else before.streak + 1 if current == before.call else 1
    return LookResult(p_success, p_failure, shift, current, streak, streak >= patience)


@njit(cache=True)
def follow_run(rule: RunRule, logits: np.ndarray) -> tuple[int, LookResult]:
    """The look at which a recorded run halts, or NO_HALT, and the last look taken. `logits` has a row a look."""
    result = LookResult(math.nan, math.nan, 0.0, NO_CALL, 0, False)
    if not len(logits) and not math.isnan(rule.logit):  # With no trajectory, history still gets its first look.
        logits = np.zeros((1, 2))
    for look in range(len(logits)):
        result = take_look(rule, result, logits[look, 0], logits[look, 1], look == 0)
        if result.halts:
            return look, result
    return NO_HALT, result


@njit(cache=True)
def call(p_success: float, p_failure: float, success: float, failure: float) -> int:
    """If both sides reach their threshold, the larger margin wins."""
    if max(p_success - success, p_failure - failure) < 0:
        return NO_CALL
    return SUCCESS if p_success - success >= p_failure - failure else FAILURE


@njit(cache=True)
def for_run(threshold: float, accuracy: float, length: float, unlike: float) -> float:
    """A threshold fitted to one run.

    Risk beyond what the target allows on average is spent in proportion to the steps that it buys, and the whole
    risk is halved for an agent that is unlike history.
    """
    risk, allowed = 1 - threshold, 1 - accuracy
    return 1 - min(min(risk, allowed) + max(risk - allowed, 0.0) * length, _MAX_RISK) * (1 - unlike / 2)


@njit(cache=True)
def audit_share(base: float, unlike: float) -> float:
    """More audits for an agent that is unlike history, unless audits are off."""
    return base + unlike * max(_UNLIKE_AUDIT_RATE - base, 0.0) if base > 0 else 0.0
