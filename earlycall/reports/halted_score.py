"""The resolve rate of an evaluation in which some runs were halted, with a 95% interval.

A halted run counts as its probability, not as its call. Audits then correct those probabilities, separately for the
two kinds of halt. The pure doubly robust correction is unbiased but, with a dozen audits, too noisy to be the
headline, so the estimate shrinks it towards zero and lets strong evidence override the shrinkage.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, log_expit, logit, ndtr, softmax
from scipy.stats import binom, norm

from earlycall.errors import InputError
from earlycall.history.imputation import Imputation, impute
from earlycall.history.tasks import RunFacts, task_slots

TASK_CORRELATION = 0.6
"""Of the luck in two rollouts of one task, on the normal scale."""
USUAL_BIAS = 0.35
"""The standard deviation, in logits, of how wrong the probabilities of one kind of halt tend to be."""

_DRAWS = 2000
_GROSS_BIAS, _GROSS_BIAS_PRIOR = 2.5, 0.03
_BIASES = np.linspace(-8, 8, 161)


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


@dataclass(frozen=True)
class Score:
    estimate: float
    low: float
    high: float
    plain: float
    """The rate with each call counted as real, over graded and halted runs."""
    standard_error: float
    doubly_robust: float
    graded: int
    halted: int
    pending: int
    audits: int
    audit_errors: int
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Difference:
    estimate: float
    low: float
    high: float
    shared_tasks: int


def estimate_score(records: Sequence[RunRecord]) -> Score:
    """The rate that these runs would have had if none were halted. It does not speak of other tasks or reruns."""
    if not records:
        raise InputError("there are no runs to score")
    guess = _Guess(records, np.random.default_rng(0))
    rates = guess.draws.mean(axis=0)
    estimate = float(guess.chances.mean())
    low, high = np.quantile(rates, [0.025, 0.975], method="inverted_cdf")
    calls = [bool(r.predicted if r.halted else r.resolved) for r in records if r.halted or r.resolved is not None]
    return Score(
        estimate=estimate,
        low=min(float(low), estimate),
        high=max(float(high), estimate),
        plain=float(np.mean(calls)) if calls else estimate,
        standard_error=float(rates.std()),
        doubly_robust=guess.doubly_robust(),
        graded=int(guess.graded.sum()),
        halted=int(guess.halted.sum()),
        pending=int(guess.pending.sum()),
        audits=int(guess.audits.sum()),
        audit_errors=guess.audit_errors,
        warnings=guess.warnings(),
    )


def compare_scores(first: Sequence[RunRecord], second: Sequence[RunRecord]) -> Difference:
    """First minus second on their shared tasks. The interval covers the halts and the luck of which tasks were set."""
    tasks = sorted({r.task_id for r in first} & {r.task_id for r in second})
    if len(tasks) < 2:
        raise InputError("the two evaluations share fewer than two tasks, so they cannot be compared")
    rng = np.random.default_rng(0)
    gaps = _Guess(first, rng).by_task(tasks) - _Guess(second, rng).by_task(tasks)
    # Half a task won and half a task lost join the bootstrap, so that one or two disagreements prove nothing.
    weights = rng.dirichlet([0.5, 0.5, *np.ones(len(tasks))], _DRAWS).T
    means = weights[0] - weights[1] + (weights[2:] * gaps).sum(axis=0)
    low, high = np.quantile(means, [0.025, 0.975])
    return Difference(float(gaps.mean()), float(low), float(high), len(tasks))


class _Guess:
    """Every run's chance of success, and joint draws of all the outcomes."""

    def __init__(self, records: Sequence[RunRecord], rng: np.random.Generator) -> None:
        self.task_ids = np.array([r.task_id for r in records])
        self.halted = np.array([r.halted for r in records])
        self.grades = np.array([np.nan if r.halted or r.resolved is None else r.resolved for r in records], float)
        self.graded = ~np.isnan(self.grades)
        self.pending = ~self.graded & ~self.halted
        self.audits = self.graded & np.array([r.audited for r in records])
        self.predicted = np.array([bool(r.predicted) for r in records])
        self.audit_rates = np.array([r.audit_rate for r in records])
        self.audit_errors = int((self.audits & (self.predicted != self.grades)).sum())
        self.imputation = self._impute(records)

        self.chances = np.where(self.graded, self.grades, expit(self.imputation.logits))
        logits = self.imputation.logits[:, None] + self.imputation.doubt @ rng.standard_normal((2, _DRAWS))
        for side in (False, True):
            kind = self.predicted == side
            weights, rows = self._bias(self.audits & kind), self.halted & kind
            logits[rows] += rng.choice(_BIASES, _DRAWS, p=weights)
            # Doubt alone must not move the estimate, so only what the audits add to the prior is applied.
            moved = expit(self.imputation.logits[rows, None] + _BIASES) @ (weights - self._bias(np.zeros_like(kind)))
            self.chances[rows] = np.clip(self.chances[rows] + moved, 0, 1)
        # Why a run has no grade is unknown (a crash, say), so such runs may be nothing like the others.
        logits[self.pending] += _GROSS_BIAS * rng.standard_normal(_DRAWS)
        self.draws = np.repeat(self.grades[:, None], _DRAWS, axis=1).astype(np.float32)
        self.draws[~self.graded] = self._luck(self.task_ids[~self.graded], rng) < expit(logits[~self.graded])

    def _impute(self, records: Sequence[RunRecord]) -> Imputation:
        def column(key: str, default: float) -> np.ndarray:
            return np.array([r.evidence.get(key, default) for r in records])

        slots = task_slots(self.task_ids, column("known", 0) > 0)
        facts = RunFacts(slots, column("easiness", 0), column("variance", 4), np.ones(len(records)))
        # Audits are kept out, so that they test the probabilities instead of being explained by them.
        imputation = impute(facts, np.where(self.audits, np.nan, self.grades), column("shift", 0))
        for row, record in enumerate(records):
            if (record.halted or record.audited) and not record.evidence and record.p_success is not None:
                imputation.logits[row], imputation.doubt[row] = logit(np.clip(record.p_success, 1e-3, 1 - 1e-3)), 0
        return imputation

    def _bias(self, audits: np.ndarray) -> np.ndarray:
        gross = _GROSS_BIAS_PRIOR + 0.3 * self.imputation.unlike
        prior = (1 - gross) * norm.pdf(_BIASES, scale=USUAL_BIAS) + gross * norm.pdf(_BIASES, scale=_GROSS_BIAS)
        signs = 2 * self.grades[audits, None] - 1
        return softmax(np.log(prior) + log_expit(signs * (self.imputation.logits[audits, None] + _BIASES)).sum(axis=0))

    @staticmethod
    def _luck(task_ids: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        tasks, task = np.unique(task_ids, return_inverse=True)
        shared, own = rng.standard_normal((len(tasks), _DRAWS))[task], rng.standard_normal((len(task), _DRAWS))
        return ndtr(np.sqrt(TASK_CORRELATION) * shared + np.sqrt(1 - TASK_CORRELATION) * own)

    def by_task(self, tasks: list[str]) -> np.ndarray:
        return np.array([self.draws[self.task_ids == task].mean(axis=0) for task in tasks])

    def doubly_robust(self) -> float:
        chances = expit(self.imputation.logits)
        values = np.where(self.graded & ~self.audits, self.grades, chances)
        values[self.audits] += (self.grades - chances)[self.audits] / np.maximum(self.audit_rates[self.audits], 1e-3)
        return float(np.clip(values.mean(), 0, 1))

    def warnings(self) -> tuple[str, ...]:
        found = []
        if self.imputation.unlike > 0.5:
            found.append(
                "The grades show an agent unlike those in history, in its ability or in which tasks it finds hard. "
                "Fewer runs were halted, more were audited, and the interval is wider."
            )
        audits = int(self.audits.sum())
        risks = expit(np.where(self.predicted, -self.imputation.logits, self.imputation.logits))[self.audits]
        if audits and binom.sf(self.audit_errors - 1, audits, min(risks.mean(), 0.5)) < 0.02:
            found.append(f"{self.audit_errors} of {audits} audited calls were wrong, far more than the model expected.")
        if self.halted.any() and not audits:
            found.append("No call has been audited and graded, so nothing has checked the halts.")
        if self.pending.any():
            found.append(f"{self.pending.sum()} of {len(self.pending)} runs are neither graded nor halted.")
        return tuple(found)
