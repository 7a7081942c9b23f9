"""The resolve rate of an evaluation in which some runs were halted at a threshold, with a 95% interval.

A halted run counts as its probability, not as its call. Audits then correct those probabilities, separately for the
two kinds of halt. The pure doubly robust correction is unbiased but, with a dozen audits, too noisy to be the
headline, so the estimate shrinks it towards zero and lets strong evidence override the shrinkage.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import bdtrc, expit

from earlycall.errors import InputError
from earlycall.reports.contents import Score
from earlycall.reports.drift import drift_warnings
from earlycall.reports.estimate import Estimate
from earlycall.reports.unseen_runs import RunRecord, UnseenRuns

__all__ = ["RunRecord", "Score", "estimate_score"]


def estimate_score(records: Sequence[RunRecord]) -> Score:
    """The rate that these runs would have had if none were halted. It does not speak of other tasks or reruns."""
    if not records:
        raise InputError("there are no runs to score")
    unseen, everything = UnseenRuns(records), np.ones(len(records), bool)
    lower, upper = (unseen.bounding(everything, upper=upper).mean(axis=0) for upper in (False, True))
    rate = Estimate.from_draws(float(unseen.chances.mean()), lower, upper)
    calls = [bool(r.predicted if r.halted else r.resolved) for r in records if r.halted or r.resolved is not None]
    return Score(
        estimate=rate.estimate,
        low=rate.low,
        high=rate.high,
        plain=float(np.mean(calls)) if calls else rate.estimate,
        standard_error=float(np.std([lower, upper])),
        doubly_robust=unseen.doubly_robust(),
        graded=int(unseen.graded.sum()),
        halted=int(unseen.halted.sum()),
        pending=int(unseen.pending.sum()),
        audits=int(unseen.audits.sum()),
        audit_errors=int(unseen.wrong_audits.sum()),
        warnings=_warnings(records, unseen),
    )


def _warnings(records: Sequence[RunRecord], unseen: UnseenRuns) -> tuple[str, ...]:
    found = []
    if unseen.imputation.unlike > 0.5 and any("easiness" in record.evidence for record in records):
        found.append(
            "The grades show an agent unlike those in history, in its ability or in which tasks it finds hard. "
            "Once it sees such grades, the model halts fewer runs and audits more."
        )
    audits, wrong, logits = int(unseen.audits.sum()), int(unseen.wrong_audits.sum()), unseen.imputation.logits
    risks = expit(np.where(unseen.predicted, -logits, logits))[unseen.audits]
    if wrong and bdtrc(wrong - 1, audits, min(risks.mean(), 0.5)) < 0.02:
        found.append(f"{wrong} of {audits} audited calls were wrong, far more than the model expected.")
    if unseen.halted.any():
        found += drift_warnings(records)
        if not audits:
            found.append("No call has been audited and graded, so the interval allows for most halts to be wrong.")
    if unseen.pending.any():
        found.append(
            f"{unseen.pending.sum()} of {len(records)} runs are neither graded nor halted. "
            "The interval allows for any result on them."
        )
    return tuple(found)
