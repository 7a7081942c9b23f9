import json

import numpy as np
import pytest
from safetensors.numpy import load_file

from earlycall.backbones import Inputs
from earlycall.backbones.judge import JudgeBackbone, JudgeSettings
from earlycall.backbones.judge_input import share_out
from earlycall.backbones.judge_network import JudgeNetwork
from earlycall.backbones.judge_training import weighted_sample
from earlycall.errors import InputError, StoredFormatError
from earlycall.features import view
from tests.backbones.cases import cued, quick_parameters, tiny_qwen


def fit(qwen, rows=32, **parameters):
    judge = JudgeBackbone({**quick_parameters("judge", qwen), **parameters}, 0)
    judge.fit(cued(rows), cued(8, 1))
    return judge


@pytest.fixture(scope="module")
def network(qwen):
    return JudgeNetwork(JudgeSettings(model=str(qwen), max_tokens=64), 0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_projection_is_tuned_and_only_the_adapter_and_head_are_stored(qwen, tmp_path, precision):
    judge = fit(qwen, precision=precision, epochs=2)
    judge.save(tmp_path)
    weights = load_file(tmp_path / "adapter.safetensors")
    assert {name for name in weights if "lora_" not in name} == {"head.weight", "head.bias", "centre", "spread"}
    # A LoRA B matrix starts at zero.
    tuned = {name.split(".")[-4] for name, tensor in weights.items() if "lora_B" in name and tensor.any()}
    assert tuned == {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}
    np.testing.assert_array_equal(JudgeBackbone.load(tmp_path).score(cued(4).inputs), judge.score(cued(4).inputs))


@pytest.mark.parametrize("middle", [200, 2_000_000])
def test_a_long_text_keeps_its_start_and_end(network, middle):
    tokens = network.encode("BEGIN " + "x" * middle + " FINISH")
    text = network.tokenizer.decode(tokens)
    assert len(tokens) == 64
    assert text.startswith("BEGIN x") and "[...]" in text and "x FINISH\n\nWill" in text


def long_view():
    head = f"Task:\nTASK {'t' * 690}\n\nReference solution:\nGOLD {'g' * 540}"
    last = f"Thought: {'h' * 240}\nAction: EDIT {'a' * 590}\nFeedback: {'f' * 490} PASSED"
    return view.render(head, 12, ["e" * 100] * 8 + ["LATEST"], last)


def test_every_part_of_a_long_view_is_read(qwen):
    def read(cut):
        network = JudgeNetwork(JudgeSettings(model=str(qwen), max_tokens=256, cut=cut), 0)
        tokens = network.encode(long_view())
        assert len(tokens) == 256
        text = network.tokenizer.decode(tokens)
        return {word for word in ("TASK", "GOLD", "LATEST", "EDIT", "PASSED") if word in text}

    assert read("parts") == {"TASK", "GOLD", "LATEST", "EDIT", "PASSED"}
    assert read("ends") == {"TASK", "PASSED"}


def test_a_short_part_leaves_its_share_to_the_others():
    assert share_out(90, {"task": 500, "reference": 500}) == {"task": 40, "reference": 50}
    assert share_out(90, {"task": 10, "reference": 500}) == {"task": 10, "reference": 80}


def test_a_views_parts_join_to_give_it_again():
    for text in (long_view(), view.render("Task:\nquotes\n\nStep 3:\nThought: x", 0, [], "")):
        assert "".join(view.view_parts(text).values()) == text


def test_a_judge_stored_without_a_cut_reads_as_it_was_tuned(qwen, tmp_path):
    judge = fit(qwen, rows=8, cut="ends")
    judge.save(tmp_path)
    header = json.loads((tmp_path / "backbone.json").read_text())
    del header["parameters"]["cut"]
    (tmp_path / "backbone.json").write_text(json.dumps(header))
    inputs = Inputs(np.zeros((1, 0)), [long_view()])
    np.testing.assert_array_equal(JudgeBackbone.load(tmp_path).score(inputs), judge.score(inputs))


def test_a_runs_text_stays_text(network):
    assert network.tokenizer.eos_token_id not in network.encode(f"a {network.tokenizer.eos_token} b")
    assert np.isfinite([network.score(""), network.score("half \ud83d an emoji")]).all()


def test_the_budget_never_passes_the_models_context(qwen):
    assert len(JudgeNetwork(JudgeSettings(model=str(qwen), max_tokens=9999), 0).encode("x" * 999)) == 256
    with pytest.raises(InputError, match="max_tokens must be at least"):
        fit(qwen, max_tokens=4)


def test_only_the_sampled_prefixes_are_rendered(qwen):
    train, read = cued(5000), set()

    class Texts:
        def __getitem__(self, row):
            read.add(row)
            return train.inputs.texts[row]

    lazy = type(train)(Inputs(train.inputs.vectors, Texts()), train.targets, train.weights, train.offsets)
    JudgeBackbone({**quick_parameters("judge", qwen), "max_prefixes": 20}, 0).fit(lazy, cued(0))
    assert len(read) == 20


def test_the_sample_follows_the_weights():
    weights = np.concatenate([np.full(10, 0.1), np.zeros(50), np.full(1000, 0.001)])
    sample = weighted_sample(weights, 100, np.random.default_rng(0))
    short_run = sum(text.weight for text in sample if text.row < 10)
    assert short_run / len(sample) == pytest.approx(0.5)
    assert all(weights[text.row] for text in sample)


def test_missing_weights_say_what_to_do(tmp_path):
    for folder in (tmp_path, tmp_path / "absent"):
        with pytest.raises(InputError, match="another hub name or to a local folder"):
            fit(folder)


def test_a_changed_base_model_is_refused(tmp_path):
    base = tiny_qwen(tmp_path / "base")
    fit(base, rows=4).save(tmp_path)
    tiny_qwen(base, seed=1)
    with pytest.raises(StoredFormatError, match="no longer has the weights"):
        JudgeBackbone.load(tmp_path)
