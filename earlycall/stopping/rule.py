"""The one rule that turns probabilities into a call. Replays and live runs both use it."""

from typing import NamedTuple

from numba import njit

NO_CALL, FAILURE, SUCCESS = -1, 0, 1
NEVER = 2.0
"""A threshold that no probability reaches."""

_MAX_RISK = 0.35
_UNLIKE_AUDIT_RATE = 0.15


class Thresholds(NamedTuple):
    success: float = NEVER
    failure: float = NEVER
    first_look: float = NEVER
    """For both outcomes, at the default recipe's first look. That look saves the most, and it is not the first of
    many to cross a line, so it can afford more risk than the later ones."""


@njit(cache=True)
def call(p_success: float, p_failure: float, success: float, failure: float) -> int:
    """If both sides reach their threshold, the larger margin wins."""
    if max(p_success - success, p_failure - failure) < 0:
        return NO_CALL
    return SUCCESS if p_success - success >= p_failure - failure else FAILURE


@njit(cache=True)
def extend_streak(streak: int, previous: int, current: int) -> int:
    if current == NO_CALL:
        return 0
    return streak + 1 if current == previous else 1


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
