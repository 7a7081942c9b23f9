"""Measures what the searches found on the held-out data, and names the winner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from earlycall.experiments.replay.experiment import Progress
from earlycall.experiments.replay.methods import method_name
from earlycall.experiments.sweep.comparison import MethodComparison
from earlycall.experiments.sweep.evaluator import AnyEvaluation, Evaluator
from earlycall.experiments.sweep.search import Search, Trial
from earlycall.stopping.settings import NO_BACKBONE, Recipe


@dataclass(frozen=True)
class Standing:
    label: str
    trial: Trial
    evaluation: AnyEvaluation

    @property
    def recipe(self) -> Recipe:
        return self.evaluation.recipe


def choose_planner(
    searches: Sequence[Search], evaluator: Evaluator, note: Callable[[str], None]
) -> dict[str, Any] | None:
    """The tuned planner's settings, if they are shown to beat those that it started from."""
    for search in searches:
        if search.backbone == NO_BACKBONE and not all(trial.untuned for trial in search.trials()):
            if evaluator.confirms(tuned := search.recipe(search.best()), search.untuned):
                return tuned.plan_settings
            note("No tuned planner beat the untuned one beyond chance on the training agents, so that one is kept.")
    return None


def enter(search: Search, evaluator: Evaluator, plan_settings: dict[str, Any], progress: Progress) -> list[Standing]:
    """A backbone's untuned defaults and then, if the search had a choice, its best trial."""
    trials, alone = search.trials(), search.backbone == NO_BACKBONE
    untuned = next(trial for trial in trials if trial.untuned and trial.state == "complete")
    chosen = {search.label if alone else f"{search.label} untuned": untuned}
    if not all(trial.untuned for trial in trials):
        chosen[f"{search.label}, planner tuned" if alone else f"{search.label} tuned"] = search.best()
    entries = []
    for label, trial in chosen.items():
        progress(f"measuring {label} on the held-out data")
        recipe = search.recipe(trial) if alone else search.recipe(trial).replace(plan_settings=plan_settings)
        entries.append(Standing(label, trial, evaluator.measure(recipe)))
    return entries


def choose_winner(
    entries: Sequence[Standing],
    plan_settings: dict[str, Any],
    evaluator: Evaluator,
    max_overhead_ms: float,
    note: Callable[[str], None],
) -> Standing:
    """By out-of-fold figures. Of the held-out figures only the timing counts, which depends on no label."""

    def quick(entry: Standing) -> bool:
        return (entry.evaluation.figures.get("overhead_p50_ms") or 0) <= max_overhead_ms

    def merit(entry: Standing) -> tuple[float, float]:
        if entry.recipe.backbone != NO_BACKBONE:
            return entry.trial.merit
        # The best of several backbones is flattered by the choice, and is slower to serve.
        return evaluator.history_value(entry.recipe) + evaluator.worthwhile, 0.0

    entries = [entry for entry in entries if entry.recipe.plan_settings == plan_settings]
    best = max(entries, key=merit)
    winner = max(entries, key=lambda entry: (quick(entry), merit(entry)))
    if winner is not best:
        note(f"{best.label} did best in the search, but takes over {max_overhead_ms:g} ms a decision.")
    elif winner.recipe.backbone == NO_BACKBONE and any(entry.recipe.backbone != NO_BACKBONE for entry in entries):
        note("Reading the trajectory did not pay in the search, so the model is history alone.")
    return winner


def add_entries(comparison: MethodComparison, entries: Sequence[Standing]) -> None:
    for entry in entries:
        searched = {f"search_{key}": value for key, value in entry.trial.figures.items()}
        comparison.rows[entry.label] = entry.evaluation.figures | searched
        comparison.parameters[entry.label] = entry.trial.parameters


def add_baselines(comparison: MethodComparison, winner: AnyEvaluation) -> None:
    for key, figures in winner.baselines.items():
        comparison.rows.setdefault(method_name(key), figures)
    for key, curve in winner.baseline_curves.items():
        comparison.curves.setdefault(method_name(key), curve)
