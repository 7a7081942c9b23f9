"""The one split of a sweep: what its search may see, and what is kept back to measure it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Self

import polars as pl
from pydantic import BaseModel, ConfigDict

from earlycall.errors import InputError
from earlycall.experiments.replay.protocols import Protocol, Split, splits
from earlycall.stopping.dataset import Dataset

FORMAT = 1
_ONE_IN = 3


class SweepSplit(BaseModel):
    """Kept on each registered version, so that the gate can use the same runs again."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = FORMAT
    protocol: Protocol
    agents: tuple[str, ...]
    """Those that are replayed. Under new-task, none means all."""
    seed: int

    @classmethod
    def choose(cls, dataset: Dataset, protocol: Protocol | None, agents: Sequence[str], seed: int) -> Self:
        everyone = set(dataset.results["agent"])
        protocol = protocol or ("new-task" if len(everyone) == 1 else "new-agent")
        chosen = agent_names(dataset, agents)
        if protocol == "new-agent" and not chosen:
            chosen = tuple(_third(set(dataset.runs["agent"]) or everyone, seed))
        return cls(protocol=protocol, agents=tuple(sorted(chosen)), seed=seed)

    def split(self, dataset: Dataset) -> Split:
        tests = [part.test for part in splits(dataset, self.protocol, self.agents, self.seed)]
        replayed = replace(
            dataset, runs=pl.concat(t.runs for t in tests), outcomes=pl.concat(t.outcomes for t in tests)
        )
        if self.protocol == "new-agent":
            split = Split(", ".join(self.agents), reduce(Dataset.without_agent, self.agents, dataset), replayed)
        else:
            tasks = _third(set(replayed.results["task_id"]), self.seed)
            split = Split(f"{len(tasks)} tasks", dataset.without_tasks(tasks), replayed.only_tasks(tasks))
        if split.train.results.is_empty():
            raise InputError(f"holding out {split.name} leaves nothing to learn from")
        return split


def agent_names(dataset: Dataset, given: Iterable[str]) -> tuple[str, ...]:
    """`mlflow run` cannot repeat an option, so one value may list several agents, unless it is itself a name."""
    known = set(dataset.results["agent"])
    names = (name for text in given for name in ([text] if text in known else map(str.strip, text.split(","))))
    return tuple(dict.fromkeys(filter(None, names)))


def _third(names: set[str], seed: int) -> list[str]:
    """Ranked by a hash of the name, so that one more name changes the choice by one name at most."""
    ranked = sorted(names, key=lambda name: hashlib.sha256(f"{seed} {name}".encode()).digest())
    return ranked[: max(1, round(len(ranked) / _ONE_IN))]
