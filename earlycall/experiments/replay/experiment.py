"""What to evaluate, and against what."""

from collections.abc import Callable
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field

from earlycall.experiments.replay.drifts import Drift
from earlycall.experiments.replay.protocols import Protocol
from earlycall.stopping.settings import Recipe

Baseline = Literal[
    "paper", "history", "step-cap", "repeated-action", "random-subset", "regression", "stratified", "planner"
]
Progress = Callable[[str], None]


class Experiment(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    recipe: Recipe = Recipe()
    protocol: Protocol = "new-agent"
    hold_out: tuple[str, ...] = ()
    orders: int = Field(10, ge=1, le=1000)
    baselines: tuple[Baseline, ...] = get_args(Baseline)
    drift: Drift | None = None

    @property
    def needs_text(self) -> bool:
        return self.recipe.needs_text or ("paper" in self.baselines and not self.recipe.has_budget)
