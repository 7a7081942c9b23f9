"""Measures what the searches found, and the baselines, on the held-out data; and names the winner."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from earlycall.errors import InputError
from earlycall.experiments.replay import baselines
from earlycall.experiments.replay.evaluation import Evaluation, Progress
from earlycall.experiments.sweep.comparison import MethodComparison
from earlycall.experiments.sweep.evaluator import SplitEvaluator
from earlycall.experiments.sweep.search import Search, Trial
from earlycall.stopping.settings import NO_BACKBONE, Recipe

_BASELINE_LABELS = {"history": "history alone", "paper": "paper recipe at 0.95"}


@dataclass(frozen=True)
class Standing:
    label: str
    trial: Trial
    evaluation: Evaluation


def enter(search: Search, evaluator: SplitEvaluator, progress: Progress) -> list[Standing]:
    """A backbone's untuned defaults and then, if the search had a choice, its best trial."""
    trials = search.trials()
    complete = [trial for trial in trials if trial.state == "complete"]
    name = _BASELINE_LABELS["history"] if search.backbone == NO_BACKBONE else search.backbone
    chosen = {name if search.backbone == NO_BACKBONE else f"{name} untuned": next(t for t in complete if t.untuned)}
    if not all(trial.untuned for trial in trials):
        chosen[f"{name} tuned"] = max(complete, key=lambda trial: trial.merit)
    entries = []
    for label, trial in chosen.items():
        progress(f"measuring {label} on the held-out data")
        entries.append(Standing(label, trial, evaluator.measure(search.recipe(trial))))
    return entries


def choose_winner(entries: Sequence[Standing], max_overhead_ms: float, note: Callable[[str], None]) -> Standing:
    """By out-of-fold figures. Of the held-out figures only the timing counts, which depends on no label."""

    def quick(entry: Standing) -> bool:
        return (entry.evaluation.figures["overhead_p50_ms"] or 0) <= max_overhead_ms

    best = max(entries, key=lambda entry: entry.trial.merit)
    winner = max(entries, key=lambda entry: (quick(entry), entry.trial.merit))
    if winner is not best:
        note(f"{best.label} did best in the search, but takes over {max_overhead_ms:g} ms a decision.")
    return winner


def add_entries(comparison: MethodComparison, entries: Sequence[Standing]) -> None:
    for entry in entries:
        searched = {f"search_{key}": value for key, value in entry.trial.figures.items()}
        comparison.rows[entry.label] = entry.evaluation.figures | searched
        comparison.parameters[entry.label] = entry.trial.parameters


def add_baselines(
    comparison: MethodComparison, winner: Evaluation, evaluator: SplitEvaluator, progress: Progress
) -> None:
    """To the comparison, and to the winner's evaluation, under the names that `earlycall evaluate` gives them."""
    recipe, parts = winner.recipe, [evaluator.split]
    for name, other in _baseline_recipes(recipe).items():
        progress(f"measuring the {name} baseline")
        try:
            evaluation = evaluator.measure(other)
        except InputError as error:
            comparison.notes.append(f"No {name} baseline: {error}.")
            continue
        winner.baselines[name], winner.baseline_curves[name] = evaluation.figures, evaluation.curve
        comparison.curves[_BASELINE_LABELS[name]] = evaluation.curve
    winner.baselines["step-cap"] = baselines.step_cap(parts)
    winner.baselines["repeated-action"] = baselines.repeated_action(parts)
    winner.baselines["random-subset"] = baselines.random_subset(winner.decisions, recipe.seed)
    for name, figures in winner.baselines.items():
        comparison.rows.setdefault(_BASELINE_LABELS.get(name, name.replace("-", " ")), figures)


def _baseline_recipes(recipe: Recipe) -> dict[str, Recipe]:
    same_limits = recipe.replace(backbone="lightgbm", parameters={}, use_history=True)
    return {
        "history": same_limits.replace(name="default", backbone=NO_BACKBONE),
        "paper": same_limits.replace(name="paper", families=None, threshold=0.95),
    }
