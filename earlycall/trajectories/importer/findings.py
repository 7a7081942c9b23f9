"""What readers find in a harness's output, and the rule that turns a reward into a pass or a failure."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, FiniteFloat

from earlycall.trajectories.agents import agent_name as agent_name
from earlycall.trajectories.dialects.chat import Chat
from earlycall.trajectories.rewards import passes
from earlycall.trajectories.types import Outcome, Problem


class ReadGrade(NamedTuple):
    resolved: bool | None
    why_not: str = ""
    """Why there is no grade."""


class PassRule(BaseModel):
    """A run passes if its reward is at least `pass_mark`. `reward_key` chooses among several rewards."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    reward_key: str | None = None
    pass_mark: FiniteFloat = 1.0

    def judge(self, rewards: dict[str, Any] | None) -> ReadGrade:
        if not rewards:
            return ReadGrade(None, "no reward was recorded")
        names = ", ".join(sorted(rewards)[:8])
        key = self.reward_key or (next(iter(rewards)) if len(rewards) == 1 else "reward")
        if key not in rewards:
            cause = f"no reward is called {key}" if self.reward_key else "there are several rewards"
            return ReadGrade(None, f"{cause}: choose among {names} with --reward-key")
        reward = rewards[key]
        if isinstance(reward, bool):
            return ReadGrade(reward)
        if not isinstance(reward, int | float) or not -math.inf < reward < math.inf:
            return ReadGrade(None, "no reward was recorded" if reward is None else "the reward is not a number")
        return ReadGrade(passes(reward, self.pass_mark))


class Origin(NamedTuple):
    """Where a reader's record came from, and how to grade it."""

    file: Path
    rule: PassRule


@dataclass(slots=True)
class NativeRun:
    """A run as its harness recorded it. None marks what the format does not say."""

    messages: list[Chat]
    task_id: str | None = None
    agent: str | None = None
    rollout: str | None = None
    verdict: ReadGrade | None = None
    halted: bool = False
    """By earlycall. The harness then graded a run that was not allowed to finish."""
    ended: str = ""
    """What cut the run short: a cap, a timeout, an error."""
    limits: dict[str, Any] = field(default_factory=dict)
    suite: str = ""
    """Set where task ids are unique only within a suite."""
    parts: tuple[Path, ...] = ()
    """Other files and folders that belong to this run, and so are no runs themselves."""
    file: Path | None = None
    """Its first file, where a reader was given several."""
    named_by: Path | None = None
    """The path to look for its task in, where the name of its file is about something else."""
    skip: str = ""
    """Why it cannot be imported."""


@dataclass(frozen=True, slots=True)
class Label:
    """A grade, or the known lack of one. A label with no task is about every task that its file does not name."""

    task_id: str | None
    resolved: bool | None
    rollout: str | None = None
    agent: str | None = None
    note: str = ""
    """Why there is no grade, or what is special about a failure."""
    halted: bool = False
    is_outcome: bool = False
    """Whether it is worth keeping in the outcome table when its run is not at hand."""
    steps: int | None = field(default=None, compare=False)
    cost_usd: float | None = field(default=None, compare=False)
    reward: float | None = field(default=None, compare=False)
    """Partial credit, from 0 to 1, where the source gives it."""
    date: str | None = field(default=None, compare=False)
    category: str | None = field(default=None, compare=False)
    file: Path | None = field(default=None, compare=False)
    """Where `read_labels` found it."""
    from_table: bool = field(default=False, compare=False)
    """Whether `rollout` is from the user's own column, rather than a harness's epoch or trial."""


@dataclass(frozen=True, slots=True)
class Task:
    record: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Ignored:
    why: str


Found = NativeRun | Label | Task | Outcome | Ignored | Problem


class Finding(NamedTuple):
    file: Path
    line: int | None
    format: str
    found: Found


def name_of(*candidates: Any) -> str | None:
    """The first of these that can be a name. Zero can."""
    return next((str(name) for name in candidates if type(name) in (str, int) and name != ""), None)
