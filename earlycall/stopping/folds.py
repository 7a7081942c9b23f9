"""Groups kept whole across a split: no task, or no agent, is on both sides."""

from collections.abc import Iterable

import numpy as np


def deal(groups: Iterable[str], folds: int, seed: int) -> list[list[str]]:
    """The distinct groups, shuffled and dealt into at most `folds` hands."""
    names = sorted(set(groups))
    shuffled = [names[index] for index in np.random.default_rng(seed).permutation(len(names))]
    return [shuffled[start::folds] for start in range(min(folds, len(names)))]
