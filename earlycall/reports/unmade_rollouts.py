"""How many of each task's rollouts would pass, where a plan made only some.

A plan's interval fixes the total. How the passes fall over tasks takes a model: a beta-binomial around the plan's
predictions. Only tasks with two graded rollouts show how alike rollouts are; with none, any likeness stays possible.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from scipy.special import betaln, expit, logit, softmax

from earlycall.planning import PlannedRun
from earlycall.reports.estimate import NORMAL_95, Estimate

_DRAWS = 600
_LIKENESSES = (0.002, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.998)
_MODELS = np.array(list(product(np.linspace(0, 2, 9), np.linspace(-1, 1, 7), _LIKENESSES)))
"""A slope and a shift on the predictions' log odds, and the correlation of two rollouts."""
_SURE = 1e-4
_PLAUSIBLE = 1.92
"""How far below the best a log likelihood may be, at 95%."""


def draw_passes(
    tasks: Sequence[Sequence[PlannedRun]], rate: Estimate
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each task's number of runs, and draws of its passes: likely, and with rollouts least and most alike."""
    rng, sizes = np.random.default_rng(0), np.array([len(runs) for runs in tasks])
    passed, failed = (np.array([[sum(run.reward == one for run in runs)] for runs in tasks]) for one in (1, 0))
    log_odds = logit(np.clip([[runs[0].predicted] for runs in tasks], _SURE, 1 - _SURE))
    centre = logit(np.clip(rate.estimate, 0.01, 0.99))

    def shapes(rows: np.ndarray, models: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        slope, shift, likeness = models.T
        mean = expit(centre + shift + slope * (log_odds[rows] - centre)).clip(_SURE, 1 - _SURE)
        return mean * (1 / likeness - 1), (1 - mean) * (1 / likeness - 1)

    made = (passed + failed)[:, 0] > 0
    up, down = shapes(made, _MODELS)
    fit = (betaln(up + passed[made], down + failed[made]) - betaln(up, down)).sum(axis=0)
    unseen = sizes[:, None] - passed - failed

    def draw(allowed: np.ndarray, rates: np.ndarray) -> np.ndarray:
        up, down = shapes(sizes > 0, rng.choice(_MODELS[allowed], _DRAWS, p=softmax(fit[allowed])))
        chances = logit(rng.beta(up + passed, down + failed).clip(_SURE, 1 - _SURE))
        chances += rng.normal(0, 0.3, up.shape)  # Breaks the ties among clipped chances.
        return passed + rng.binomial(unseen, _with_total(chances, unseen, rates * sizes.sum() - passed.sum()))

    normal = rng.standard_normal(_DRAWS) / NORMAL_95
    rates = rate.estimate + normal * np.where(normal < 0, rate.estimate - rate.low, rate.high - rate.estimate)
    likeness = _MODELS[:, 2]
    plausible = likeness[fit >= fit.max() - _PLAUSIBLE]
    likely = draw(likeness > 0, np.full(_DRAWS, rate.estimate))
    return sizes, likely, draw(likeness == plausible.min(), rates), draw(likeness == plausible.max(), rates)


def _with_total(log_odds: np.ndarray, counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The chances, with each draw's log odds moved so that it expects its total."""
    shift, step = np.zeros(len(totals)), 12.0
    for _ in range(14):
        shift += step * np.sign(totals - counts[:, 0] @ expit(log_odds + shift))
        step /= 2
    return expit(log_odds + shift)
