"""An evaluation from end to end: read a folder, evaluate, write the files and log the run."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from earlycall.backbones import backbone_class
from earlycall.errors import InputError
from earlycall.experiments.progress import Narrator
from earlycall.experiments.replay.evaluation import Evaluation, Experiment, evaluate
from earlycall.experiments.tracking.files import write_evaluation
from earlycall.stopping.settings import NO_BACKBONE


def parse_parameters(pairs: Iterable[str]) -> dict[str, Any]:
    parameters = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"write the parameter {pair!r} as NAME=VALUE")
        try:
            parameters[name.strip()] = yaml.safe_load(value)
        except yaml.YAMLError as error:
            raise InputError(f"the value of the parameter {name!r} cannot be read: {value!r}") from error
    return parameters


def evaluate_folder(folder: Path, experiment: Experiment, out: Path, *, track: bool = True) -> Evaluation:
    recipe = experiment.recipe
    # A wrong name, parameter or output path should fail now, not after minutes of work.
    if recipe.backbone != NO_BACKBONE:
        backbone_class(recipe.backbone)(recipe.parameters, recipe.seed)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from error
    narrate = Narrator()
    dataset = narrate.load(folder, text=experiment.needs_text)
    evaluation = evaluate(dataset, experiment, narrate)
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

        with tracked_run(f"evaluate {recipe.name} {recipe.backbone} {experiment.protocol}", dataset) as run_id:
            log_evaluation(run_id, evaluation, settings, out)
    return evaluation
