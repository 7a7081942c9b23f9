"""Runs benchpred for budget_baselines.py, in an environment of its own, since it pins an old NumPy.

    python budget_benchpred.py METHOD

Each line of its input names an .npz file, in which case n has `history_n` (agents by runs), `rewards_n` (trials by
runs) and `sizes_n` (the runs that each trial may make). It answers with a line of JSON: each case's estimates.
"""

import json
import sys
from contextlib import redirect_stdout

import numpy as np
from benchpred import all_methods


def estimate(method: str, history: np.ndarray, rewards: np.ndarray, size: int, seed: int) -> float:
    fitted = all_methods[method]().fit(history, int(np.clip(size, 2, len(rewards) - 2)), seed=seed)
    return float(np.ravel(fitted.predict(rewards[fitted.get_coreset()]))[0])


def estimates_for(file: str, method: str) -> list[list[float]]:
    cases, estimates = np.load(file), []
    for case in range(len(cases.files) // 3):
        history, trials = cases[f"history_{case}"], zip(cases[f"rewards_{case}"], cases[f"sizes_{case}"], strict=True)
        estimates.append([estimate(method, history, *trial, 10_000 * case + n) for n, trial in enumerate(trials)])
    return estimates


if __name__ == "__main__":
    for line in sys.stdin:
        with redirect_stdout(sys.stderr):
            answer = estimates_for(line.strip(), sys.argv[1])
        print(json.dumps(answer), flush=True)
