"""What a sweep's search may see and what is kept back to measure it, and the folds that the gate replays."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Self

import polars as pl
from pydantic import ConfigDict

from earlycall.errors import InputError
from earlycall.experiments.replay.protocols import Protocol, Split, splits
from earlycall.registry.records import TagRecord
from earlycall.stopping.dataset import Dataset

_ONE_IN = 3
_MOST_FOLDS, _FEW_RUNS = 10, 1000
"""A folder with few runs is quick to fit, and can least spare agents from the training side."""
_ENOUGH_AGENTS = 3
_MOST_HELD_OUT = 12


class SweepSplit(TagRecord):
    """Kept on each registered version, so that the gate can use the same protocol and folds again."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = 1
    protocol: Protocol
    agents: tuple[str, ...]
    """Those that are replayed. Under new-task, none means all."""
    seed: int

    @classmethod
    def choose(
        cls, dataset: Dataset, protocol: Protocol | None, agents: Sequence[str], seed: int, *, by_date: bool = False
    ) -> Self:
        everyone = set(dataset.results["agent"])
        protocol = protocol or ("new-task" if len(everyone) == 1 else "new-agent")
        chosen = agent_names(dataset, agents)
        if protocol == "new-agent" and not chosen:
            candidates = set(dataset.runs["agent"]) or everyone
            chosen = tuple(_third(candidates, seed))
            if by_date:
                chosen = tuple(latest(dataset, candidates, min(len(chosen), _MOST_HELD_OUT), seed))
        return cls(protocol=protocol, agents=tuple(sorted(chosen)), seed=seed)

    def split(self, dataset: Dataset) -> Split:
        replayed = self._replayed(dataset, self.agents)
        if self.protocol == "new-agent":
            split = _without_agents(dataset, replayed, self.agents)
        else:
            split = _without_tasks(dataset, replayed, _third(set(replayed.results["task_id"]), self.seed))
        if split.train.results.is_empty():
            raise InputError(f"holding out {split.name} leaves nothing to learn from")
        return split

    def folds(self, dataset: Dataset, agents: Sequence[str] = ()) -> list[Split]:
        """Splits that hold out each run once: of these agents, or of all. The first third is a default sweep's own."""
        if self.protocol == "new-task":
            replayed = self._replayed(dataset, agents)
            tasks = _ranked(set(replayed.results["task_id"]), self.seed)
            return [_without_tasks(dataset, replayed, part) for part in _parts(tasks, _ONE_IN)]
        names = _ranked(set(agents or witnesses(dataset)), self.seed)
        replayed, count = self._replayed(dataset, names), _MOST_FOLDS if len(dataset.runs) <= _FEW_RUNS else _ONE_IN
        return [_without_agents(dataset, replayed, sorted(part)) for part in _parts(names, count)]

    def _replayed(self, dataset: Dataset, agents: Sequence[str]) -> Dataset:
        tests = [part.test for part in splits(dataset, self.protocol, agents, self.seed)]
        return replace(dataset, runs=pl.concat(t.runs for t in tests), outcomes=pl.concat(t.outcomes for t in tests))


def witnesses(dataset: Dataset) -> set[str]:
    """The agents whose replays count as evidence: those that have runs or, if they are few, all.

    An outcome table may hold votes over many trials, which are easier to predict than single runs.
    """
    with_runs = set(dataset.runs["agent"])
    return with_runs if len(with_runs) >= _ENOUGH_AGENTS else set(dataset.results["agent"])


def latest(dataset: Dataset, agents: set[str], count: int, seed: int) -> list[str]:
    """The agents with the latest dates, then those with none."""
    return sorted(_ranked(agents, seed), key=lambda agent: dataset.dates.get(agent, ""), reverse=True)[:count]


def agent_names(dataset: Dataset, given: Iterable[str]) -> tuple[str, ...]:
    """`mlflow run` cannot repeat an option, so one value may list several agents, unless it is itself a name."""
    known = set(dataset.results["agent"])
    names = (name for text in given for name in ([text] if text in known else map(str.strip, text.split(","))))
    return tuple(dict.fromkeys(filter(None, names)))


def _without_agents(dataset: Dataset, replayed: Dataset, agents: Sequence[str]) -> Split:
    return Split(", ".join(agents), reduce(Dataset.without_agent, agents, dataset), replayed.only_agents(agents))


def _without_tasks(dataset: Dataset, replayed: Dataset, tasks: Sequence[str]) -> Split:
    return Split(f"{len(tasks)} tasks", dataset.without_tasks(tasks), replayed.only_tasks(tasks))


def _ranked(names: set[str], seed: int) -> list[str]:
    """By a hash of the name, so that one more name changes a choice by one name at most."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())


def _parts(names: Sequence[str], count: int) -> list[Sequence[str]]:
    edges = sorted({round(len(names) * part / count) for part in range(count + 1)})
    return [names[start:end] for start, end in pairwise(edges)]


def _third(names: set[str], seed: int) -> Sequence[str]:
    return next(iter(_parts(_ranked(names, seed), _ONE_IN)), [])
