"""What is held out from what."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import polars as pl

from earlycall.errors import InputError
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.folds import deal

Protocol = Literal["new-agent", "new-task"]
TASK_FOLDS = 5


@dataclass(frozen=True)
class Split:
    name: str
    train: Dataset
    test: Dataset


def splits(dataset: Dataset, protocol: Protocol, hold_out: Sequence[str] = (), seed: int = 0) -> list[Split]:
    agents = _replayed_agents(dataset, hold_out)
    # An agent that has runs is replayed from them alone; any other from its rows of the outcome table.
    chosen = pl.col("agent").is_in(agents)
    has_runs = pl.col("agent").is_in(dataset.runs["agent"].unique().to_list())
    replayed = replace(dataset, runs=dataset.runs.filter(chosen), outcomes=dataset.outcomes.filter(chosen & ~has_runs))
    if protocol == "new-agent":
        if dataset.results["agent"].n_unique() < 2:
            raise InputError("the new-agent protocol needs two agents or more; with one, use --protocol new-task")
        return [Split(agent, dataset.without_agent(agent), replayed.only_agent(agent)) for agent in agents]
    hands = deal(replayed.results["task_id"], TASK_FOLDS, seed)
    return [
        Split(f"fold {n}", dataset.without_tasks(hand), replayed.only_tasks(hand)) for n, hand in enumerate(hands, 1)
    ]


def _replayed_agents(dataset: Dataset, hold_out: Sequence[str]) -> list[str]:
    everyone = sorted(dataset.results["agent"].unique())
    if not everyone:
        raise InputError(f"{dataset.name} has no labelled run or outcome")
    if unknown := sorted(set(hold_out) - set(everyone)):
        raise InputError(f"no labelled run or outcome of {', '.join(unknown)}; the agents are {', '.join(everyone)}")
    return sorted(set(hold_out) or dataset.runs["agent"].unique().to_list() or everyone)
