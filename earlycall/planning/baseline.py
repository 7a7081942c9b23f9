"""What a check compares with."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from earlycall.errors import InputError
from earlycall.planning.goal import is_within
from earlycall.planning.roster import Roster
from earlycall.planning.types import RunKey

_REPEATS_FOR_LUCK = 20


@dataclass(frozen=True)
class SampledScore:
    """A baseline's score over all the runs, when it made only a random sample of them."""

    mean: float
    error: float


class PairedBaseline:
    """Arrays have one entry a task. Rollouts of a task are alike, so only the task's mean is paired."""

    def __init__(self, roster: Roster, rewards: Mapping[RunKey, float], sampled: SampledScore | None) -> None:
        self.rewards: dict[RunKey, float] = {}
        self.count, total, squares = np.zeros((3, len(roster.tasks)))
        for run, given in rewards.items():
            if not isinstance(run, tuple) or len(run) != 2:
                raise InputError(f"a baseline maps (task id, rollout) to a reward, and {run!r} is no such pair")
            reward = float(given) if isinstance(given, np.bool_) else given
            if reward is not None and not is_within(reward, 0, 1):
                raise InputError(f"the baseline's reward on {run[0]} is {reward!r}: give a number from 0 to 1")
            if reward is not None and (task := roster.task_place(run[0])) is not None:
                self.rewards[str(run[0]), str(run[1])] = float(reward)
                self.count[task] += 1
                total[task] += reward
                squares[task] += reward**2
        if not self.rewards:
            raise InputError("the baseline has no result on any of these tasks: is it from the same benchmark?")
        self.mean = np.where(self.count > 0, total / np.maximum(self.count, 1), np.nan)
        self.sampled = sampled
        self.compared = np.ones(len(total), bool) if sampled else self.count > 0
        """The tasks that the verdict is about."""
        self.size = roster.size * self.compared
        self.runs = float(self.size.sum())
        self.total = sampled.mean * self.runs if sampled else float(self.size @ np.nan_to_num(self.mean))
        self.variance = (sampled.error * self.runs) ** 2 if sampled else 0.0
        repeats = np.maximum(self.count - 1, 0).sum()
        within = (squares - total * np.nan_to_num(self.mean)).sum()
        self.run_luck = max(float(within + 0.25) / (repeats + 1), 0) if repeats >= _REPEATS_FOR_LUCK else None
        """The variance of a run's reward from rollout to rollout, where the baseline's own repeats show it."""
