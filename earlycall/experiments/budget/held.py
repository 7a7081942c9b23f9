"""Held-out agents made ready for plans. The backbone's work is done here, once, so that a replay is cheap."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from earlycall.experiments.replay.drifts import TaskLayout
from earlycall.experiments.replay.protocols import splits
from earlycall.experiments.replay.runs import look_logits
from earlycall.experiments.replay.sampling import SampleFrame
from earlycall.planning import History
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.odds import HaltOdds, Looks, draw_steps
from earlycall.stopping.played_plans import WatchedRuns
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.scored_runs import trajectory_shift
from earlycall.stopping.usage import priced

_ENOUGH_PRICED = 0.95


@dataclass(frozen=True)
class HeldAgent:
    """One agent's held-out runs, and a history that never saw them."""

    agent: str
    history: History
    runs: list[tuple[str, str]]
    rewards: np.ndarray
    costs_usd: np.ndarray | None
    """Where it is None, every run counts the same."""
    watched: tuple[WatchedRuns, ...] = ()
    categories: Mapping[str, str] = field(default_factory=dict)

    @property
    def costs(self) -> np.ndarray:
        return np.ones(len(self.runs)) if self.costs_usd is None else self.costs_usd

    @cached_property
    def frame(self) -> SampleFrame:
        return SampleFrame.of(self.history, [task for task, _ in self.runs])

    @cached_property
    def layout(self) -> TaskLayout:
        return TaskLayout.of([task for task, _ in self.runs], self.frame.pass_rates[:, 0], self.categories)


def hold_out(model: Predictor | History, test: Dataset) -> list[HeldAgent]:
    """With a history in place of a predictor, no run is halted."""
    history = (model if isinstance(model, History) else model.plan_history) or History()
    held = []
    for (agent,), runs in test.results.partition_by("agent", as_dict=True).items():
        dollars = [priced(test.usage[row][0])[0] for row in runs["row"].drop_nulls()]
        every_run_is_stored = len(dollars) == len(runs)
        costs = np.array([paid.sum() for paid in dollars]) if every_run_is_stored else _listed_costs(runs["cost_usd"])
        watched = _watched(model, test, runs, dollars) if isinstance(model, Predictor) and every_run_is_stored else ()
        rewards = runs.select(pl.coalesce("reward", pl.col("resolved").cast(pl.Float64))).to_series().to_numpy()
        keys = runs.select("task_id", "rollout").rows()
        costs = costs if costs is not None and costs.any() else None
        held.append(HeldAgent(str(agent), history, keys, rewards, costs, watched, test.categories))
    return held


def in_date_order(dataset: Dataset, agents: Sequence[str] = ()) -> list[HeldAgent]:
    """For history alone. An agent's history is the agents dated before it, or all the others if it has no date."""
    parts = splits(dataset, "new-agent", agents, by_date=True)
    return [held for part in parts for held in hold_out(History.of(part.train.as_outcomes()), part.test)]


def pool_folds(held: Iterable[HeldAgent]) -> list[HeldAgent]:
    """Join each agent's folds of new tasks into one benchmark, of which history knows nothing."""
    pooled: dict[str, HeldAgent] = {}
    for part in held:
        if (so_far := pooled.get(part.agent)) is None:
            pooled[part.agent] = replace(part, history=History())
            continue
        priced_throughout = so_far.costs_usd is not None and part.costs_usd is not None
        pooled[part.agent] = replace(
            so_far,
            runs=so_far.runs + part.runs,
            rewards=np.append(so_far.rewards, part.rewards),
            costs_usd=np.append(so_far.costs, part.costs) if priced_throughout else None,
            watched=(*so_far.watched, *(replace(w, places=w.places + len(so_far.runs)) for w in part.watched)),
        )
    return list(pooled.values())


def _listed_costs(costs: pl.Series) -> np.ndarray | None:
    return costs.fill_null(strategy="mean").to_numpy() if costs.count() > _ENOUGH_PRICED * len(costs) else None


def _watched(
    predictor: Predictor, test: Dataset, runs: pl.DataFrame, dollars: list[np.ndarray]
) -> tuple[WatchedRuns, ...]:
    tasks, steps = runs["task_id"].to_list(), draw_steps(predictor.recipe)
    logits = look_logits(predictor, test.corpus, runs["row"].to_list(), tasks, steps)
    looks = Looks.of(steps, dollars, [trajectory_shift(rows) for rows in logits])
    places: dict[HaltOdds, list[int]] = {}
    for place, task in enumerate(tasks):
        places.setdefault(predictor.submodel_for(task).odds, []).append(place)
    return tuple(
        WatchedRuns(np.array(at), odds, looks.select(np.array(at))) for odds, at in places.items() if odds.steps
    )
