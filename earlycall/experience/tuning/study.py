"""Task-grouped folds: each is replayed with a predictor and thresholds that were fitted without it."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import numpy as np

from earlycall.errors import InputError
from earlycall.experience import Thresholds
from earlycall.experience.tuning.candidates import SelectionReplay, SelectionResults, group_rollouts
from earlycall.experience.tuning.milestones import MilestoneReplay, MilestoneResults
from earlycall.experience.tuning.scoring import score_with_predictor
from earlycall.experience.tuning.search import Goal
from earlycall.experience.tuning.traces import Figures, Scored, Trace
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.folds import deal
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import Recipe
from earlycall.stopping.training import Trainer

FOLDS = 5
MIN_TASKS = 20

Results = TypeVar("Results", MilestoneResults, SelectionResults)


@dataclass(frozen=True)
class Fold:
    validation: list[Scored]
    test: list[Scored]


@dataclass(frozen=True)
class Replayed:
    milestone: MilestoneResults
    selection: SelectionResults | None
    """None if no task has enough rollouts."""

    def figures(self) -> Figures:
        parts = {"milestone": self.milestone, "selection": self.selection}
        return {
            f"{stop}/{name}": value for stop, part in parts.items() if part for name, value in part.figures().items()
        }


def fit_eet_predictor(dataset: Dataset, seed: int) -> Predictor:
    """It knows no task, reads no reference solution, and is calibrated on tasks that it did not learn from."""
    recipe = Recipe(use_history=False, families=("behaviour",), folds=1, seed=seed)
    # The selection stop scores finished runs, so a run's end counts as much as the rest of it.
    return Trainer(dataset.without_outcomes(), recipe, ending_weight=1.0).fit(recipe, ["unknown"])


def predictor_folds(dataset: Dataset, traces: Sequence[Trace], seed: int, say: Callable[[str], None]) -> list[Fold]:
    """A fold's validation scores come from models that saw neither the scored tasks nor the fold's own."""
    hands = deal_tasks(dataset.runs["task_id"], seed)
    rows = [dataset.only_tasks(hand).runs["row"].to_list() for hand in hands]
    folds = [Fold([], []) for _ in hands]

    def scorer(*left_out: int) -> Callable[[int], list[Scored]]:
        model = fit_eet_predictor(dataset.without_tasks(task for n in left_out for task in hands[n]), seed)
        return lambda number: score_with_predictor(model, dataset.corpus, rows[number], traces)

    say(f"fitting {FOLDS} predictors to replay with")
    for number, fold in enumerate(folds):
        fold.test.extend(scorer(number)(number))
    say(f"fitting {FOLDS * (FOLDS - 1) // 2} predictors to tune with")
    for one, other in combinations(range(FOLDS), 2):
        score = scorer(one, other)
        folds[one].validation.extend(score(other))
        folds[other].validation.extend(score(one))
    return folds


def scored_folds(runs: Sequence[Scored], seed: int) -> list[Fold]:
    """For a source that learns nothing from these runs."""
    hands = map(set, deal_tasks((run.trace.task_id for run in runs), seed))
    return [
        Fold([run for run in runs if run.trace.task_id not in hand], [run for run in runs if run.trace.task_id in hand])
        for hand in hands
    ]


def deal_tasks(task_ids: Iterable[str], seed: int) -> list[list[str]]:
    tasks: Collection[str] = set(task_ids)
    if len(tasks) < MIN_TASKS:
        raise InputError(f"tuning EET needs graded runs on at least {MIN_TASKS} tasks, and there are {len(tasks)}")
    return deal(tasks, FOLDS, seed)


def replay_folds(folds: Sequence[Fold], thresholds: Sequence[Thresholds], goal: Goal) -> Replayed:
    """Each fold's test runs under its own thresholds, pooled."""
    milestones, selections = [], []
    for fold, chosen in zip(folds, thresholds, strict=True):
        milestones.append(MilestoneReplay(fold.test).play(chosen))
        if groups := group_rollouts(fold.test, chosen.tau_sim):
            selections.append(SelectionReplay(groups, chosen.ranking, goal.orders, goal.seed).play(chosen))
    return Replayed(pool(milestones), pool(selections) if selections else None)


def pool(parts: Sequence[Results]) -> Results:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))
