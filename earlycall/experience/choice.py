"""When to make no more candidates, and which to choose. The driver and the replay both decide here.

Arrays may have leading axes, over which a replay takes many orders at once. A missing score is NaN.
"""

import numpy as np
from scipy.special import logit

from earlycall.experience.settings import Ranking, Thresholds

_TIE_BREAK = 1e-9


def backing(likeness: np.ndarray) -> np.ndarray:
    """For each candidate, how like it the most similar earlier one is, from 0 to 1."""
    pairs = np.nansum(likeness, axis=-1) / np.maximum((~np.isnan(likeness)).sum(axis=-1), 1)
    return np.tril(pairs, -1).max(axis=-1)


def is_good_enough(scores: np.ndarray, backed: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    gain = np.expm1(thresholds.agreement * backed)
    # Adds to the log odds, in a form that leaves a score exactly as it is when there is no gain.
    raised = scores + (100 - scores) * (scores * gain / (100 + scores * gain))
    return np.minimum(raised, 100) > thresholds.tau_upper


def is_hopeless(scores: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    return scores < thresholds.tau_lower


def evidence(scores: np.ndarray, steps: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """One row a candidate, with a column for each field of Ranking. A candidate with no score counts as 50."""
    count = scores.shape[-1]
    others = np.nansum(likeness * (1 - np.eye(count))[..., None], axis=-2) / max(count - 1, 1)
    odds = logit(np.clip(np.nan_to_num(scores, nan=50), 0.1, 99.9) / 100)
    return np.concatenate([odds[..., None], np.log1p(steps)[..., None], others], axis=-1)


def choose(rows: np.ndarray, ranking: Ranking) -> np.ndarray:
    """The place of the best candidate. A tie goes to the edit that most agrees with the rest, then to the first."""
    weights = (ranking.confidence, ranking.length, ranking.edit_agreement + _TIE_BREAK, ranking.output_agreement)
    return np.argmax((rows * weights).sum(axis=-1), axis=-1)
