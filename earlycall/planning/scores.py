"""Puts a plan's estimates together as a score."""

import numpy as np

from earlycall.planning.estimate import estimate_total
from earlycall.planning.standing import PlanStanding
from earlycall.planning.types import PlanScore

_UNLIKE_HISTORY = 3.0
"""Standard errors."""
_STRANGE, _ENOUGH_TO_TELL = 1.6, 30


def score_of(now: PlanStanding, pending: np.ndarray, among: np.ndarray | None, rerun: bool) -> PlanScore:
    """Money is the whole plan's, whichever tasks are scored."""
    roster, book, prices = now.roster, now.book, now.prices
    total = now.total if among is None else estimate_total(now.sample, now.settings.trust, among)
    tasks = np.ones(len(roster.size), bool) if among is None else among
    runs, inside = float(roster.size @ tasks), tasks[roster.task_of]
    luck = 2 * float(now.sample.rerun_variance() @ tasks) if rerun else 0.0  # This pass's luck, and the rerun's.
    low, high = total.interval(luck)
    ungraded = tuple(
        roster.runs[place] for place in np.flatnonzero((now.asked | pending) & np.isnan(book.value) & inside)
    )
    spent_usd = prices.in_dollars(prices.spent_in_all) if prices.measured or now.goal.budget_usd else None
    if not prices.measured and np.isfinite(book.paid).any():
        spent_usd = float(np.nansum(book.paid))
    return PlanScore(
        total.sharp / runs,
        max(low / runs, 0.0),
        min(high / runs, 1.0),
        float(np.sqrt(total.error**2 + luck)) / runs,
        total.unbiased / runs,
        int(runs),
        int(now.sample.graded @ tasks),
        int(now.sample.halted @ tasks),
        ungraded,
        spent_usd,
        prices.spent_in_all / prices.full,
        *prices.full_cost_usd(),
        warnings=_warnings(now, len(ungraded), spent_usd),
    )


def _warnings(now: PlanStanding, ungraded: int, spent_usd: float | None) -> tuple[str, ...]:
    warnings, goal, prices = [], now.goal, now.prices
    if ungraded:
        warnings.append(f"Runs asked for and not graded: {ungraded:,}. The interval allows for any result on them.")
    if now.history.tasks and (unknown := int((~now.roster.known).sum())):
        warnings.append(f"History lacks {unknown:,} of the {len(now.roster.tasks):,} tasks, which widens the interval.")
    strange = now.sample.prediction.strangeness > _STRANGE and now.sample.count.sum() >= _ENOUGH_TO_TELL
    estimated = now.total.least < now.total.most and now.roster.known.any()
    if estimated and (strange or abs(now.total.disagreement) > _UNLIKE_HISTORY):
        warnings.append(
            "The results are unlike history, so the estimate leans on them alone. The interval still holds."
        )
    if goal.budget_usd and now.book.recorded.any() and not (prices.measured or prices.free) and prices.unit_usd:
        warnings.append(f"No cost was reported, so dollars are guesses at ${prices.unit_usd:.2g} for a mean run.")
    if goal.budget_usd and spent_usd and spent_usd > 1.1 * goal.budget_usd:
        warnings.append(f"The runs cost more than expected: ${spent_usd:,.2f} of a budget of ${goal.budget_usd:,.2f}.")
    return tuple(warnings)
