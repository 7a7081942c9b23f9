"""What the ledger knows about one run."""

import time
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field

from earlycall.stopping.decision import Action, Decision
from earlycall.trajectories.types import Usage

RunKey = tuple[str, str]
"""A task id and a rollout."""


class Status(StrEnum):
    RUNNING = "running"
    """Still going, or killed."""
    FINISHED = "finished"
    CRASHED = "crashed"
    """Ended by a fault outside the agent, such as an API or sandbox error."""
    HALTED = "halted"
    SUBMITTED = "submitted"
    """Cut short by EET, and graded for real."""


GRADABLE = (Status.FINISHED, Status.CRASHED, Status.SUBMITTED)


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    task_id: str
    rollout: str = "0"
    attempt: int = 1
    status: Status = Status.RUNNING
    shadow: bool = False
    audited: bool = False
    steps: int = 0
    call: Decision | None = None
    """The first decision to stop, whether or not the run was stopped."""
    last: Decision | None = None
    """The latest decision that the model gave without an error."""
    usage: tuple[Usage | None, ...] = ()
    errors: int = 0
    """How many decisions failed. The run went on after each."""
    error: str | None = None
    ending: str | None = None
    """The harness's word for how the run ended."""
    source: str | None = None
    """Where the harness keeps the run."""
    resolved: bool | None = None
    started_at: float = Field(default_factory=time.time)
    ended_at: float | None = None

    @property
    def key(self) -> RunKey:
        return self.task_id, self.rollout

    @property
    def called_halt(self) -> bool:
        return self.call is not None and self.call.action is Action.HALT

    @property
    def shadow_halt(self) -> bool:
        """Whether only shadow mode kept this run going."""
        return self.shadow and self.called_halt and not self.audited

    @property
    def stop_step(self) -> int:
        """Where the model first called for a stop, or else the run's length."""
        return self.steps if self.call is None or self.call.step is None else self.call.step
