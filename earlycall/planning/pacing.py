"""How much each batch may spend."""

import math
from collections.abc import Callable

import numpy as np

from earlycall.errors import InputError
from earlycall.planning.estimate import expected_half_width
from earlycall.planning.standing import PlanStanding
from earlycall.planning.types import BudgetForecast

_OF_A_SHARE = (0.2, 0.45, 0.7, 0.9, 1.0)
_OF_DOLLARS = (0.08, 0.25, 0.5, 0.75, 0.92, 1.0)
"""How much of the budget is spent by the end of each round. Dollars start small, as the price is still a guess."""
_OF_A_PRECISION = (0.35, 0.65, 0.88, 1.0, 1.03, 1.1)
"""The same, of what the precision seems to need. The last rounds aim past it, so that there is rarely another."""


def least_runs(runs: int) -> int:
    """The smallest sample that is given an interval."""
    return min(max(runs // 10, 4), 10, runs)


def refuse_if_too_small(now: PlanStanding) -> None:
    goal, runs = now.goal, len(now.roster.runs)
    least = least_runs(runs)
    if goal.share and goal.share * runs < least - 1e-9:
        raise InputError(
            f"a share of {goal.share:g} is too small for an interval, which needs {least} of these {runs:,} runs: "
            f"the least share that would do is {_round_up(least / runs):g}"
        )
    if goal.budget_usd and (price := now.prices.unit_usd) and goal.budget_usd < least * price - 1e-9:
        enough = math.ceil(round(100 * least * price, 6)) / 100
        raise InputError(
            f"a budget of ${goal.budget_usd:g} is too small for an interval, which needs {least} runs at about "
            f"${price:.2g} each: the least budget that would do is ${enough:.2f}. "
            "If this agent is cheaper, give the cost of its mean run"
        )


def budget_allows(now: PlanStanding, rounds: int) -> tuple[float, bool]:
    """What the budget allows the next batch, and whether that is the last of it."""
    goal, prices = now.goal, now.prices
    allowed = [(math.inf, False)]
    if goal.share and goal.share < 1:
        allowed.append(_step(_OF_A_SHARE, rounds, goal.share * prices.full, prices.spent))
    if goal.budget_usd and not prices.free:
        if prices.unit_usd:
            allowed.append(_step(_OF_DOLLARS, rounds, goal.budget_usd / prices.unit_usd, prices.spent))
        elif rounds:
            raise InputError(
                "a budget in dollars needs costs, and neither history nor the results have any: record the "
                "runs again with cost_usd, or start again with a share or with the cost of a mean run"
            )
        else:
            allowed.append((0.0, False))  # The least sample finds the price.
    return min(allowed)


def precision_needs(now: PlanStanding, rounds: int) -> float | None:
    """What the next batch should spend towards the precision. None once it is reached."""
    if not now.goal.precision:
        return math.inf
    wanted = now.goal.precision * len(now.roster.runs)
    scale = 1.0
    if now.sample.count.any():
        low, high = now.total.interval()
        if (high - low) / 2 <= wanted:
            return None
        scale = (high - low) / 2 / max(expected_half_width(now.sample, now.chance), 1e-9)
    chances = chances_where(now, lambda chances: scale * expected_half_width(now.sample, chances) <= wanted)
    costs = now.roster.size * now.prices.relative * now.prices.paid_share
    so_far, needed = float(costs @ now.chance), float(costs @ chances)
    part = _OF_A_PRECISION[min(rounds, len(_OF_A_PRECISION) - 1)]
    return max(part * needed - so_far, (needed - so_far) / 2 if rounds else 0.0, 0.02 * so_far, 2.0)


def forecast(now: PlanStanding, share: float) -> BudgetForecast:
    costs = now.roster.size * now.prices.relative
    chances = chances_where(now, lambda chances: costs @ chances >= share * costs.sum())
    half_width = min(expected_half_width(now.sample, chances) / len(now.roster.runs), 0.5)
    cost_usd = now.prices.in_dollars(share * now.prices.full)
    return BudgetForecast(share, round(float(now.roster.size @ chances)), cost_usd, half_width)


def chances_where(now: PlanStanding, enough: Callable[[np.ndarray], bool]) -> np.ndarray:
    """The lowest chances that are enough, by bisection."""
    high = now.allocation.top_level
    low = high * 1e-7
    for _ in range(14):
        middle = math.sqrt(low * high)
        low, high = (low, middle) if enough(now.allocation.chances(middle)) else (middle, high)
    return now.allocation.chances(high * (1 + 1e-9))


def _step(parts: tuple[float, ...], rounds: int, budget: float, spent: float) -> tuple[float, bool]:
    return parts[min(rounds, len(parts) - 1)] * budget - spent, rounds >= len(parts) - 1


def _round_up(value: float) -> float:
    """To two significant digits."""
    unit = 10 ** (math.floor(math.log10(value)) - 1)
    return math.ceil(round(value / unit, 6)) * unit
