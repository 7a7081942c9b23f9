"""A figure with its interval."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

NORMAL_95 = 1.959964


@dataclass(frozen=True)
class Estimate:
    """The interval is at 95%, and need not be symmetric."""

    estimate: float
    low: float
    high: float

    @classmethod
    def from_draws(cls, estimate: float, lower: np.ndarray, upper: np.ndarray) -> Self:
        """Each end is the tail of its own draws."""
        low = float(np.quantile(lower, 0.025, method="inverted_cdf"))
        high = float(np.quantile(upper, 0.975, method="inverted_cdf"))
        return cls(estimate, min(low, estimate), max(high, estimate))

    @property
    def exact(self) -> bool:
        return self.high - self.low < 1e-9

    def widened(self, variance: float) -> "Estimate":
        """A rate, with an independent error added."""
        added = NORMAL_95 * math.sqrt(variance)
        below, above = math.hypot(self.estimate - self.low, added), math.hypot(self.high - self.estimate, added)
        return Estimate(self.estimate, max(self.estimate - below, 0.0), min(self.estimate + above, 1.0))
