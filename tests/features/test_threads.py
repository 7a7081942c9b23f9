import numpy as np

from earlycall.features import Corpus
from earlycall.features import layer as layer_module
from earlycall.trajectories.types import Prefix
from tests.features.steps import shell


def test_threads_give_the_same_matrix(layer, monkeypatch):
    runs = [Prefix("t", "Fix it.", tuple(shell("pytest", f"{n} failed") for n in range(size))) for size in range(9)]
    corpus = Corpus.build(runs, {}, workers=1)
    alone = layer.matrix(corpus, range(9))
    monkeypatch.setattr(layer_module, "ROWS_FOR_THREADS", 1)
    monkeypatch.setattr(layer_module.joblib, "cpu_count", lambda: 3)
    assert alone[:, -64:].any()
    np.testing.assert_array_equal(layer.matrix(corpus, range(9)), alone)
