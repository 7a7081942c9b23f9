"""Logs to MLflow. Every kind of run uses the same metric names, so any two can be compared in the UI."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow

from earlycall.experiments.budget.evaluation import BudgetEvaluation
from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.tracking.files import file_names, write_evaluation
from earlycall.registry.store import mark_as_training
from earlycall.stopping.dataset import Dataset

_OF_A_BASELINE = ("accuracy", "steps_saved", "distortion", "error", "held")
_OF_THE_COST_CURVE = ("error", "half_width", "held", "random_error")
"""Logged with the share of the cost, in percent, as their step."""


@contextmanager
def tracked_run(name: str, dataset: Dataset) -> Iterator[str]:
    """Join the run that `mlflow run` made, or start one in the benchmark's experiment. Yields its id."""
    chosen = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")
    if not any(variable in os.environ for variable in chosen):
        mlflow.set_experiment(f"earlycall-{dataset.name}")
    with mlflow.start_run() as run:
        mark_as_training(run.info.experiment_id)
        mlflow.set_tags({"mlflow.runName": name, "benchmark": dataset.name, "data_fingerprint": dataset.fingerprint})
        yield run.info.run_id


def log_settings(run_id: str, settings: Mapping[str, Any]) -> None:
    client = mlflow.MlflowClient()
    # `mlflow run` has logged its own spelling of some of these, and MLflow refuses a second value.
    logged = client.get_run(run_id).data.params
    params = [mlflow.entities.Param(key, str(value)) for key, value in _flat(settings).items() if key not in logged]
    client.log_batch(run_id, params=params)


def log_figures(run_id: str, figures: Metrics, prefix: str = "", step: int | None = None) -> None:
    known = {prefix + key: value for key, value in figures.items() if value is not None}
    mlflow.log_metrics(known, step, run_id=run_id)


def log_evaluation(
    run_id: str, evaluation: Evaluation | BudgetEvaluation, settings: dict[str, Any], out: Path | None = None
) -> None:
    """Settings, figures, baselines, and as artifacts the files in `out`, which are written here if not given."""
    log_settings(run_id, settings)
    log_figures(run_id, {**evaluation.figures, **evaluation.targets})
    for name, figures in evaluation.baselines.items():
        log_figures(run_id, {key: figures.get(key) for key in _OF_A_BASELINE}, f"baseline/{name}/")
    if isinstance(evaluation, BudgetEvaluation):
        for row in evaluation.curve:
            points = {f"cost_curve/{key}": row[key] for key in _OF_THE_COST_CURVE}
            log_figures(run_id, points, step=round(100 * (row["share"] or 0)))
    with tempfile.TemporaryDirectory() as scratch:
        if out is None:
            out = Path(scratch)
            write_evaluation(evaluation, settings, out)
        for name in file_names(evaluation):
            mlflow.MlflowClient().log_artifact(run_id, str(out / name))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
