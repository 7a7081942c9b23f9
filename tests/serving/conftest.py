import pytest

from tests.serving.models import conversations, default_predictor


@pytest.fixture(scope="session")
def predictor(simulated):
    return default_predictor(simulated)


@pytest.fixture(scope="session")
def runs(simulated):
    return conversations(simulated)
