"""Trains one head of the MLP."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from earlycall.backbones.heads import Head, Labels
from earlycall.backbones.mlp_settings import MLPSettings

# A run's prefixes overlap heavily, so a network can pass its best point within the first epoch.
BATCHES_BETWEEN_CHECKS = 32


def train_head(head: "Head[MLPSettings]", train: np.ndarray, validation: np.ndarray, seed: int) -> list[np.ndarray]:
    """The hidden layer's weights and biases, then the output layer's, as they were at the lowest validation loss."""
    settings = head.settings
    # A generator of our own leaves the host program's random state alone, and is safe beside other threads.
    generator = torch.Generator().manual_seed(seed)
    width, units = train.shape[1], settings.hidden_units
    # The output starts at zero, so training starts from what the offsets already know.
    layers = [torch.empty(units, width), torch.zeros(units), torch.zeros(1, units), torch.zeros(1)]
    nn.init.xavier_uniform_(layers[0], generator=generator)
    optimiser = torch.optim.AdamW(
        [layer.requires_grad_() for layer in layers], settings.learning_rate, weight_decay=settings.weight_decay
    )

    def loss(tensors: list[torch.Tensor], dropout: float) -> torch.Tensor:
        vectors, targets, weights, offsets = tensors
        hidden = nn.functional.linear(vectors, *layers[:2]).relu()
        if dropout:
            hidden = hidden * (torch.rand(hidden.shape, generator=generator) >= dropout) / (1 - dropout)
        return binary_cross_entropy_with_logits(
            nn.functional.linear(hidden, *layers[2:])[:, 0] + offsets, targets, weights
        )

    def snapshot() -> list[np.ndarray]:
        return [layer.detach().numpy().astype(np.float64) for layer in layers]

    examples = _tensors(train, head.train)
    held_back = _tensors(validation, head.validation) if head.validation else None
    best, best_loss, best_epoch = snapshot(), np.inf, 0
    for epoch in range(settings.epochs):
        batches = torch.randperm(len(train), generator=generator).split(settings.batch_size)
        for done, rows in enumerate(batches, 1):
            optimiser.zero_grad()
            loss([tensor[rows] for tensor in examples], settings.dropout).backward()
            optimiser.step()
            if held_back and (done == len(batches) or (done % BATCHES_BETWEEN_CHECKS == 0 and epoch < 2)):
                with torch.no_grad():
                    found = loss(held_back, 0).item()
                if found < best_loss:
                    best, best_loss, best_epoch = snapshot(), found, epoch
        if held_back and epoch - best_epoch >= settings.patience:
            break
    return best if held_back else snapshot()


def _tensors(vectors: np.ndarray, labels: Labels) -> list[torch.Tensor]:
    arrays = (vectors, labels.targets, labels.weights, labels.offsets)
    return [torch.as_tensor(array, dtype=torch.float32) for array in arrays]
