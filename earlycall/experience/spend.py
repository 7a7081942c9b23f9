"""Calls, tokens and dollars. EET's own model calls are counted with the agent's, since they are billed alike."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict, Field

from earlycall.trajectories.types import Step, Usage


class Spend(BaseModel):
    """An amount is None once any call in the sum did not record it, so a gap never reads as a saving."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    calls: int = Field(0, ge=0)
    input_tokens: int | None = Field(0, ge=0)
    output_tokens: int | None = Field(0, ge=0)
    cost_usd: float | None = Field(0.0, ge=0)

    def __add__(self, other: "Spend") -> "Spend":
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in AMOUNTS}
        return Spend(**{name: None if None in pair else sum(pair) for name, pair in pairs.items()})

    @classmethod
    def of_call(cls, usage: Usage | None) -> "Spend":
        usage = usage or Usage()
        return cls(calls=1, input_tokens=usage.input_tokens, output_tokens=usage.output_tokens, cost_usd=usage.cost_usd)

    @classmethod
    def of_steps(cls, steps: Iterable[Step]) -> "Spend":
        return sum((cls.of_call(step.usage) for step in steps), cls())


AMOUNTS = tuple(Spend.model_fields)
