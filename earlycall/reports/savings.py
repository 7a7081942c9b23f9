"""What runs cost, and what stopping them saved."""

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from math import ceil
from statistics import fmean

from pydantic import BaseModel

from earlycall.ledger.entry import Entry, Status
from earlycall.trajectories.types import Usage

_BILLED = ("input_tokens", "cached_tokens", "output_tokens", "cost_usd")
_PRIOR_AUDITS = 5
"""How many audits the model's own guess at the steps left is worth."""


class Amounts(BaseModel):
    """None where nothing is recorded to go on. Input tokens include the cached ones, which cost less."""

    steps: float | None = None
    input_tokens: float | None = None
    cached_tokens: float | None = None
    output_tokens: float | None = None
    cost_usd: float | None = None


def spent(entries: Sequence[Entry]) -> Amounts:
    return _total([usage for entry in entries for usage in entry.usage], entries)


def spent_after_call(chosen: Sequence[Entry], entries: Sequence[Entry]) -> Amounts:
    """What halting would have saved on runs that went on."""
    return _total([usage for entry in chosen for usage in entry.usage[entry.stop_step :]], entries)


def estimate_saved(halted: Sequence[Entry], entries: Sequence[Entry]) -> Amounts:
    """The steps that halted runs had left, priced as finished runs paid for the same stretch of steps."""
    finished = [entry for entry in entries if entry.status is Status.FINISHED]
    guesses = [_steps_left(entry, finished) for entry in halted]
    if None in guesses:
        return Amounts()
    scale = _audited_scale(finished)
    left = [(entry.stop_step, scale * (guess or 0)) for entry, guess in zip(halted, guesses, strict=True)]
    amounts = {"steps": sum(count for _, count in left)}
    for kind in _recorded_kinds(entries):
        usual = fmean(_amounts((usage for entry in entries for usage in entry.usage), kind))
        by_step = [_amounts(usages, kind) for usages in zip_longest(*(entry.usage for entry in finished))]
        totals, counts = list(map(sum, by_step)), list(map(len, by_step))
        amounts[kind] = 0.0
        for step, count in left:
            span = slice(step, step + ceil(count))  # Later steps cost more, since each one reads all before it.
            amounts[kind] += count * (sum(totals[span]) / seen if (seen := sum(counts[span])) else usual)
    return Amounts(**amounts)


def _steps_left(entry: Entry, finished: Sequence[Entry]) -> float | None:
    if entry.call and "remaining_steps" in entry.call.evidence:
        return max(entry.call.evidence["remaining_steps"], 1)
    longer = [other.steps - entry.stop_step for other in finished if other.steps > entry.stop_step]
    return fmean(longer) if longer else 1 if finished else None


def _audited_scale(finished: Sequence[Entry]) -> float:
    """Audits are a random sample of the halts, so they show how far off the guesses are."""
    audits = [entry for entry in finished if entry.audited]
    if not audits:
        return 1.0
    ratio = sum(e.steps - e.stop_step for e in audits) / sum(_steps_left(e, finished) or 1 for e in audits)
    return (len(audits) * ratio + _PRIOR_AUDITS) / (len(audits) + _PRIOR_AUDITS)


def _total(steps: Sequence[Usage | None], entries: Sequence[Entry]) -> Amounts:
    return Amounts(steps=len(steps), **{kind: sum(_amounts(steps, kind)) for kind in _recorded_kinds(entries)})


def _recorded_kinds(entries: Sequence[Entry]) -> list[str]:
    steps = [usage for entry in entries for usage in entry.usage if usage]
    return [kind for kind in _BILLED if any(getattr(usage, kind) is not None for usage in steps)]


def _amounts(steps: Iterable[Usage | None], kind: str) -> list[float]:
    """Providers leave the cached tokens out of a call that had none, so a gap in a billed call is a zero."""
    return [getattr(usage, kind) or 0 for usage in steps if usage]
