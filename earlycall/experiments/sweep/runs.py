"""The tree of MLflow runs. Trials are copied into it from their study, which is the record that counts."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any
from urllib.parse import quote

import mlflow
from mlflow.entities import RunTag
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NOTE

from earlycall.errors import InputError
from earlycall.experiments.sweep.search import Search, Trial
from earlycall.experiments.tracking.evaluations import log_figures, log_settings, tracked_run
from earlycall.registry import Verdict
from earlycall.registry.store import is_absent, open_store, store_errors
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.settings import Recipe

_BACKBONE_RUN = "mlflow_run"
_STATUS = {"complete": "FINISHED", "pruned": "KILLED", "lost": "FAILED"}


def check_store() -> None:
    """Fail before the work, not after it, if the results could not be logged."""
    client = open_store()
    if run_id := os.environ.get("MLFLOW_RUN_ID"):
        with store_errors("find the run that `mlflow run` made (a SQLite MLFLOW_TRACKING_URI needs an absolute path)"):
            client.get_run(run_id)


@contextmanager
def parent_run(name: str, dataset: Dataset) -> Iterator[str]:
    with store_errors("log to MLflow"), tracked_run(name, dataset) as run_id:
        mlflow.set_tag("measured_on", "held-out")
        yield run_id


@contextmanager
def child_run(parent: str, name: str) -> Iterator[str]:
    run_id, status = _create_child(parent, name, {"measured_on": "held-out"}), "FAILED"
    try:
        yield run_id
        status = "FINISHED"
    finally:
        _end(run_id, status)


def link_version(run_ids: Iterable[str], verdict: Verdict) -> str:
    """Tag these runs with the version that was registered. Returns a link to its page, as Markdown."""
    client = mlflow.MlflowClient()
    tags = {"registered_model": verdict.name, "model_version": verdict.version, "promoted": verdict.promoted}
    for run_id in run_ids:
        client.log_batch(run_id, tags=[RunTag(key, str(value)) for key, value in tags.items()])
    status = "promoted" if verdict.promoted else verdict.finding
    return (
        f"[Version {verdict.version}](#/models/{quote(verdict.name, safe='')}/versions/{verdict.version}): {status}. "
    )


def mark_winner(run_id: str, link: str) -> None:
    client = mlflow.MlflowClient()
    client.set_tag(run_id, "is_winner", "True")
    client.set_tag(run_id, MLFLOW_RUN_NOTE, f"{link}This is the sweep's winner.")


def recipe_settings(recipe: Recipe) -> dict[str, Any]:
    return {**recipe.model_dump(exclude={"name"}), "recipe": recipe.name}


def log_search_figures(run_id: str, trial: Trial) -> None:
    log_figures(run_id, trial.figures, "search/")


def log_gate_figures(run_id: str, verdict: Verdict) -> None:
    if verdict.figures:
        figures = verdict.figures.model_dump() | {"accuracy": getattr(verdict.figures, "accuracy", None)}
        log_figures(run_id, {key: value for key, value in figures.items() if isinstance(value, int | float)}, "gate/")


def gather_trials(search: Search, run_id: str) -> None:
    """From now on, every worker logs this study's trials under `run_id`."""
    search.study.set_user_attr(_BACKBONE_RUN, run_id)


def log_trial(search: Search, trial: Trial) -> None:
    """Under whichever run gathers the study now. With none yet, the sweep that comes will copy the trial."""
    if parent := search.study.user_attrs.get(_BACKBONE_RUN):
        try:
            _log_trial(parent, search, trial)
        except MlflowException as error:
            if not is_absent(error):
                raise
            raise InputError(
                "the sweep's run is not in this MLflow store: give every worker the sweep's MLFLOW_TRACKING_URI"
            ) from error


def log_missing_trials(search: Search, run_id: str) -> None:
    """Copy in the trials of an earlier, killed sweep, and those whose worker died before it could log them."""
    client = mlflow.MlflowClient()
    children = mlflow.search_runs(
        [client.get_run(run_id).info.experiment_id],
        f"tags.`{MLFLOW_PARENT_RUN_ID}` = '{run_id}'",
        output_format="list",
    )
    logged = set()
    for child in children:
        if child.info.status == "RUNNING":
            client.delete_run(child.info.run_id)
        else:
            logged.add(child.data.tags.get("trial"))
    for trial in search.trials():
        if str(trial.number) not in logged:
            _log_trial(run_id, search, trial)


def _log_trial(parent: str, search: Search, trial: Trial) -> None:
    remark = f" ({trial.state})" if trial.state != "complete" else " (untuned)" if trial.untuned else ""
    tags = {"measured_on": "out-of-fold", "trial": str(trial.number), "trial_state": trial.state}
    run_id = _create_child(parent, f"{search.label} trial {trial.number}{remark}", tags, trial.began)
    log_settings(run_id, recipe_settings(search.recipe(trial)))
    log_figures(run_id, trial.figures)
    log_search_figures(run_id, trial)
    _end(run_id, _STATUS[trial.state], trial.ended or trial.began)


def _create_child(parent: str, name: str, tags: Mapping[str, str], began: float | None = None) -> str:
    client = mlflow.MlflowClient()
    above = client.get_run(parent)
    inherited = {key: value for key, value in above.data.tags.items() if key in ("benchmark", "data_fingerprint")}
    tags = {**inherited, **tags, MLFLOW_PARENT_RUN_ID: parent}
    return client.create_run(above.info.experiment_id, _milliseconds(began), tags, name).info.run_id


def _end(run_id: str, status: str, ended: float | None = None) -> None:
    # With a server, MLflow would print two links for every run.
    with redirect_stdout(io.StringIO()):
        mlflow.MlflowClient().set_terminated(run_id, status, _milliseconds(ended))


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(1000 * seconds)
