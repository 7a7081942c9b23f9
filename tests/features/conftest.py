import pytest

from earlycall.features import Corpus, FeatureLayer
from earlycall.trajectories.folder import BenchmarkFolder


@pytest.fixture(scope="session")
def prefixes(simulated):
    return [run.prefix() for run in BenchmarkFolder(simulated).runs()][::4]


@pytest.fixture(scope="session")
def references(simulated):
    return BenchmarkFolder(simulated).references()


@pytest.fixture(scope="session")
def corpus(prefixes, references):
    return Corpus.build(prefixes, references)


@pytest.fixture(scope="session")
def layer(corpus):
    return FeatureLayer.fit(corpus, range(40))
