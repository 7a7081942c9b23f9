"""pass@k and pass^k: the chance that any, and that all, of k rollouts of a task pass."""

from dataclasses import dataclass

import numpy as np
from scipy.special import comb

from earlycall.reports.estimate import Estimate

_USUAL_KS = (2, 3, 4, 5, 8, 10, 16, 32, 64, 100)


@dataclass(frozen=True)
class RolloutScores:
    k: int
    tasks: int
    """Those with k rollouts or more. Each counts once."""
    any_passes: Estimate
    all_pass: Estimate


def rollout_scores(sizes: np.ndarray, likely: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> list[RolloutScores]:
    """From three sets of draws of each task's number of passes, with a row a task."""
    scores = []
    for k in sorted({k for k in (*_USUAL_KS, int(sizes.max())) if 1 < k <= sizes.max()}):
        kept = sizes >= k
        runs, ways = sizes[kept, None], comb(np.arange(sizes.max() + 1), k)
        any_passes = [1 - (ways[runs - passed[kept]] / ways[runs]).mean(axis=0) for passed in (likely, lower, upper)]
        all_pass = [(ways[passed[kept]] / ways[runs]).mean(axis=0) for passed in (likely, lower, upper)]
        both = (Estimate.from_draws(float(middle.mean()), *ends) for middle, *ends in (any_passes, all_pass))
        scores.append(RolloutScores(k, int(kept.sum()), *both))
    return scores
