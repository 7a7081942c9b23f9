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


def rollout_scores(sizes: np.ndarray, likely: np.ndarray, *extremes: np.ndarray) -> list[RolloutScores]:
    """From sets of draws of each task's passes, with a row a task. An interval spans those of all the `extremes`."""
    scores = []
    for k in sorted({k for k in (*_USUAL_KS, int(sizes.max())) if 1 < k <= sizes.max()}):
        kept = sizes >= k
        runs, ways = sizes[kept, None], comb(np.arange(sizes.max() + 1), k)
        any_passes = [1 - (ways[runs - passed[kept]] / ways[runs]).mean(axis=0) for passed in (likely, *extremes)]
        all_pass = [(ways[passed[kept]] / ways[runs]).mean(axis=0) for passed in (likely, *extremes)]
        scores.append(RolloutScores(k, int(kept.sum()), _spanning(*any_passes), _spanning(*all_pass)))
    return scores


def _spanning(likely: np.ndarray, *extremes: np.ndarray) -> Estimate:
    each = [Estimate.from_draws(round(float(likely.mean()), 12), draws, draws) for draws in np.round(extremes, 12)]
    return Estimate(each[0].estimate, min(one.low for one in each), max(one.high for one in each))
