"""Replays the selection stop. An agent's recorded rollouts of a task are its candidates, met in random orders."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earlycall.experience import Ranking, Thresholds, choice
from earlycall.experience.likeness import likeness
from earlycall.experience.tuning.traces import Figures, Scored, spend_changes

MIN_ROLLOUTS = 4
_SHARES = np.linspace(0, 1, 101)


class SelectionResults(NamedTuple):
    """One entry for each agent and task: a mean over the orders."""

    agent: np.ndarray
    task_id: np.ndarray
    offered: np.ndarray
    made: np.ndarray
    resolved: np.ndarray
    best_made: np.ndarray
    """Whether any candidate that was made is resolved."""
    oracle: np.ndarray
    blind: np.ndarray
    """The resolve rate from making a fixed share of the candidates, from one of them to all, with the same selector."""
    spent: np.ndarray
    before: np.ndarray

    def figures(self) -> Figures:
        share, blind = self.made.sum() / self.offered.sum(), self.blind.mean(axis=0)
        return {
            "tasks": len(self.made),
            "candidates": float(self.made.mean()),
            "candidates_offered": float(self.offered.mean()),
            "candidates_saved": float(1 - share),
            "resolve_rate": float(self.resolved.mean()),
            "resolve_rate_change": float((self.resolved - self.blind[:, -1]).mean()),
            "resolve_rate_one": float(blind[0]),
            "resolve_rate_all": float(blind[-1]),
            "resolve_rate_blind": float(self.blind_at_equal_cost().mean()),
            "resolve_rate_best_made": float(self.best_made.mean()),
            "resolve_rate_oracle": float(self.oracle.mean()),
            **spend_changes(self.spent, self.before),
        }

    def blind_at_equal_cost(self) -> np.ndarray:
        """Each entry's resolve rate from making, unseen, the share of candidates that the stop made over all."""
        share = self.made.sum() / self.offered.sum()
        return np.array([np.interp(share, _SHARES, rates) for rates in self.blind])

    def where(self, kept: np.ndarray) -> "SelectionResults":
        return SelectionResults(*(column[kept] for column in self))


class Rollouts:
    """One agent's candidates for one task."""

    def __init__(self, runs: Sequence[Scored], tau_sim: float) -> None:
        self.agent, self.task_id = runs[0].trace.agent, runs[0].trace.task_id
        self.resolved = np.array([run.trace.resolved for run in runs])
        self.scores = np.array([run.scores(tau_sim).values[-1] for run in runs])
        self.steps = np.array([run.trace.looks[-1] for run in runs])
        self.spend = np.array([run.trace.spend[-1] + run.scores(tau_sim).spend[-1] for run in runs])
        self.likeness = likeness([run.trace.signature for run in runs])

    def orders(self, count: int, seed: int) -> np.ndarray:
        """Every rotation of random orders, so that each candidate comes first equally often."""
        size = len(self.resolved)
        rng = np.random.default_rng([seed, zlib.crc32(f"{self.agent} {self.task_id}".encode())])
        shuffles = [rng.permutation(size) for _ in range(-(-count // size))]
        return np.array([np.roll(order, shift) for order in shuffles for shift in range(size)])


def group_rollouts(runs: Sequence[Scored], tau_sim: float) -> list[Rollouts]:
    groups: dict[tuple[str, str], list[Scored]] = defaultdict(list)
    for run in runs:
        groups[run.trace.agent, run.trace.task_id].append(run)
    return [Rollouts(group, tau_sim) for group in groups.values() if len(group) >= MIN_ROLLOUTS]


class SelectionReplay:
    """What no threshold changes is worked out once: one row for each order of each group, one column a candidate."""

    def __init__(self, groups: Sequence[Rollouts], ranking: Ranking, orders: int, seed: int) -> None:
        self._most = max(len(group.resolved) for group in groups)
        parts = [self._lay_out(group, group.orders(orders, seed), ranking) for group in groups]
        tables = map(np.concatenate, zip(*parts, strict=True))
        self._scores, self._backing, self._outcome, self._best, self._spend = tables
        self._rows = np.array([len(part[0]) for part in parts])
        self._offered = np.array([len(group.resolved) for group in groups])
        by_count = self._mean(self._outcome)
        self._facts = {
            "agent": np.array([group.agent for group in groups]),
            "task_id": np.array([group.task_id for group in groups]),
            "offered": self._offered,
            "blind": np.array(
                [
                    np.interp(_SHARES * count, np.arange(1, count + 1), rates[:count])
                    for count, rates in zip(self._offered, by_count, strict=True)
                ]
            ),
            "oracle": np.array([group.resolved.any() for group in groups], float),
            "before": np.array([group.spend.sum(axis=0) for group in groups]),
        }

    def play(self, thresholds: Thresholds) -> SelectionResults:
        ends = choice.is_good_enough(self._scores, self._backing, thresholds)
        ends |= choice.is_hopeless(self._scores, thresholds)
        rows = np.arange(len(ends))
        ends[rows, np.repeat(self._offered, self._rows) - 1] = True
        last = ends.argmax(axis=1)
        return SelectionResults(
            made=self._mean(last + 1.0),
            resolved=self._mean(self._outcome[rows, last]),
            best_made=self._mean(self._best[rows, last]),
            spent=self._mean(self._spend[rows, last]),
            **self._facts,
        )

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, np.cumsum(self._rows) - self._rows).T / self._rows).T

    def _lay_out(self, group: Rollouts, orders: np.ndarray, ranking: Ranking) -> tuple[np.ndarray, ...]:
        scores, steps = group.scores[orders], group.steps[orders]
        alike = group.likeness[orders[:, :, None], orders[:, None, :]]
        chosen = [
            choice.choose(choice.evidence(scores[:, :n], steps[:, :n], alike[:, :n, :n]), ranking)
            for n in range(1, orders.shape[1] + 1)
        ]
        outcome = np.take_along_axis(group.resolved[orders], np.column_stack(chosen), axis=1).astype(float)
        padding = [(0, 0), (0, self._most - orders.shape[1]), (0, 0)]
        best = np.maximum.accumulate(group.resolved[orders], axis=1).astype(float)
        tables = scores, choice.backing(alike), outcome, best, group.spend[orders].cumsum(axis=1)
        return tuple(np.pad(table, padding[: table.ndim], constant_values=np.nan) for table in tables)
