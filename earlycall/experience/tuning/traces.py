"""What a replay of EET needs from a recorded run."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from earlycall.experience.likeness import Signature
from earlycall.experience.spend import AMOUNTS
from earlycall.features.actions import ActionKind, classify_step
from earlycall.features.types import EDIT_KINDS
from earlycall.stopping.usage import step_usage
from earlycall.trajectories.types import Run

Figures = dict[str, float | None]


@dataclass(frozen=True)
class Trace:
    agent: str
    task_id: str
    resolved: bool
    looks: np.ndarray
    """Step counts at which to score: each milestone that has a patch and a step after it, and then the end."""
    last_change: int
    """The last step that edits a file or undoes an edit. A stop there or later submits the work that was graded."""
    spend: np.ndarray
    """The agent's AMOUNTS up to each look. The cost is NaN if it was not recorded."""
    estimated_tokens: bool
    signature: Signature

    @classmethod
    def of(cls, run: Run) -> Self:
        kinds = list(enumerate(map(classify_step, run.steps), 1))
        edits = [number for number, found in kinds if found & EDIT_KINDS]
        tests = [number for number, found in kinds if ActionKind.TEST in found and edits and number > edits[0]]
        undos = [number for number, found in kinds if ActionKind.UNDO in found]
        looks = np.array(sorted({*edits, *tests, len(run.steps)}))
        usage, estimated = step_usage(run)
        each = np.column_stack([np.ones(len(usage)), usage[:, 0], usage[:, 2], usage[:, 3]])
        spend = np.vstack([np.zeros(len(AMOUNTS)), each.cumsum(axis=0)])[looks]
        if not spend[-1, -1]:
            spend[:, -1] = np.nan
        last_change = max([0, *edits, *undos])
        return cls(
            run.agent, run.task_id, bool(run.resolved), looks, last_change, spend, estimated, Signature.of(run.steps)
        )


class Scores(NamedTuple):
    """One run's confidence at each look, NaN where there was none, and the AMOUNTS that each one cost."""

    values: np.ndarray
    spend: np.ndarray


@dataclass(frozen=True)
class Scored:
    trace: Trace
    plain: Scores
    informed: Scores | None = None
    """With the most similar experience in view, for a source that reads it."""
    similarity: float = 0.0

    def scores(self, tau_sim: float) -> Scores:
        return self.informed if self.informed is not None and self.similarity > tau_sim else self.plain


def spend_changes(spent: np.ndarray, before: np.ndarray) -> Figures:
    """Relative changes in total, from one row a run or task. Each amount is over the rows that record it."""
    known = ~np.isnan(spent + before)
    totals = zip(AMOUNTS, np.where(known, spent, 0).sum(axis=0), np.where(known, before, 0).sum(axis=0), strict=True)
    return {f"{name}_change": float(new / old - 1) if old else None for name, new, old in totals}


def labelled(runs: Iterable[Run]) -> Iterable[Run]:
    return (run for run in runs if run.resolved is not None)
