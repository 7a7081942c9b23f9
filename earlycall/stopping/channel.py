"""The fitted parts that serve one kind of task: known to history, or not."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from earlycall.backbones.protocol import Backbone, Inputs
from earlycall.stopping.calibration import Platt
from earlycall.stopping.folds import fold_of
from earlycall.stopping.thresholds import Rehearsal

Scope = Literal["known", "unknown"]
SCOPES: tuple[Scope, ...] = ("known", "unknown")


@dataclass(frozen=True)
class Channel:
    rehearsal: Rehearsal = field(default_factory=Rehearsal)
    backbones: tuple[Backbone, ...] = ()
    """One for each task-grouped fold, fitted without that fold."""
    columns: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    calibration: tuple[Platt, Platt] = (Platt(), Platt())

    def for_task(self, task_id: str, scope: Scope, seed: int) -> "Channel":
        """A known task gets the one backbone that never saw it.

        The others have learned the task's past outcomes by heart, and history has counted those already.
        """
        if scope == "unknown" or len(self.backbones) < 2:
            return self
        return replace(self, backbones=(self.backbones[fold_of(task_id, len(self.backbones), seed)],))

    def logits(self, inputs: Inputs) -> np.ndarray:
        scores = sum(backbone.score(inputs) for backbone in self.backbones)
        return calibrated(np.divide(scores, len(self.backbones)), self.calibration)


def calibrated(scores: np.ndarray, calibration: tuple[Platt, Platt]) -> np.ndarray:
    success, failure = calibration
    return np.asarray(scores, np.float64) * (success.slope, failure.slope) + (success.intercept, failure.intercept)
