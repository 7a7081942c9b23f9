"""Opens the MLflow store that MLFLOW_TRACKING_URI or `mlflow.set_tracking_uri` names."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from sqlalchemy import make_url

from earlycall.errors import InputError


def open_store(*, create: bool = True) -> MlflowClient:
    """Call this before any other use of MLflow: processes that create one SQLite store together corrupt it."""
    uri = mlflow.get_registry_uri()
    file = _sqlite_file(uri)
    if file and not create and not file.exists():
        raise InputError(f"there is no MLflow store at {file}: go to its folder, or set MLFLOW_TRACKING_URI")
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{file}.lock") if file else nullcontext(), store_errors("open the MLflow store"):
        client = MlflowClient()
        client.search_registered_models(max_results=1)
    return client


@contextmanager
def store_errors(action: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        raise InputError(f"cannot {action}: {error.message}") from error


def fetch(uri: str, folder: str) -> Path:
    """Download the model at an MLflow URI into the folder."""
    if uri.startswith(("models:", "runs:")):
        open_store(create=False)
    with store_errors(f"fetch {uri}"):
        try:
            return Path(mlflow.artifacts.download_artifacts(uri, dst_path=folder))
        except OSError as error:
            raise InputError(f"cannot fetch {uri}: {error}") from error


def is_absent(error: MlflowException) -> bool:
    return error.error_code == "RESOURCE_DOES_NOT_EXIST"


def _sqlite_file(uri: str) -> Path | None:
    database = make_url(uri).database if uri.startswith("sqlite") else None
    return Path(database).absolute() if database and database != ":memory:" else None
