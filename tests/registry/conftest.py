import pytest

from earlycall.registry import log_predictor
from tests.registry.contender import blank
from tests.registry.stores import fresh_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with fresh_store(tmp_path_factory.mktemp("store")) as client:
        yield client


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
