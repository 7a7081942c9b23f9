"""What the agent's runs cost, learned as they come in. Where no cost is reported, every run counts as one."""

import numpy as np
from scipy.special import stdtrit

from earlycall.history.profiles import TaskProfiles
from earlycall.planning.goal import PlanGoal
from earlycall.planning.results import ResultBook
from earlycall.planning.roster import Roster

_POWER_PULL = 15.0
"""Holds the power of history's relative costs near 1."""
_USUAL_SCATTER = 0.8
"""Of a run's cost around its expected cost, relative to it."""
_PRICE_DOUBT = 4.0
"""An agent's price is usually within this factor of the median agent's."""


class Prices:
    """Amounts are in units of the expected cost of a whole mean run. `unit_usd` turns them to dollars."""

    def __init__(
        self,
        roster: Roster,
        book: ResultBook,
        asked: np.ndarray,
        chance: np.ndarray,
        goal: PlanGoal,
        past: TaskProfiles,
    ) -> None:
        tasks = roster.task_of
        priced = asked & np.isfinite(book.whole_cost)
        self.measured = bool(priced.any() and book.whole_cost[priced].sum() > 0)
        self.unit_usd = goal.run_cost_usd or past.run_cost_usd
        self.relative = roster.relative_cost
        """One entry a task."""
        self.paid_share, self.error, self._freedom = 1.0, 0.0, max(int(priced.sum()) - 1, 1)
        if self.measured:
            self._learn(roster, book, priced, chance[tasks[priced]])
        elif not goal.budget_usd and (book.recorded.any() or not past.priced_agents):
            self.relative = np.ones(len(roster.size))
        self.free = bool(priced.any()) and not self.measured
        """Whether every cost reported was zero."""

        self.of_run = self.relative[tasks]
        halted = np.isfinite(book.value) & np.isnan(book.reward)
        paid = self.of_run * book.part_made  # A guess, for a run with no cost.
        whole = self.of_run
        if self.measured and self.unit_usd:
            paid = np.where(np.isfinite(book.paid), book.paid / self.unit_usd, paid)
            whole = np.where(priced, book.whole_cost / self.unit_usd, whole)
        self.spent = float(paid @ asked)
        self.spent_in_all = float(paid @ book.recorded)
        self.full = max(float(whole.sum()), self.spent_in_all)
        self._unsettled = float(self.of_run @ ~(priced & ~halted))
        if halted.any():
            started = asked & np.isfinite(book.value)
            self.paid_share = float(np.clip(paid @ started / max(whole @ started, 1e-9), 0.05, 1))

    def _learn(self, roster: Roster, book: ResultBook, priced: np.ndarray, chance: np.ndarray) -> None:
        finished = priced & np.isfinite(book.reward) & (book.paid > 0)
        if finished.sum() > 2:
            past, own = np.log(self.relative[roster.task_of[finished]]), np.log(book.paid[finished])
            past -= past.mean()
            self.relative = self.relative ** np.clip((past @ own + _POWER_PULL) / (past @ past + _POWER_PULL), 0, 1.5)
            self.relative /= np.average(self.relative, weights=roster.size)
        expected = self.relative[roster.task_of[priced]]
        ratios, weights = book.whole_cost[priced] / expected, np.sqrt(expected) / chance
        weights /= weights.sum()
        self.unit_usd = float(weights @ ratios)
        scatter = (len(ratios) * weights @ (ratios / self.unit_usd - 1) ** 2 + 3 * _USUAL_SCATTER**2) / (
            len(ratios) + 2
        )
        unmade = np.delete(self.relative[roster.task_of], np.flatnonzero(priced))
        self.error = float(np.sqrt(scatter * (weights @ weights + unmade @ unmade / max(unmade.sum(), 1e-9) ** 2)))

    def in_dollars(self, amount: float) -> float | None:
        return None if self.unit_usd is None else amount * self.unit_usd

    def full_cost_usd(self) -> tuple[float | None, float | None, float | None]:
        """The cost of a full pass, and a 95% interval. With no cost reported it is history's, and very rough."""
        if self.free:
            return 0.0, 0.0, 0.0
        if self.unit_usd is None:
            return None, None, None
        full = self.full * self.unit_usd
        if not self.measured:
            return full, full / _PRICE_DOUBT, full * _PRICE_DOUBT
        reach, unsettled = float(stdtrit(self._freedom, 0.975)) * self.error, self._unsettled * self.unit_usd
        low = max(full + unsettled * float(np.expm1(-reach)), self.spent_in_all * self.unit_usd)
        return full, low, full + unsettled * float(np.expm1(min(reach, 5)))
