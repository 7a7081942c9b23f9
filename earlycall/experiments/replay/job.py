"""An evaluation from end to end: read a folder, evaluate, write the files and log the run."""

from pathlib import Path

from earlycall.backbones import backbone_class
from earlycall.errors import InputError
from earlycall.experiments.budget.evaluation import BudgetEvaluation, evaluate_budget
from earlycall.experiments.progress import Narrator
from earlycall.experiments.replay.evaluation import Evaluation, evaluate
from earlycall.experiments.replay.experiment import Experiment
from earlycall.experiments.tracking.files import write_evaluation
from earlycall.stopping.settings import NO_BACKBONE, Recipe


def fail_early(recipe: Recipe, out: Path) -> None:
    """A wrong name, parameter or output path should fail now, not after minutes of work."""
    if recipe.backbone != NO_BACKBONE:
        backbone_class(recipe.backbone)(recipe.parameters, recipe.seed)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error


def evaluate_folder(
    folder: Path, experiment: Experiment, out: Path, *, track: bool = True
) -> Evaluation | BudgetEvaluation:
    recipe = experiment.recipe
    fail_early(recipe, out)
    narrate = Narrator()
    dataset = narrate.load(folder, text=experiment.needs_text)
    evaluation = (evaluate_budget if recipe.has_budget else evaluate)(dataset, experiment, narrate)
    settings = {
        **recipe.model_dump(exclude={"name"}),
        **experiment.model_dump(exclude={"recipe"}),
        "recipe": recipe.name,
        "benchmark": dataset.name,
        "data_fingerprint": dataset.fingerprint,
    }
    write_evaluation(evaluation, settings, out)
    narrate(f"wrote {out}")
    if track:
        from earlycall.experiments.tracking.evaluations import log_evaluation, tracked_run

        limits = [f"{name}={value:g}" for name, value in recipe.limits.items()] or [recipe.name]
        words = ["evaluate", *limits, recipe.backbone, experiment.protocol, experiment.drift]
        with tracked_run(" ".join(filter(None, words)), dataset) as run_id:
            log_evaluation(run_id, evaluation, settings, out)
    return evaluation
