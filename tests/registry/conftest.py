import mlflow
import pytest

from earlycall.registry import log_predictor, open_store
from tests.registry.contender import blank


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        for variable in ("MLFLOW_EXPERIMENT_ID", "MLFLOW_RUN_ID"):
            patch.delenv(variable, raising=False)
        # Whatever store or experiment an earlier test chose would win over the environment.
        patch.setattr(mlflow.tracking._tracking_service.utils, "_tracking_uri", None)
        patch.setattr(mlflow.tracking._model_registry.utils, "_registry_uri", None)
        patch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)
        yield open_store()


@pytest.fixture(scope="module")
def logged(store):
    return {seed: log_predictor(blank(seed), registered_name=None).model_uri for seed in (10, 20, 30)}


@pytest.fixture
def name(store, logged, request):
    """A registered model whose versions 1, 2 and 3 save 10%, 20% and 30%."""
    name = f"earlycall-{request.node.name}"
    store.create_registered_model(name)
    for uri in logged.values():
        store.create_model_version(name, uri)
    return name
