"""What is particular to the LightGBM, logistic and MLP backbones."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from earlycall.backbones import Examples, Inputs, backbone_class
from earlycall.backbones.forest import Forest
from earlycall.errors import InputError, MissingExtraError
from tests.backbones.cases import WIDTH, cued, quick_parameters

VECTOR_BACKBONES = ["lightgbm", "logistic", "mlp"]


def fit(name, train, validation=None, directions=None, **parameters):
    backbone = backbone_class(name)(parameters, 0)
    backbone.fit(train, validation or cued(0), directions)
    return backbone


def rough(rows, seed=0):
    """Counts with many ties and zeros, and heads that do not mirror each other."""
    rng = np.random.default_rng(seed)
    vectors = np.column_stack([rng.poisson(1, (rows, 3)), rng.normal(size=(rows, 3))]).astype(np.float32)
    chances = expit(np.column_stack([np.sin(3 * vectors[:, 3]) * 2, vectors[:, 0] - vectors[:, 4] - 1]))
    return Examples(Inputs(vectors, []), rng.random((rows, 2)) < chances, rng.random(rows), np.zeros((rows, 2)))


@pytest.mark.parametrize("max_depth", [1, 6, -1])
def test_flat_trees_equal_lightgbm(max_depth):
    boosters = fit("lightgbm", rough(2000), max_depth=max_depth, min_data_in_leaf=5, num_iterations=60).boosters
    splits = boosters[0].trees_to_dataframe().threshold.dropna().to_numpy(np.float32)
    on_the_edge = np.repeat(splits[np.abs(splits) > 1e-30, None], WIDTH, axis=1)
    vectors = np.concatenate([rough(500, 1).inputs.vectors, on_the_edge, np.float32([[0] * WIDTH, [3e38] * WIDTH])])
    expected = np.column_stack([booster.predict(vectors, raw_score=True) for booster in boosters])
    np.testing.assert_array_equal(Forest(boosters).score(vectors), expected)


def test_mirrored_heads_are_fitted_once_unless_their_parameters_differ():
    once = fit("lightgbm", cued(500), num_iterations=5)
    scores = once.score(cued(50).inputs)
    assert len(once.boosters) == 1 and (scores[:, 0] == -scores[:, 1]).all()
    apart = fit("lightgbm", cued(500), min_data_in_leaf=50, num_iterations=5, failure={"num_iterations": 9})
    assert [booster.num_trees() for booster in apart.boosters] == [5, 9]


@pytest.mark.parametrize("overrides", [{"min_data_in_leaf": 10}, {"max_bin": 15}])
def test_sharing_the_bins_does_not_change_the_failure_head(overrides):
    train, validation = rough(1000), rough(300, 1)
    shared = fit("lightgbm", train, validation, num_iterations=80, failure=overrides)
    swapped = (replace(examples, targets=examples.targets[:, ::-1]) for examples in (train, validation))
    first = fit("lightgbm", *swapped, num_iterations=80, **overrides)
    np.testing.assert_array_equal(shared.score(train.inputs)[:, 1], first.score(train.inputs)[:, 0])


def test_directions_make_both_heads_monotone():
    line = np.zeros((100, WIDTH), np.float32)
    line[:, 3] = np.linspace(-3, 3, 100)

    def slopes(directions):
        backbone = fit("lightgbm", rough(2000), directions=directions, min_data_in_leaf=20, num_iterations=50)
        return np.diff(backbone.score(Inputs(line, [])), axis=0)

    assert slopes(None)[:, 0].min() < 0
    success, failure = slopes(np.array([0, 0, 0, 1, 0, 0])).T
    assert success.min() >= 0 >= failure.max() and success.max() > 0


@pytest.mark.parametrize("name", ["lightgbm", "mlp"])
def test_validation_stops_training(name):
    train, contrary = cued(600), cued(200, 1)
    contrary = replace(contrary, targets=~contrary.targets)
    spreads = [
        fit(name, train, validation, **quick_parameters(name, None)).score(train.inputs).std()
        for validation in (contrary, cued(200, 1))
    ]
    assert spreads[0] < spreads[1] / 3


def test_the_solver_for_offsets_agrees_with_scikit_learn():
    train = rough(1000)
    faint = replace(train, offsets=np.random.default_rng(0).normal(0, 1e-9, (1000, 2)))
    plain, ours = (fit("logistic", examples, C=0.01).score(train.inputs) for examples in (train, faint))
    np.testing.assert_allclose(ours, plain, atol=0.01)


@pytest.mark.parametrize("name", VECTOR_BACKBONES)
def test_long_batches_extremes_and_wrong_widths(name):
    backbone = fit(name, cued(300), **quick_parameters(name, None))
    vectors = cued(9000).inputs.vectors
    vectors[-1] = 3e38
    scores = backbone.score(Inputs(vectors, []))
    assert np.isfinite(scores).all()
    np.testing.assert_allclose(scores[-5:], backbone.score(Inputs(vectors[-5:], [])), rtol=0, atol=1e-12)
    with pytest.raises(InputError, match="fitted on 6 features"):
        backbone.score(Inputs(vectors[:, :3], []))


def test_scoring_an_mlp_imports_no_torch(tmp_path):
    fit("mlp", cued(100), epochs=1).save(tmp_path)
    script = (
        "import sys, pathlib; from earlycall.backbones import backbone_class; from tests.backbones.cases import cued;"
        "backbone_class('mlp').load(pathlib.Path(sys.argv[1])).score(cued(3).inputs); print('torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=Path(__file__).parents[2], text=True)
    assert output.strip() == "False"


@pytest.mark.parametrize(("name", "module"), [("mlp", "mlp_training"), ("judge", "judge_network")])
def test_a_missing_extra_says_how_to_get_it(monkeypatch, name, module):
    monkeypatch.setitem(sys.modules, f"earlycall.backbones.{module}", None)
    with pytest.raises(MissingExtraError, match=rf"pip install 'earlycall\[{name}\]'"):
        fit(name, cued(50))
