"""What every backbone must do. tests/serving/test_pyfunc.py serves each of them."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import optuna
import pytest
from scipy.special import expit

from earlycall.backbones import BUILT_IN, Inputs, backbone_class
from earlycall.errors import InputError, StoredFormatError
from tests.backbones.cases import cued, examples_for, inputs_for, quick_parameters

NOTHING = cued(0)
CUES = np.tile([1.0, -1.0], 10)
PROBE = inputs_for(CUES, seed=9)


@pytest.fixture(scope="module", params=BUILT_IN)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def fit(name, qwen):
    def fit(train, validation=NOTHING, seed=0):
        backbone = backbone_class(name)(quick_parameters(name, qwen), seed)
        backbone.fit(train, validation)
        return backbone

    return fit


@pytest.fixture(scope="module")
def fitted(fit):
    return fit(cued(600), cued(100, seed=1))


def cue_effect(backbone):
    """For each head, how much higher a good cue scores than a bad one."""
    scores = backbone.score(PROBE)
    return scores[CUES > 0].mean(axis=0) - scores[CUES < 0].mean(axis=0)


def test_learns_both_heads(fitted):
    success, failure = cue_effect(fitted)
    assert success > 2 and failure < -2


def test_heads_learn_their_own_targets(fit):
    train = cued(600)
    same_for_both = replace(train, targets=train.targets[:, [0, 0]])
    assert (cue_effect(fit(same_for_both)) > 2).all()


@pytest.mark.parametrize("sign", [1, -1])
def test_weights_settle_a_contradiction(fit, sign):
    rng = np.random.default_rng(0)
    cues, agrees = rng.choice([-1.0, 1.0], 600), rng.random(600) < 0.5
    weights = np.where(agrees == (sign > 0), 0.1, 0.005)
    assert sign * cue_effect(fit(examples_for(cues, (cues > 0) == agrees, weights=weights)))[0] > 2


def test_the_scale_of_the_weights_does_not_matter(fit, fitted):
    train = cued(600)
    heavier = fit(replace(train, weights=train.weights * 1024), cued(100, seed=1))
    np.testing.assert_allclose(heavier.score(PROBE), fitted.score(PROBE), atol=1e-6)


def test_learns_only_what_the_offsets_lack(fit):
    rng = np.random.default_rng(0)
    cues = rng.choice([-1.0, 1.0], 600)
    success = rng.random(600) < expit(1.5 * cues)
    assert np.abs(cue_effect(fit(examples_for(cues, success, offsets=1.5 * cues)))).max() < 1
    overstated = cue_effect(fit(examples_for(cues, success, offsets=4 * cues)))
    assert overstated[0] < -2 and overstated[1] > 2


def test_scores_are_logits_even_when_one_class_is_rare(fit):
    rng = np.random.default_rng(0)
    backbone = fit(examples_for(rng.choice([-1.0, 1.0], 600), rng.random(600) < 0.1))
    np.testing.assert_allclose(expit(backbone.score(PROBE)).mean(axis=0), [0.1, 0.9], atol=0.05)


def test_the_seed_fixes_the_result(name, fit, fitted):
    again = fit(cued(600), cued(100, seed=1))
    np.testing.assert_array_equal(again.score(PROBE), fitted.score(PROBE))
    if name != "logistic":
        assert (fit(cued(600), cued(100, seed=1), seed=1).score(PROBE) != fitted.score(PROBE)).any()


def test_a_row_scores_the_same_alone_and_in_any_thread(fitted):
    rows = [Inputs(PROBE.vectors[[row]], [text]) for row, text in enumerate(PROBE.texts)]
    with ThreadPoolExecutor(4) as threads:
        alone = np.concatenate(list(threads.map(fitted.score, rows)))
    np.testing.assert_allclose(alone, fitted.score(PROBE), rtol=0, atol=1e-12)
    assert fitted.score(NOTHING.inputs).shape == (0, 2)


def test_a_saved_backbone_scores_the_same(fitted, tmp_path):
    fitted.save(tmp_path)
    np.testing.assert_array_equal(type(fitted).load(tmp_path).score(PROBE), fitted.score(PROBE))
    assert {file.suffix for file in tmp_path.iterdir()} <= {".json", ".txt", ".npz", ".safetensors"}


@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_a_damaged_or_missing_file_is_refused_by_name(fitted, tmp_path, kept):
    fitted.save(tmp_path)
    for file in list(tmp_path.iterdir()):
        content = file.read_bytes()
        file.unlink()
        if kept is not None:
            file.write_bytes(content[: int(kept * len(content))])
        with pytest.raises(StoredFormatError, match=file.name):
            type(fitted).load(tmp_path)
        file.write_bytes(content)


def test_a_newer_format_is_refused(fitted, tmp_path):
    fitted.save(tmp_path)
    header = tmp_path / "backbone.json"
    header.write_text(json.dumps({**json.loads(header.read_text()), "format": 2}))
    with pytest.raises(StoredFormatError, match="upgrade earlycall"):
        type(fitted).load(tmp_path)


def test_a_head_may_see_one_class_only(fit):
    train = cued(200)
    backbone = fit(replace(train, targets=np.column_stack([np.zeros(200, bool), train.targets[:, 1]])))
    scores = backbone.score(PROBE)
    assert np.isfinite(scores).all() and (scores[:, 0] < -3).all()
    assert cue_effect(backbone)[1] < -1


@pytest.mark.parametrize(("rows", "validation_rows"), [(0, 0), (1, 0), (2, 1), (15, 3)])
def test_tiny_training_sets_work(fit, tmp_path, rows, validation_rows):
    cues = np.resize([1.0, -1.0], rows)
    backbone = fit(examples_for(cues, cues > 0), cued(validation_rows))
    backbone.save(tmp_path)
    assert np.isfinite(type(backbone).load(tmp_path).score(PROBE)).all()


def test_unknown_and_impossible_parameters_are_refused(name):
    with pytest.raises(InputError, match="colour"):
        backbone_class(name)({"colour": 1}, 0)
    key = "C" if name == "logistic" else "learning_rate"
    with pytest.raises(InputError, match=f"{key}: Input should be greater than 0"):
        backbone_class(name)({key: -1}, 0)


def test_suggested_parameters_are_valid_and_vary(name):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    drawn = [backbone_class(name).suggest(study.ask()) for _ in range(10)]
    assert len({backbone_class(name)(json.loads(json.dumps(parameters)), 0).settings for parameters in drawn}) == 10
