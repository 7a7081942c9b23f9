"""The rule for promotion: is a model within its limits, and is it better than the champion?"""

import math
from collections.abc import Sequence
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from scipy.special import betaincinv, ndtri

CONFIDENCE = 0.975
"""One-sided, so a limit is missed when the whole 95% interval is on the wrong side of it."""


class Limits(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    accuracy: float = Field(0.95, gt=0.5, le=1)
    max_distortion: float = Field(1.0, ge=0)
    """In points."""
    max_overhead_ms: float = Field(100.0, gt=0)


class Figures(BaseModel):
    """How a model did on held-out runs. Over several task orders, give the mean of one order, not the sum."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    halts: float = Field(ge=0)
    errors: float = Field(ge=0)
    """Halts whose predicted outcome was wrong."""
    steps_saved: float = Field(ge=0, le=1)
    distortion: float = Field(ge=0)
    distortion_noise: float = Field(0.0, ge=0)
    """The points of distortion that so few runs can show by chance alone; see `chance_distortion`."""
    overhead_ms: float = Field(ge=0)
    """The median time of a decision."""

    @model_validator(mode="after")
    def _errors_are_halts(self) -> Self:
        if self.errors > self.halts:
            raise ValueError("there cannot be more errors than halts")
        return self

    @property
    def accuracy(self) -> float | None:
        return 1 - self.errors / self.halts if self.halts else None

    @property
    def best_accuracy(self) -> float:
        """The upper end of the Clopper-Pearson interval."""
        return float(betaincinv(self.halts - self.errors + 1, self.errors, CONFIDENCE)) if self.errors else 1.0


def chance_distortion(agents: Sequence[tuple[float, int]], accuracy: float) -> float:
    """The distortion, in points, that an unbiased model of this accuracy rarely passes, given (halts, runs) an agent.

    Distortion is a mean of absolute gaps, so chance raises it as well as spreading it: each gap is half-normal.
    """
    deviations = [100 * math.sqrt(halts * (1 - accuracy)) / runs for halts, runs in agents if runs]
    mean = math.sqrt(2 / math.pi) * sum(deviations)
    spread = math.sqrt(1 - 2 / math.pi) * math.hypot(*deviations)
    return float(mean + ndtri(CONFIDENCE) * spread) / max(len(deviations), 1)


def decide(limits: Limits, challenger: Figures, champion: Figures | None) -> tuple[bool, str]:
    """Whether the challenger becomes champion, and why. Both were measured on the same runs."""
    standing = explain(limits, challenger)
    if _misses(limits, challenger):
        return False, standing
    if champion is None:
        return True, f"There was no champion. {standing}"
    if misses := _misses(limits, champion):
        return True, f"On the same held-out runs the champion misses the limits: {'; '.join(misses)}. {standing}"
    wins = challenger.steps_saved > champion.steps_saved
    comparison = "saves more steps than" if wins else "saves no more steps than"
    shares = f"{challenger.steps_saved:.2%} against {champion.steps_saved:.2%}"
    return wins, f"It {comparison} the champion on the same held-out runs: {shares}. {standing}"


def _misses(limits: Limits, figures: Figures) -> list[str]:
    misses = []
    if figures.best_accuracy < limits.accuracy:
        misses.append(f"{_accuracy(figures)} is below {limits.accuracy:.1%} beyond sampling error")
    if figures.distortion > limits.max_distortion + figures.distortion_noise:
        misses.append(
            f"distortion of {figures.distortion:.2f} points is above {limits.max_distortion:.2f} by more than the "
            f"{figures.distortion_noise:.2f} that chance explains"
        )
    if figures.overhead_ms > limits.max_overhead_ms:
        misses.append(f"a decision takes {figures.overhead_ms:.2f} ms, and the limit is {limits.max_overhead_ms:g} ms")
    return misses


def explain(limits: Limits, figures: Figures) -> str:
    """How one version stands against the limits."""
    if misses := _misses(limits, figures):
        return f"It misses the limits: {'; '.join(misses)}."
    if figures.accuracy is None:
        return "This version halted no held-out run: it saves nothing there, and leaves the score as it is."
    sentences = [
        f"This version saves {figures.steps_saved:.1%} of steps, with {_accuracy(figures)}, distortion of "
        f"{figures.distortion:.2f} points and {figures.overhead_ms:.2f} ms a decision."
    ]
    if figures.accuracy < limits.accuracy - 1e-9:
        sentences.append(
            f"Its accuracy is below the limit of {limits.accuracy:.1%}, but within sampling error "
            f"(the 95% interval reaches {figures.best_accuracy:.1%})."
        )
    if figures.distortion > limits.max_distortion:
        sentences.append(
            f"Its distortion is above the limit of {limits.max_distortion:.2f}, but within sampling error "
            f"(chance explains up to {figures.distortion_noise:.2f} more)."
        )
    return " ".join(sentences)


def _accuracy(figures: Figures) -> str:
    return f"accuracy of {figures.accuracy:.1%} over {round(figures.halts, 1):,.10g} halts"
