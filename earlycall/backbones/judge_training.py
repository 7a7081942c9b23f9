"""Fine-tunes the judge on a weighted sample of prefixes."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import get_linear_schedule_with_warmup

from earlycall.backbones.judge_network import JudgeNetwork
from earlycall.backbones.judge_settings import JudgeSettings
from earlycall.backbones.protocol import Examples

CENTRING_PREFIXES = 32
WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class WeightedText:
    row: int
    weight: float


def weighted_sample(weights: np.ndarray, size: int, rng: np.random.Generator) -> list[WeightedText]:
    """At most `size` rows, with weights of mean 1, whose loss estimates the weighted loss of all rows without bias."""
    rows = np.flatnonzero(weights)
    kept: np.ndarray = weights[rows].astype(np.float64)
    if len(rows) > size:
        # One draw from each equal slice of the total weight spreads the sample over the runs.
        points = (np.arange(size) + rng.random(size)) / size * kept.sum()
        drawn, kept = np.unique(np.searchsorted(kept.cumsum()[:-1], points), return_counts=True)
        rows = rows[drawn]
    mean = kept.sum() / max(len(rows), 1)
    return [WeightedText(int(row), float(weight / mean)) for row, weight in zip(rows, kept, strict=True)]


def fine_tune(
    network: JudgeNetwork,
    train: Examples,
    validation: Examples,
    intercepts: np.ndarray,
    settings: JudgeSettings,
    seed: int,
) -> None:
    """Leaves the network as it was after the epoch with the lowest validation loss."""
    rng = np.random.default_rng(seed)
    sample = weighted_sample(train.weights, settings.max_prefixes, rng)
    # After a single epoch there is nothing to choose between.
    checks = (
        weighted_sample(validation.weights, math.ceil(settings.max_prefixes / 5), rng) if settings.epochs > 1 else []
    )
    if not sample:
        return
    _centre(network, [train.inputs.texts[sample[i].row] for i in rng.permutation(len(sample))[:CENTRING_PREFIXES]])

    def loss(examples: Examples, text: WeightedText) -> torch.Tensor:
        logits = network(network.encode(examples.inputs.texts[text.row]))
        known = logits.new_tensor(examples.offsets[text.row] + intercepts)
        targets = logits.new_tensor(examples.targets[text.row])
        return text.weight * binary_cross_entropy_with_logits(logits + known, targets)

    adapter, head = network.adapter_parameters(), list(network.head.parameters())
    optimiser = torch.optim.AdamW(
        [{"params": adapter, "lr": settings.learning_rate}, {"params": head, "lr": settings.head_learning_rate}]
    )
    starts = range(0, len(sample), settings.batch_size)
    updates = settings.epochs * len(starts)
    schedule = get_linear_schedule_with_warmup(optimiser, int(WARM_UP_SHARE * updates), updates)
    console = Console(stderr=True)
    best, best_loss = None, math.inf
    for epoch in range(1, settings.epochs + 1):
        order = rng.permutation(len(sample))
        label = f"Judge, epoch {epoch} of {settings.epochs}"
        for start in track(starts, label, console=console, transient=True, disable=not console.is_terminal):
            for index in order[start : start + settings.batch_size]:
                (loss(train, sample[index]) / settings.batch_size).backward()
            # Apart, so that the head's large gradient does not shrink the adapter's.
            for group in (adapter, head):
                torch.nn.utils.clip_grad_norm_(group, 1.0)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
        with torch.no_grad():
            found = sum(loss(validation, check).item() for check in checks)
        if checks and found < best_loss:
            best, best_loss = network.own_weights(), found
    if best:
        network.load_state_dict(best, strict=False)


@torch.no_grad()
def _centre(network: JudgeNetwork, texts: list[str]) -> None:
    """Last-token states share one large component, which would swamp what tells prefixes apart."""
    states = torch.stack([network.state(network.encode(text)) for text in texts])
    network.centre.copy_(states.mean(0))
    spread = (states - network.centre).square().mean().sqrt()
    network.spread.copy_(spread.maximum(states.square().mean().sqrt() / 20))
