"""Whether the runs that the model was sure of have begun to go the other way."""

from collections.abc import Iterator, Sequence

import numpy as np

from earlycall.reports.unseen_runs import DRAWS, RunRecord

_SURE = 0.8
_FLIPPED = 0.1
"""The share of sure runs whose going wrong the test is best at finding."""
_LEAST_RISK = 0.002
_SIDES = ((True, 0.05, "Easy tasks are failing", "failed"), (False, 0.01, "Hard tasks are passing", "passed"))
"""With the rate of false alarms that each is allowed. A regression is the worse one to miss."""


def drift_warnings(records: Sequence[RunRecord]) -> Iterator[str]:
    """One miss where the model was 99.5% sure says more than several at 85%, so misses are weighed, not counted."""
    graded = [r for r in records if not r.halted and r.resolved is not None and r.p_success is not None]
    chances, grades = np.array([r.p_success for r in graded], float), np.array([r.resolved for r in graded], bool)
    for expected, false_alarms, finding, verb in _SIDES:
        risks = np.maximum(1 - chances if expected else chances, _LEAST_RISK)
        sure = risks <= 1 - _SURE
        missed = grades[sure] != expected
        if missed.any() and _chance_of(missed, risks[sure]) < false_alarms:
            yield (
                f"{finding}: {missed.sum()} of {sure.sum()} graded runs that looked sure {verb}, which is more, or "
                f"surer ones, than chance explains. Halted runs like them may have {verb} too: go by the interval."
            )


def _chance_of(missed: np.ndarray, risks: np.ndarray) -> float:
    """Of misses at least this telling, if the risks are right."""
    weights = np.log1p(_FLIPPED / (1 - _FLIPPED) / risks)
    by_chance = (np.random.default_rng(0).random((DRAWS, len(risks)), np.float32) < risks) @ weights
    return float(np.mean(by_chance >= weights @ missed - 1e-9))
