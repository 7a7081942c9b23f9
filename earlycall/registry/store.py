"""Opens the MLflow store that MLFLOW_TRACKING_URI or `mlflow.set_tracking_uri` names."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from sqlalchemy import make_url

from earlycall.errors import InputError

PREDICTOR_PATH = "artifacts/predictor"
"""Within an MLflow model."""
_EXPERIMENT_KIND = "mlflow.experimentKind"


def open_store(*, create: bool = True) -> MlflowClient:
    """Call this before any other use of MLflow: processes that create one SQLite store together corrupt it."""
    uri = mlflow.get_registry_uri()
    file = _sqlite_file(uri)
    if file and not create and not file.exists():
        raise InputError(f"there is no MLflow store at {file}: go to its folder, or set MLFLOW_TRACKING_URI")
    hide_download_bars()
    if file and create:
        require_writable(file, "the MLflow store", "MLFLOW_TRACKING_URI")
    # A store that can only be read still serves its models, and nobody can be creating it.
    lock = FileLock(f"{file}.lock") if file and os.access(file.parent, os.W_OK) else nullcontext()
    with lock, store_errors("open the MLflow store"):
        client = MlflowClient()
        client.search_registered_models(max_results=1)
    return client


def require_writable(file: Path, what: str, variable: str) -> None:
    """SQLite needs the folder as well as the file, and MLflow tries for minutes before it gives up on either."""
    remedy = f"Run the command in another folder, or set {variable}"
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
    except OSError as error:
        raise InputError(f"cannot write {what} in {file.parent}: {error.strerror}. {remedy}") from error
    if file.exists() and not os.access(file, os.W_OK):
        raise InputError(f"cannot write {what}: {file} is read-only. {remedy}")


def mark_as_training(experiment_id: str) -> None:
    """Say that the experiment holds runs, and not traces. A kind that someone chose stays."""
    client = MlflowClient()
    kind = client.get_experiment(experiment_id).tags.get(_EXPERIMENT_KIND, "")
    if not kind or "inferred" in kind:
        client.set_experiment_tag(experiment_id, _EXPERIMENT_KIND, "custom_model_development")


def hide_download_bars() -> None:
    """MLflow draws one for each copy of a model, which floods a log file."""
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")


@contextmanager
def store_errors(action: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise InputError(f"cannot {action}: {error.message.splitlines()[0] if error.message else error}") from error


def fetch(uri: str, folder: str) -> Path:
    """Download the model at an MLflow URI into the folder. From a registry, only its predictor, and not its code."""
    hide_download_bars()
    if uri.startswith(("models:", "runs:")):
        open_store(create=False)
    with store_errors(f"fetch {uri}"):
        try:
            if uri.startswith("models:"):
                return Path(get_artifact_repository(uri).download_artifacts(PREDICTOR_PATH, folder))
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
        except OSError as error:
            raise InputError(f"cannot fetch {uri}: {error}") from error


def is_absent(error: MlflowException) -> bool:
    return error.error_code == "RESOURCE_DOES_NOT_EXIST"


def _sqlite_file(uri: str) -> Path | None:
    database = make_url(uri).database if uri.startswith("sqlite") else None
    return Path(database).absolute() if database and database != ":memory:" else None
