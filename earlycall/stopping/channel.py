"""The fitted parts that serve one kind of task: known to history, or not."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from earlycall.backbones.protocol import Backbone, Inputs
from earlycall.stopping.calibration import Platt
from earlycall.stopping.thresholds import Rehearsal

Scope = Literal["known", "unknown"]
SCOPES: tuple[Scope, ...] = ("known", "unknown")


@dataclass(frozen=True)
class Channel:
    rehearsal: Rehearsal = field(default_factory=Rehearsal)
    backbone: Backbone | None = None
    columns: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    calibration: tuple[Platt, Platt] = (Platt(), Platt())

    def logits(self, inputs: Inputs) -> np.ndarray:
        assert self.backbone is not None
        return calibrated(self.backbone.score(inputs), self.calibration)


def calibrated(scores: np.ndarray, calibration: tuple[Platt, Platt]) -> np.ndarray:
    success, failure = calibration
    return np.asarray(scores, np.float64) * (success.slope, failure.slope) + (success.intercept, failure.intercept)
