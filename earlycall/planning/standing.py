"""Everything that follows from a plan's results at one moment. Each part is worked out when first needed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from earlycall.history.known import History
from earlycall.planning.estimate import TotalEstimate, estimate_total
from earlycall.planning.goal import PlanGoal
from earlycall.planning.lottery import Allocation
from earlycall.planning.model import AgentModel
from earlycall.planning.prices import Prices
from earlycall.planning.results import ResultBook
from earlycall.planning.roster import Roster
from earlycall.planning.sample import TaskSample
from earlycall.planning.settings import PlanSettings

_LEAST_REPEAT_WORTH = 0.3
_RUNS_IN_HISTORYS_FAVOUR = 10
"""After n results, a rate of surprises under 1 / n cannot be told from none, so no run is taken as surer."""


@dataclass(frozen=True)
class PlanStanding:
    history: History
    roster: Roster
    goal: PlanGoal
    settings: PlanSettings
    model: AgentModel
    book: ResultBook
    asked: np.ndarray
    """One entry a run."""
    chance: np.ndarray
    """One entry a task: the chance of each of its runs."""
    emphasis: np.ndarray | float = 1.0

    @cached_property
    def sample(self) -> TaskSample:
        luck_share = self.history.fitted.profiles.luck_share
        return TaskSample(self.roster, self.book, self.asked, self.chance, self.model, luck_share)

    @cached_property
    def prices(self) -> Prices:
        return Prices(self.roster, self.book, self.asked, self.chance, self.goal, self.history.fitted.profiles)

    @cached_property
    def total(self) -> TotalEstimate:
        return estimate_total(self.sample, self.settings.trust)

    @cached_property
    def allocation(self) -> Allocation:
        predicted = self.sample.prediction.left_out
        floor = self.settings.doubt_floor + 1 / (self.sample.count.sum() + _RUNS_IN_HISTORYS_FAVOUR)
        spread = np.sqrt(predicted * (1 - predicted) + floor)
        worth = self.emphasis * spread / self.prices.relative**self.settings.cost_power
        return Allocation(self.roster, self.chance, worth, max(np.sqrt(self.sample.luck_share), _LEAST_REPEAT_WORTH))
