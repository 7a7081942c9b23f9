"""What a model is told and what it answers. Light to import, since every harness loads it."""

import hashlib
from enum import StrEnum
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    from earlycall.planning import Plan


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
    """Why the run should halt, in plain words: for a halt, and for a `go_on` under 1."""
    audit_rate: float = Field(0.0, ge=0, le=1)
    """The share of would-be halts that the caller should let run on; see `is_audited`."""
    evidence: dict[str, float] = {}
    """The model's working. Callers store it, and hand it back unread in a Grade or a RunRecord."""
    go_on: float | None = Field(None, gt=0, le=1)
    """Under a plan, at a few steps: the chance with which the run should go on. The caller draws; see `goes_on`."""
    expected_reward: float | None = Field(None, ge=0, le=1)
    """Set with `go_on`: the prediction to record beside the draw."""


class RunTerms(BaseModel):
    """What a plan expected of a run when it asked for it."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    predicted: float = Field(ge=0, le=1)
    """The reward."""
    relative_cost: float = Field(1.0, gt=0)
    """Over that of the mean run."""
    going_rate: float = Field(ge=0)
    """The root of the variance that a unit of cost must remove to be worth paying. At 0 nothing is halted."""
    share: float = Field(0.5, gt=0, le=1)
    """Of a full pass, that the plan expects to spend. The nearer to 1, the fewer runs a halt's savings could start."""

    @classmethod
    def of(cls, plan: "Plan", task_id: str, rollout: str) -> Self:
        run = plan.run(task_id, rollout)
        shares = [plan.share] if plan.share else []
        if plan.budget_usd and run.expected_cost_usd:
            shares.append(plan.budget_usd * run.relative_cost / run.expected_cost_usd / len(plan.runs))
        return cls(
            predicted=run.predicted,
            relative_cost=run.relative_cost,
            going_rate=plan.going_rate(task_id, rollout) if run.chance else 0.0,
            # A precision or a check ends no one knows where, but no lower than this run's chance.
            share=min(*shares, 1.0) if shares else max(run.chance, 0.5),
        )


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
    return _uniform(f"{seed}\0{task_id}\0{rollout}") < rate


def goes_on(seed: int, task_id: str, rollout: str, step: int, chance: float) -> bool:
    """The draw at one look of a run under a plan. It is independent of the draws at other steps."""
    return chance >= 1 or _uniform(f"{seed}\0{task_id}\0{rollout}\0{step}") < chance


def _uniform(key: str) -> float:
    return (int.from_bytes(hashlib.blake2b(key.encode(errors="replace"), digest_size=8).digest()) >> 11) / 2**53
