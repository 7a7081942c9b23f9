"""Measures the judge on real runs, beside LightGBM on the same few prefixes.

    python benchmarks/judge.py ../shared/data/swe-bench-verified --model HuggingFaceTB/SmolLM2-135M-Instruct

Each run gives one prefix, from its second half. The test prefixes are of tasks that neither model learned from.
"""

import json
from pathlib import Path

import numpy as np
import typer
from sklearn.metrics import roc_auc_score

from earlycall.backbones import Examples, backbone_class
from earlycall.backbones.judge_network import JudgeNetwork
from earlycall.backbones.judge_settings import JudgeSettings
from earlycall.features import FeatureLayer
from earlycall.features.view import view_parts
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.folds import deal
from earlycall.stopping.prefixes import PrefixTable

SMALL_TREES = {"num_leaves": 4, "min_data_in_leaf": 20, "num_iterations": 100, "early_stopping_round": 0}


def main(bench: Path, model: str = JudgeSettings().model, train: int = 320, test: int = 240, seed: int = 0) -> None:
    dataset, rng = Dataset.load(bench, text=False), np.random.default_rng(seed)
    layer = FeatureLayer.fit(dataset.corpus, dataset.runs["row"].to_list(), ("behaviour", "reference"), seed)
    held = deal(dataset.runs["task_id"], 2, seed)[0]

    def sample(part: Dataset, count: int) -> tuple[Examples, np.ndarray]:
        runs = part.runs.filter(part.runs["steps"] > 1).sample(count, seed=seed)
        steps = [rng.integers(length // 2, length, 1) for length in runs["steps"]]
        table = PrefixTable.build(layer, dataset.corpus, runs["row"].to_numpy(), steps)
        inputs, resolved = table.inputs(np.arange(count), np.arange(len(layer.families))), runs["resolved"].to_numpy()
        examples = Examples(inputs, np.column_stack([resolved, ~resolved]), np.ones(count), np.zeros((count, 2)))
        return examples, runs["task_id"].to_numpy()

    training, _ = sample(dataset.without_tasks(held), train)
    testing, tasks = sample(dataset.only_tasks(held), test)
    texts = [testing.inputs.texts[row] for row in range(test)]
    figures: dict[str, object] = {
        f"reference_read_{cut}": reference_read(model, cut, texts) for cut in ("ends", "parts")
    }
    print(json.dumps(figures), flush=True)
    for name, parameters in (("lightgbm", SMALL_TREES), ("judge", {"model": model})):
        backbone = backbone_class(name)(parameters, seed)
        backbone.fit(training, training)
        figures[f"auc_{name}"] = auc(testing.targets[:, 0], backbone.score(testing.inputs) @ (1, -1), tasks, rng)
        print(json.dumps(figures), flush=True)


def reference_read(model: str, cut: str, texts: list[str]) -> float:
    """The share of prefixes of which the judge reads the reference solution's first 200 characters."""
    network = JudgeNetwork(JudgeSettings.parse({"model": model, "max_tokens": 512, "cut": cut}), 0)
    references = [(view_parts(text).get("reference"), text) for text in texts]
    read = [part[:200] in network.tokenizer.decode(network.encode(text)) for part, text in references if part]
    return float(np.mean(read))


def auc(resolved: np.ndarray, scores: np.ndarray, tasks: np.ndarray, rng: np.random.Generator) -> list[float]:
    """With a 95% bootstrap interval over tasks."""
    task = np.unique(tasks, return_inverse=True)[1]
    draws = [roc_auc_score(resolved, scores, sample_weight=rng.exponential(size=len(task))[task]) for _ in range(500)]
    return [round(float(value), 3) for value in (roc_auc_score(resolved, scores), *np.quantile(draws, (0.025, 0.975)))]


if __name__ == "__main__":
    typer.run(main)
