"""Platt scaling: a slope and an intercept that turn a raw score into a logit."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit


class Platt(NamedTuple):
    slope: float = 1.0
    intercept: float = 0.0


def fit_platt(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, offsets: np.ndarray | None = None) -> Platt:
    """Weighted logistic regression on one score. With offsets, which fix the level already, there is no intercept.

    scikit-learn's has no offset term. The weights should sum to about the number of runs, since a weak prior keeps
    the answer finite when the classes separate.
    """
    design = np.column_stack([scores, np.full(len(scores), offsets is None)]).astype(float)
    known = 0.0 if offsets is None else offsets

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logits = known + design @ parameters
        pull = 0.1 * (parameters - (1, 0))
        value = -weights @ log_expit(np.where(targets, logits, -logits)) + 5 * pull @ pull
        return value, design.T @ (weights * (expit(logits) - targets)) + pull

    return Platt(*minimize(loss, (1, 0), jac=True, method="L-BFGS-B", bounds=[(0, None), (None, None)]).x.tolist())


def calibrated(scores: np.ndarray, calibration: tuple[Platt, Platt]) -> np.ndarray:
    success, failure = calibration
    return np.asarray(scores, np.float64) * (success.slope, failure.slope) + (success.intercept, failure.intercept)
