"""What a model is told and what it answers. Light to import, since every harness loads it."""

import hashlib
from enum import StrEnum

from pydantic import BaseModel, ConfigDict, Field


class Action(StrEnum):
    CONTINUE = "continue"
    HALT = "halt"
    """Stop the run, and count its predicted outcome."""
    SUBMIT = "submit"
    """EET only: stop the run, and grade what it has for real."""


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    action: Action = Action.CONTINUE
    predicted: bool | None = None
    p_success: float | None = Field(None, ge=0, le=1)
    p_failure: float | None = Field(None, ge=0, le=1)
    step: int | None = None
    model: str | None = None
    error: str | None = None
    reasons: tuple[str, ...] = ()
    """Why the run should halt, in plain words. Empty for any other action."""
    audit_rate: float = Field(0.0, ge=0, le=1)
    """The share of would-be halts that the caller should let run on; see `is_audited`."""
    evidence: dict[str, float] = {}
    """The model's working. Callers store it, and hand it back unread in a Grade or a RunRecord."""


class Grade(BaseModel):
    """The real outcome of an earlier run of the agent under evaluation. A halted run has none."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    task_id: str
    resolved: bool
    steps: int | None = Field(None, ge=0)
    evidence: dict[str, float] = {}
    """From the last decision made on the run, which came before its last step."""


def is_audited(seed: int, task_id: str, rollout: str, rate: float) -> bool:
    """Whether a would-be halt runs on. A hash makes the draw the same after a resume and in every worker."""
    digest = hashlib.blake2b(f"{seed}\0{task_id}\0{rollout}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) < rate * 2**64
