import mlflow
import pytest

from earlycall.registry import open_store
from earlycall.stopping.dataset import Dataset
from tests.sweep.postgres import running_postgres
from tests.sweep.processes import Processes


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        for variable in ("MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID", "EARLYCALL_STORAGE"):
            patch.delenv(variable, raising=False)
        # Whatever store or experiment an earlier test chose would win over the environment.
        patch.setattr(mlflow.tracking._tracking_service.utils, "_tracking_uri", None)
        patch.setattr(mlflow.tracking._model_registry.utils, "_registry_uri", None)
        patch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
        yield open_store()


@pytest.fixture(autouse=True)
def _each_sweep_picks_its_experiment(monkeypatch):
    # `mlflow.set_experiment` leaves this behind for the rest of the process.
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID")


@pytest.fixture(scope="session")
def dataset(simulated):
    return Dataset.load(simulated, text=False)


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as url:
        yield url
