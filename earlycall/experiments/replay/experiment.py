"""What to evaluate, and against what."""

from collections.abc import Callable
from typing import Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

from earlycall.errors import InputError
from earlycall.experiments.replay.drifts import Drift
from earlycall.experiments.replay.protocols import Protocol
from earlycall.stopping.settings import Recipe

Baseline = Literal[
    "paper", "history", "step-cap", "repeated-action", "random-subset", "regression", "stratified", "planner"
]
_HALT_BASELINES = ("paper", "step-cap", "repeated-action")
Progress = Callable[[str], None]


class Experiment(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    recipe: Recipe = Recipe()
    protocol: Protocol = "new-agent"
    hold_out: tuple[str, ...] = ()
    orders: int = Field(10, ge=1, le=1000)
    baselines: tuple[Baseline, ...] = get_args(Baseline)
    drift: Drift | None = None

    @model_validator(mode="after")
    def _baselines_fit_the_budget(self) -> Self:
        chosen = set(self.baselines)
        if self.recipe.has_budget and chosen != set(get_args(Baseline)) and (unfit := chosen & set(_HALT_BASELINES)):
            raise InputError(f"the baseline {min(unfit)} has a cost of its own, so it cannot be held to a budget")
        return self

    @property
    def needs_text(self) -> bool:
        return self.recipe.needs_text or ("paper" in self.baselines and not self.recipe.has_budget)
