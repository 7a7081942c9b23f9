"""What runs cost, and what stopping them saved."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from pydantic import BaseModel

from earlycall.harnesses.entry import Entry, Status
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
    """The steps that halted runs had left, each priced like the steps that finished runs took past that point."""
    finished = [entry for entry in entries if entry.status is Status.FINISHED]
    guesses = [_steps_left(entry, finished) for entry in halted]
    if None in guesses:
        return Amounts()
    scale = _audited_scale(finished)
    left = [(entry.stop_step, scale * (guess or 0)) for entry, guess in zip(halted, guesses, strict=True)]
    later = {step: [usage for entry in finished for usage in entry.usage[step:]] for step in dict(left)}
    amounts = {"steps": sum(count for _, count in left)}
    for kind in _BILLED:
        if usual := _recorded((usage for entry in entries for usage in entry.usage), kind):
            prices = {step: fmean(_recorded(usages, kind) or usual) for step, usages in later.items()}
            amounts[kind] = sum(count * prices[step] for step, count in left)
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
    everything = [usage for entry in entries for usage in entry.usage]
    billed = {kind: sum(_recorded(steps, kind)) for kind in _BILLED if _recorded(everything, kind)}
    return Amounts(steps=len(steps), **billed)


def _recorded(steps: Iterable[Usage | None], kind: str) -> list[float]:
    return [amount for usage in steps if usage and (amount := getattr(usage, kind)) is not None]
