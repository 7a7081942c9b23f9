"""Replays EET's two stops on real runs, with the predictor as the confidence.

    python benchmarks/eet.py ../shared/data

Each fold of tasks is replayed with a predictor, ranking weights and thresholds that were fitted without it.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import typer
from rich.console import Console

from earlycall.errors import EarlycallError, InputError
from earlycall.experience import Ranking, Thresholds
from earlycall.experience.tuning.candidates import MIN_ROLLOUTS, SelectionResults
from earlycall.experience.tuning.search import Goal, tune
from earlycall.experience.tuning.study import MIN_TASKS, Replayed, pool, predictor_folds, replay_folds
from earlycall.experience.tuning.tables import MILESTONE, SELECTION, figure_table
from earlycall.experience.tuning.traces import Trace, labelled
from earlycall.experiments.progress import Narrator
from earlycall.stopping.dataset import Dataset
from earlycall.trajectories.folder import BenchmarkFolder

SAVE = 1 / 3
"""The target is 30%, and held-out tasks need some room."""


def main(data: Path, seed: int = 0, trials: int = 120) -> None:
    """DATA is a benchmark folder, or a folder of them."""
    say, console = Narrator(), Console(width=120, markup=True, highlight=False)
    results = {}
    for path in [data] if (data / "runs").is_dir() else sorted(runs.parent for runs in data.glob("*/runs")):
        folder = BenchmarkFolder(path)
        say(f"reading {folder.name}")
        rollouts = Counter((run.agent, run.task_id) for run in labelled(folder.runs()))
        if len({task for _, task in rollouts}) < MIN_TASKS or max(rollouts.values()) < MIN_ROLLOUTS:
            say(f"skipped: it needs {MIN_TASKS} tasks, and {MIN_ROLLOUTS} rollouts of one of them by one agent")
        else:
            results[folder.name] = replay_benchmark(folder, Goal(seed=seed, trials=trials), say)
    if not results:
        raise InputError(f"{data} holds no benchmark with {MIN_ROLLOUTS} or more rollouts of a task")

    by_benchmark = {name: arms["save a third"].selection for name, arms in results.items()}
    pooled = {arm: pool([arms[arm].selection for arms in results.values()]) for arm in next(iter(results.values()))}
    headline = pooled["save a third"]
    tables = {
        "Selection stop, tuned to save a third": {**by_benchmark, "all": headline},
        "The same, by agent": {agent: headline.where(headline.agent == agent) for agent in np.unique(headline.agent)},
        "Selection stop under other settings, all benchmarks": pooled,
    }
    for title, columns in tables.items():
        console.print(figure_table(title, SELECTION, {name: part.figures() for name, part in columns.items()}))
    milestones = {
        f"{name}\n{label}": arms[arm].milestone.figures()
        for name, arms in results.items()
        for arm, label in (("lose a point", "tuned"), ("paper's values", "tau_gen 90"))
    }
    console.print(figure_table("Milestone stop", MILESTONE, milestones))
    console.print(
        "Tokens are estimated from the text where a run records none. Dollars cover the runs that record them."
    )
    print(json.dumps({**headline.figures(), **intervals(headline, seed)}))


def replay_benchmark(folder: BenchmarkFolder, goal: Goal, say: Narrator) -> dict[str, Replayed]:
    traces = [Trace.of(run) for run in labelled(folder.runs())]
    folds = predictor_folds(Dataset.load(folder.path, text=False), traces, goal.seed, say)
    say("tuning and replaying")
    saving = [tune(fold.validation, goal.model_copy(update={"save": SAVE})) for fold in folds]
    arms = {
        "save a third": saving,
        "lose a point": [tune(fold.validation, goal) for fold in folds],
        "save a third, choose by confidence": [chosen.model_copy(update={"ranking": Ranking()}) for chosen in saving],
        "paper's values": [Thresholds()] * len(folds),
    }
    return {name: replay_folds(folds, thresholds, goal) for name, thresholds in arms.items()}


def intervals(results: SelectionResults, seed: int) -> dict[str, list[float]]:
    """95% bootstrap intervals over tasks, with the fitted settings held fixed."""
    tasks = np.unique(results.task_id, return_inverse=True)[1]
    count = tasks.max() + 1
    weights = np.random.default_rng(seed).multinomial(count, np.full(count, 1 / count), 2000)[:, tasks]
    others = {"blind": results.blind_at_equal_cost(), "all": results.blind[:, -1], "one": results.blind[:, 0]}
    draws = {name: weights @ (results.resolved - other) / weights.sum(1) for name, other in others.items()}
    draws = {f"against_{name}": values for name, values in draws.items()}
    draws["candidates_saved"] = 1 - weights @ results.made / (weights @ results.offered)
    return {f"interval_{name}": np.quantile(values, (0.025, 0.975)).tolist() for name, values in draws.items()}


if __name__ == "__main__":
    try:
        typer.run(main)
    except EarlycallError as error:
        sys.exit(f"error: {error}")
