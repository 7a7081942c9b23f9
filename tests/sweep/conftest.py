import pytest

from tests.registry.stores import fresh_store
from tests.sweep.postgres import running_postgres
from tests.sweep.processes import Processes


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with fresh_store(tmp_path_factory.mktemp("store")) as client:
        yield client


@pytest.fixture(autouse=True)
def _each_sweep_picks_its_experiment(monkeypatch):
    # `mlflow.set_experiment` leaves this behind for the rest of the process.
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_ID")


@pytest.fixture(scope="session")
def dataset(simulated_dataset):
    return simulated_dataset


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as url:
        yield url
