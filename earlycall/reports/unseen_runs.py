"""What the halted and ungraded runs of one evaluation might have scored.

The model gives the best guess. It has no say in the bounds: audits are a random sample of the would-be halts, so they
alone show how many halts can be wrong.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr, softmax

from earlycall.history.ability import NO_TASK
from earlycall.history.imputation import Imputation, impute
from earlycall.history.tasks import RunFacts, task_slots

TASK_CORRELATION = 0.6
"""Of the luck in two rollouts of one task, on the normal scale."""
USUAL_BIAS = 0.35
"""The standard deviation, in logits, of how wrong the probabilities of one kind of halt tend to be."""
DRAWS = 2000

_GROSS_BIAS, _GROSS_BIAS_PRIOR = 2.5, 0.03
_BIASES = np.linspace(-8, 8, 161)
_WRONG_IF_FEARED, _WRONG_IF_NOT = 0.5, 0.3
"""Imagined audits, since a few right ones do not show that no halt is wrong. A bound fears one kind of error."""
_RIGHT_IF_USUAL, _RIGHT_IF_NOT = 2.0, 0.3
"""The benefit of the doubt, which an agent unlike history does not get, nor a small part that may be wholly broken."""


@dataclass(frozen=True)
class RunRecord:
    task_id: str
    resolved: bool | None = None
    """A real grade. A halted run has none, whatever its harness says."""
    halted: bool = False
    audited: bool = False
    predicted: bool | None = None
    p_success: float | None = None
    evidence: dict[str, float] = field(default_factory=dict)
    audit_rate: float = 0.0
    reward: float | None = None
    category: str | None = None

    @property
    def counts_as_called(self) -> bool:
        """The paper recipe keeps no evidence and audits nothing, and its score takes each call as real."""
        return self.halted and not self.evidence and not self.audit_rate


class UnseenRuns:
    """Arrays have one entry a run. Sets of outcomes have a row a run and a column a draw."""

    def __init__(self, records: Sequence[RunRecord]) -> None:
        self._records = records
        self.tasks, self.task_of = np.unique([r.task_id for r in records], return_inverse=True)
        self.halted = np.array([r.halted for r in records])
        self.grades = np.array([np.nan if r.halted or r.resolved is None else r.resolved for r in records], float)
        self.graded = ~np.isnan(self.grades)
        self.pending = ~self.graded & ~self.halted
        self.audits = self.graded & np.array([r.audited for r in records])
        self.predicted = np.array([bool(r.predicted) for r in records])
        self.wrong_audits = self.audits & (self.predicted != self.grades)
        self.audit_rates = np.maximum([r.audit_rate for r in records], 1e-3)
        self.imputation = self._impute()
        self.chances = self._chances()

    def likely(self) -> np.ndarray:
        """Outcomes as the model and the audits together expect them."""
        return self._outcomes(self.chances[~self.graded, None], np.ones(len(self.graded), bool))

    def bounding(self, among: np.ndarray, *, upper: bool) -> np.ndarray:
        """Outcomes of the runs `among`, whose tail is one bound. Only the audits of those runs count for them."""
        rng, unseen = np.random.default_rng(1), among & ~self.graded
        chances = np.full((unseen.sum(), DRAWS), upper, np.float32)  # Why a run has no grade is unknown.
        usual = (1 - self.imputation.unlike) * (among.mean() > 0.5)
        imagined_right = _RIGHT_IF_NOT + usual * (_RIGHT_IF_USUAL - _RIGHT_IF_NOT)
        for call in (False, True):
            kind = among & (self.predicted == call)
            if (halts := kind & self.halted).any():
                missed, right = self._audit_counts(kind & self.audits)
                missed += _WRONG_IF_FEARED if call != upper else _WRONG_IF_NOT
                wrong = _with_mean(self._risks[halts, None], rng.beta(missed, right + imagined_right, DRAWS))
                chances[halts[unseen]] = 1 - wrong if call else wrong
        return self._outcomes(chances, among)

    def before_running(self) -> np.ndarray:
        """Each run's chance from its task's history and the agent's ability alone."""
        facts, count = self._facts(), len(self.grades)
        slots = np.concatenate([facts.slots, np.full(count, NO_TASK)])
        twice = RunFacts(slots, *(np.tile(column, 2) for column in (facts.easiness, facts.variance, facts.length)))
        grades = np.concatenate([self.grades, np.full(count, np.nan)])
        shifts = np.concatenate([self._evidence("shift", 0), np.zeros(count)])
        return expit(impute(twice, grades, shifts).logits[count:])

    def doubly_robust(self) -> float:
        chances = expit(self.imputation.logits)
        values = np.where(self.graded & ~self.audits, self.grades, chances)
        values[self.audits] += ((self.grades - chances) / self.audit_rates)[self.audits]
        return float(np.clip(values.mean(), 0, 1))

    def _evidence(self, key: str, default: float) -> np.ndarray:
        return np.array([r.evidence.get(key, default) for r in self._records], float)

    def _facts(self) -> RunFacts:
        slots = task_slots(self.task_of.tolist(), self._evidence("known", 0) > 0)
        return RunFacts(slots, self._evidence("easiness", 0), self._evidence("variance", 4), np.ones(len(slots)))

    def _impute(self) -> Imputation:
        # Audits are kept out, so that they test the probabilities instead of being explained by them.
        imputation = impute(self._facts(), np.where(self.audits, np.nan, self.grades), self._evidence("shift", 0))
        for row, record in enumerate(self._records):
            if (record.halted or record.audited) and not record.evidence and record.p_success is not None:
                imputation.logits[row] = logit(np.clip(record.p_success, 1e-3, 1 - 1e-3))
        return imputation

    def _chances(self) -> np.ndarray:
        chances = np.where(self.graded, self.grades, expit(self.imputation.logits))
        for call in (False, True):
            kind = self.predicted == call
            rows = self.halted & kind
            # Doubt alone must not move the estimate, so only what the audits add to the prior is applied.
            learned = self._bias(self.audits & kind) - self._bias(np.zeros_like(kind))
            chances[rows] += expit(self.imputation.logits[rows, None] + _BIASES) @ learned
        return np.where([r.counts_as_called for r in self._records], self.predicted, chances.clip(0, 1))

    def _bias(self, audits: np.ndarray) -> np.ndarray:
        gross = _GROSS_BIAS_PRIOR + 0.3 * self.imputation.unlike
        prior = (1 - gross) * _bell(USUAL_BIAS) + gross * _bell(_GROSS_BIAS)
        signs = 2 * self.grades[audits, None] - 1
        return softmax(np.log(prior) + log_expit(signs * (self.imputation.logits[audits, None] + _BIASES)).sum(axis=0))

    @cached_property
    def _risks(self) -> np.ndarray:
        return expit(np.where(self.predicted, -self.imputation.logits, self.imputation.logits)).clip(1e-3, 1 - 1e-3)

    def _audit_counts(self, audits: np.ndarray) -> tuple[float, float]:
        """Wrong and right. Audits drawn at unequal rates are weighted, and so are worth fewer."""
        weights = 1 / self.audit_rates[audits]
        weights *= weights.sum() / max(weights @ weights, 1)
        return weights @ self.wrong_audits[audits], weights @ ~self.wrong_audits[audits]

    def _outcomes(self, chances: np.ndarray, among: np.ndarray) -> np.ndarray:
        outcomes = np.repeat(self.grades[among, None] == 1, DRAWS, axis=1)
        outcomes[~self.graded[among]] = self._luck[among[~self.graded]] < chances
        return outcomes

    @cached_property
    def _luck(self) -> np.ndarray:
        """A uniform number for each unseen run in each draw."""
        rng = np.random.default_rng(0)
        tasks, task = np.unique(self.task_of[~self.graded], return_inverse=True)
        if len(tasks) == len(task):
            return rng.random((len(task), DRAWS), np.float32)
        shared, own = (rng.standard_normal((len(rows), DRAWS), np.float32) for rows in (tasks, task))
        return ndtr(TASK_CORRELATION**0.5 * shared[task] + (1 - TASK_CORRELATION) ** 0.5 * own).clip(0, 1 - 1e-7)


def _bell(scale: float) -> np.ndarray:
    return np.exp(-((_BIASES / scale) ** 2) / 2) / scale


def _with_mean(risks: np.ndarray, share: np.ndarray) -> np.ndarray:
    """The risks, moved towards 0 or 1 until their mean is each draw's `share`."""
    mean = risks.mean()
    added = np.maximum(share - mean, 0) / (1 - mean)
    return risks.astype(np.float32) * (np.minimum(share / mean, 1) - added).astype(np.float32) + added.astype(
        np.float32
    )
