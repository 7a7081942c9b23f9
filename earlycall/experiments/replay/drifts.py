"""Makes a held-out agent unlike history. Its grades change and its trajectories do not, as in a silent regression."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import numpy as np

Drift = Literal["easy-regress", "hard-solved", "category-broken", "shuffled"]
DRIFTS: tuple[Drift, ...] = get_args(Drift)

_ID_PREFIX = re.compile(r"(.+?)(?:__|/)")
_MADE_UP_CATEGORIES = 10


@dataclass(frozen=True)
class TaskLayout:
    """How one agent's runs fall into tasks and categories."""

    task_of: np.ndarray
    """For each run, its task's rank from the hardest."""
    category_of: np.ndarray

    @classmethod
    def of(cls, task_ids: Sequence[str], ease: np.ndarray, categories: Mapping[str, str]) -> Self:
        """`ease` is history's view of each run's task."""
        rank = {task: place for place, (_, task) in enumerate(sorted(set(zip(ease.tolist(), task_ids, strict=True))))}
        # With no categories, the start of an id often names a repository. Failing that, tasks are dealt into groups.
        named = [categories.get(task) or (found[1] if (found := _ID_PREFIX.match(task)) else "") for task in task_ids]
        task_of, category_of = np.array([rank[task] for task in task_ids]), np.unique(named, return_inverse=True)[1]
        return cls(task_of, category_of if category_of.any() else task_of % _MADE_UP_CATEGORIES)

    def drifted(self, rewards: np.ndarray, drift: Drift | None, rng: np.random.Generator) -> np.ndarray:
        tasks = np.arange(self.task_of.max() + 1)
        match drift:
            case None:
                return rewards
            case "easy-regress":
                easy = tasks[int(0.6 * len(tasks)) :]
                changed = np.isin(self.task_of, rng.choice(easy, len(easy) // 10, replace=False))
            case "hard-solved":
                hard = tasks[: len(tasks) // 5]
                changed = np.isin(self.task_of, rng.choice(hard, int(0.3 * len(hard)), replace=False))
            case "category-broken":
                changed = self.category_of == rng.choice(self.category_of)
            case "shuffled":
                return rng.permutation(rewards)
        return np.where(changed, drift == "hard-solved", rewards)
