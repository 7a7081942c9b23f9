"""Drops each feature family in turn, to show what it is worth."""

from pathlib import Path

from earlycall.backbones import backbone_class
from earlycall.errors import InputError
from earlycall.experiments.progress import Narrator
from earlycall.experiments.replay.evaluation import Experiment, evaluate
from earlycall.experiments.sweep import runs
from earlycall.experiments.sweep.comparison import MethodComparison, prepare_output
from earlycall.experiments.sweep.held_out import agent_names
from earlycall.experiments.tracking.evaluations import log_evaluation
from earlycall.features import FAMILIES
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.settings import Recipe
from earlycall.trajectories.folder import BenchmarkFolder

EVERYTHING = "all features"


def ablate_folder(folder: Path, experiment: Experiment, out: Path | None = None) -> MethodComparison:
    """Each variant is evaluated as `earlycall evaluate` would, on one reading of the runs."""
    recipe, narrate = experiment.recipe, Narrator()
    if backbone_class(recipe.backbone)(recipe.parameters, recipe.seed).reads_text:
        raise InputError(f"the {recipe.backbone} backbone reads text, not feature families: choose another")
    BenchmarkFolder(folder)
    prepare_output(out)
    runs.check_store()
    dataset = narrate.load(folder, text=True)
    if dataset.runs.is_empty():
        raise InputError(f"{dataset.name} has no labelled runs, so it has no features to drop")
    hold_out = agent_names(dataset, experiment.hold_out)
    experiment = experiment.model_copy(update={"hold_out": hold_out, "baselines": ()})
    settings = {
        **experiment.model_dump(exclude={"recipe", "baselines"}),
        "benchmark": dataset.name,
        "data_fingerprint": dataset.fingerprint,
    }
    title = f"{dataset.name}: {recipe.name} recipe, {recipe.backbone}, {experiment.protocol}"
    held_out = ", ".join(hold_out) or "each agent that has runs"
    held_out += ", in turn" if experiment.protocol == "new-agent" else ", on each fold of the tasks in turn"
    comparison = MethodComparison(title, held_out, recipe.accuracy, settings | runs.recipe_settings(recipe))
    with runs.parent_run(f"ablate {title}", dataset) as parent:
        for label, variant in _variants(dataset, recipe, comparison.notes).items():
            with runs.child_run(parent, label) as child:
                narrate(label)
                evaluation = evaluate(dataset, experiment.model_copy(update={"recipe": variant}), narrate)
                for run_id in (child, parent) if label == EVERYTHING else (child,):
                    log_evaluation(run_id, evaluation, settings | runs.recipe_settings(variant))
            comparison.rows[label], comparison.curves[label] = evaluation.figures, evaluation.curve
        comparison.publish(parent, out)
    return comparison


def _variants(dataset: Dataset, recipe: Recipe, notes: list[str]) -> dict[str, Recipe]:
    families = list(FAMILIES)
    if dataset.references.keys().isdisjoint(dataset.runs["task_id"]):
        families.remove("reference")
        notes.append("No run has a reference solution, so there is no reference family to drop.")
    others = {f"without {family}": [other for other in families if other != family] for family in families}
    return {label: recipe.replace(families=kept) for label, kept in {EVERYTHING: families, **others}.items()}
