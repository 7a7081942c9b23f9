"""Follows one live run that a plan asked for."""

from earlycall.stopping.decision import Decision
from earlycall.trajectories.types import Step


class PlannedWatch:
    """With no fitted odds, every run that the plan asked for goes to its end."""

    def __init__(self, model_id: str) -> None:
        self._model_id, self.steps = model_id, 0

    def add(self, step: Step) -> None:
        self.steps += 1

    def decide(self) -> Decision:
        return Decision(step=self.steps, model=self._model_id)
