"""Logs to MLflow. Every kind of run uses the same metric names, so any two can be compared in the UI."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mlflow

from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.tracking.files import write_evaluation
from earlycall.stopping.dataset import Dataset


@contextmanager
def tracked_run(name: str, dataset: Dataset) -> Iterator[str]:
    """Join the run that `mlflow run` made, or start one in the benchmark's experiment. Yields its id."""
    chosen = ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")
    if not any(variable in os.environ for variable in chosen):
        mlflow.set_experiment(f"earlycall-{dataset.name}")
    with mlflow.start_run() as run:
        mlflow.set_tags({"mlflow.runName": name, "benchmark": dataset.name, "data_fingerprint": dataset.fingerprint})
        yield run.info.run_id


def log_settings(run_id: str, settings: Mapping[str, Any]) -> None:
    client = mlflow.MlflowClient()
    # `mlflow run` has logged its own spelling of some of these, and MLflow refuses a second value.
    logged = client.get_run(run_id).data.params
    params = [mlflow.entities.Param(key, str(value)) for key, value in _flat(settings).items() if key not in logged]
    client.log_batch(run_id, params=params)


def log_figures(run_id: str, figures: Metrics, prefix: str = "") -> None:
    mlflow.log_metrics({prefix + key: value for key, value in figures.items() if value is not None}, run_id=run_id)


def log_evaluation(run_id: str, evaluation: Evaluation, settings: dict[str, Any], out: Path | None = None) -> None:
    """Settings, figures, baselines, and as artifacts the files in `out`, which are written here if not given."""
    log_settings(run_id, settings)
    log_figures(run_id, {**evaluation.figures, "target_accuracy": evaluation.recipe.accuracy})
    for name, figures in evaluation.baselines.items():
        headline = {key: figures.get(key) for key in ("accuracy", "steps_saved", "distortion")}
        log_figures(run_id, headline, f"baseline/{name}/")
    with tempfile.TemporaryDirectory() as scratch:
        if out is None:
            out = Path(scratch)
            write_evaluation(evaluation, settings, out)
        for name in ("metrics.json", "decisions.csv", "estimates.csv", "savings.png", "calibration.png", "rates.png"):
            mlflow.MlflowClient().log_artifact(run_id, str(out / name))


def _flat(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
