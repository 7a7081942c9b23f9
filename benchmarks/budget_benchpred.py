"""Runs benchpred for budget_baselines.py, in an environment of its own, since it pins an old NumPy.

    python budget_benchpred.py CASES.npz METHOD

Case n has `history_n` (agents by runs), `rewards_n` (trials by runs) and `sizes_n` (the runs that each trial may
make). It prints each case's estimates as JSON.
"""

import json
import sys

import numpy as np
from benchpred import all_methods


def estimate(method: str, history: np.ndarray, rewards: np.ndarray, size: int, seed: int) -> float:
    fitted = all_methods[method]().fit(history, int(np.clip(size, 2, len(rewards) - 2)), seed=seed)
    return float(np.ravel(fitted.predict(rewards[fitted.get_coreset()]))[0])


if __name__ == "__main__":
    cases, estimates = np.load(sys.argv[1]), []
    for case in range(len(cases.files) // 3):
        history, trials = cases[f"history_{case}"], zip(cases[f"rewards_{case}"], cases[f"sizes_{case}"], strict=True)
        estimates.append([estimate(sys.argv[2], history, *trial, 10_000 * case + n) for n, trial in enumerate(trials)])
    print(json.dumps(estimates))
