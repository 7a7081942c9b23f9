"""Replays the milestone stop. A recorded grade carries over only if no edit follows the stop."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earlycall.experience import Thresholds
from earlycall.experience.tuning.traces import Figures, Scored, spend_changes


class MilestoneResults(NamedTuple):
    """One entry a run."""

    resolved: np.ndarray
    stopped: np.ndarray
    unknown: np.ndarray
    """Stopped before its last edit, so nobody has graded what it would have submitted."""
    spent: np.ndarray
    before: np.ndarray

    def figures(self) -> Figures:
        return {
            "runs": len(self.resolved),
            "stopped": float(self.stopped.mean()),
            "grade_unknown": float(self.unknown.mean()),
            "resolve_rate_recorded": float(self.resolved.mean()),
            "resolve_rate_change_worst": 0 - float((self.unknown & self.resolved).mean()),
            "resolve_rate_change_best": float((self.unknown & ~self.resolved).mean()),
            **spend_changes(self.spent, self.before),
        }


class MilestoneReplay:
    """The runs' looks laid end to end, so that a trial of thresholds takes a few array operations."""

    def __init__(self, runs: Sequence[Scored]) -> None:
        counts = np.array([len(run.trace.looks) for run in runs])
        self._last = np.cumsum(counts) - 1
        self._first = self._last - counts + 1
        self._resolved = np.array([run.trace.resolved for run in runs])
        self._before_change = np.concatenate([run.trace.looks < run.trace.last_change for run in runs])
        self._similarity = np.repeat([run.similarity for run in runs], counts)
        self._agent_spend = np.concatenate([run.trace.spend for run in runs])
        self._values, self._scoring_spend = [], []
        for views in ([run.plain for run in runs], [run.informed or run.plain for run in runs]):
            self._values.append(np.concatenate([view.values for view in views]))
            # The end of a run is no milestone, so its score is not paid for.
            paid = [np.vstack([view.spend[:-1], np.zeros_like(view.spend[-1])]) for view in views]
            self._scoring_spend.append(np.concatenate([spend.cumsum(axis=0) for spend in paid]))

    def play(self, thresholds: Thresholds) -> MilestoneResults:
        informed = self._similarity > thresholds.tau_sim
        ends = np.where(informed, self._values[1], self._values[0]) > thresholds.tau_gen
        ends[self._last] = True
        places = np.flatnonzero(ends)
        stop = places[np.searchsorted(places, self._first)]
        spent = self._agent_spend[stop]
        if thresholds.tau_gen < 100:  # Or no score is asked for.
            spent = spent + np.where(informed[stop, None], self._scoring_spend[1][stop], self._scoring_spend[0][stop])
        before = self._agent_spend[self._last]
        return MilestoneResults(self._resolved, stop < self._last, self._before_change[stop], spent, before)
