"""Each ungraded run's chance of success, given everything that the whole evaluation has shown."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from earlycall.history.ability import NO_TASK, UNLIKE, WEIGHT, expected_logit, learn, new_belief, sigmoid
from earlycall.history.tasks import RunFacts

_ABILITY_VARIANCE = 3.0
"""By now the grades decide the ability, so one broad prior serves every model."""


class Imputation(NamedTuple):
    logits: np.ndarray
    unlike: float


def impute(facts: RunFacts, grades: np.ndarray, shifts: np.ndarray) -> Imputation:
    """`grades` are 1, 0 or NaN. `shifts` are the trajectory's evidence on the runs that have none."""
    logits, agent = _impute(facts.slots, facts.easiness, facts.variance, grades, shifts)
    return Imputation(logits, float(agent[UNLIKE, WEIGHT]))


@njit(cache=True, nogil=True)
def _impute(
    slots: np.ndarray, easiness: np.ndarray, variance: np.ndarray, grades: np.ndarray, shifts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    agent, effects = new_belief(_ABILITY_VARIANCE, len(slots))
    for run in range(len(slots)):
        if not math.isnan(grades[run]):
            learn(agent, effects, slots[run], easiness[run], variance[run], grades[run])
        elif shifts[run] != 0:
            # Runs halted for looking good are missing from the grades, which alone would make the agent look weak.
            learn(agent, effects, NO_TASK, easiness[run], variance[run], sigmoid(shifts[run]))
    logits = np.zeros(len(slots))
    for run in range(len(slots)):
        if math.isnan(grades[run]):
            logits[run] = expected_logit(agent, effects, slots[run], easiness[run], variance[run]) + shifts[run]
    return logits, agent
