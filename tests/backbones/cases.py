"""Small learning problems that every backbone can read: the same facts as a vector and as text."""

import numpy as np
from scipy.special import expit

from earlycall.backbones import Examples, Inputs

WIDTH = 6


def inputs_for(cues, seed=0):
    """A cue is +1 or -1. The other features are noise."""
    vectors = np.random.default_rng(seed).normal(size=(len(cues), WIDTH)).astype(np.float32)
    vectors[:, 0] = cues
    return Inputs(vectors, [f"the tests {'pass' if cue > 0 else 'fail'}" for cue in cues])


def examples_for(cues, success, *, failure=None, weights=None, offsets=None, seed=0):
    success = np.asarray(success, bool)
    offsets = np.zeros(len(cues)) if offsets is None else offsets
    return Examples(
        inputs_for(cues, seed),
        np.column_stack([success, ~success if failure is None else failure]),
        np.full(len(cues), 0.04) if weights is None else weights,
        np.column_stack([offsets, -offsets]),
    )


def cued(rows, seed=0):
    """Success mostly follows the cue."""
    rng = np.random.default_rng(seed)
    cues = rng.choice([-1.0, 1.0], rows)
    return examples_for(cues, rng.random(rows) < expit(2.5 * cues), seed=seed)


def tiny_qwen(folder, seed=0):
    """Writes a Qwen2 model with random weights, and a byte-level tokenizer trained on a few words."""
    import torch
    from transformers import Qwen2Config, Qwen2ForCausalLM, Qwen2Tokenizer

    words = ["the tests pass", "the tests fail", "\n\nWill the task be solved? Answer:"]
    tokenizer = Qwen2Tokenizer().train_new_from_iterator(words * 5, vocab_size=320, show_progress=False)
    tokenizer.save_pretrained(folder)
    config = Qwen2Config(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=256,
        initializer_range=0.1,
    )
    torch.manual_seed(seed)
    Qwen2ForCausalLM(config).save_pretrained(folder)
    return folder


def quick_parameters(name, qwen):
    return {
        "lightgbm": {"min_data_in_leaf": 20, "learning_rate": 0.2, "num_iterations": 40, "max_depth": 2},
        "logistic": {},
        "mlp": {"batch_size": 64, "learning_rate": 0.01, "epochs": 10, "hidden_units": 8},
        "judge": {
            "model": str(qwen),
            "precision": "float32",
            "max_tokens": 48,
            "max_prefixes": 240,
            "head_learning_rate": 0.01,
            "lora_rank": 2,
        },
    }[name]
