"""The report of a ledger that has no plan."""

from dataclasses import asdict, replace
from statistics import fmean

from scipy.special import bdtrc

from earlycall.ledger.entry import Entry, Status
from earlycall.reports.contents import AgentReport, Bounds, Score
from earlycall.reports.halted_pass import HaltedPass
from earlycall.reports.halted_score import RunRecord, estimate_score
from earlycall.reports.ledger_facts import LedgerFacts
from earlycall.reports.savings import estimate_saved
from earlycall.stopping.decision import Decision


def report_halted(facts: LedgerFacts, by_reward: bool) -> tuple[AgentReport, HaltedPass]:
    entries, records = facts.entries, [_record(entry) for entry in facts.entries]
    outcomes = HaltedPass(records)
    rewards = HaltedPass(records, by_reward=True) if facts.has_partial_credit else outcomes
    scored = rewards if by_reward else outcomes

    def score_of(records: list[RunRecord]) -> Score:
        score = estimate_score(records)
        return score if scored is outcomes else replace(score, **asdict(HaltedPass(records, by_reward=True).overall))

    score, planned = score_of(records), facts.about.planned_runs or 0
    whole = _whole_benchmark(score, len(entries), planned)
    saved, shadow = estimate_saved(facts.halted, entries), None
    if facts.in_shadow:
        shadow = facts.shadow(score_of([_record(entry, with_halting_on=True) for entry in entries]))
    cut_short = [_cut_short_warning(len(entries), planned, whole)] if whole else []
    return AgentReport(
        **facts.report_fields(outcomes, rewards, scored),
        score=score,
        whole_benchmark=whole,
        saved=saved.estimate,
        saved_low=saved.low,
        saved_high=saved.high,
        saved_by_skipping=estimate_saved([entry for entry in facts.halted if entry.stop_step == 0], entries).estimate,
        shadow=shadow,
        warnings=[*cut_short, *score.warnings, *_shadow_warnings(entries), *facts.warnings()],
    ), scored


def _record(entry: Entry, *, with_halting_on: bool = False) -> RunRecord:
    halted = entry.status is Status.HALTED or (with_halting_on and entry.shadow_halt)
    called = halted or entry.audited
    decision = (entry.call if called else entry.last) or Decision()
    return RunRecord(
        task_id=entry.task_id,
        resolved=None if halted else entry.resolved,
        halted=halted,
        audited=entry.audited,
        predicted=decision.predicted if called else None,
        p_success=decision.p_success,
        evidence=decision.evidence,
        audit_rate=decision.audit_rate,
        reward=None if halted else entry.earned,
        category=entry.category,
    )


def _whole_benchmark(score: Score, started: int, planned: int) -> Bounds | None:
    if planned <= started:
        return None
    return Bounds(low=score.low * started / planned, high=1 - (1 - score.high) * started / planned)


def _cut_short_warning(started: int, planned: int, whole: Bounds) -> str:
    return (
        f"Only {started:,} of {planned:,} runs have started, and the score is of those alone. The harness took them in "
        "its own order, not at random, so they give no estimate of the whole benchmark: its score is between "
        f"{whole.low:.1%} and {whole.high:.1%}. Resume the run, or use --budget, which estimates it for a fixed cost."
    )


def _shadow_warnings(entries: list[Entry]) -> list[str]:
    checked = [(e.call, e.resolved) for e in entries if e.shadow_halt and e.call and e.resolved is not None]
    if not (wrong := sum(call.predicted != resolved for call, resolved in checked)):
        return []
    risk = fmean(abs(bool(call.predicted) - (call.p_success or 0)) for call, _ in checked)
    if bdtrc(wrong - 1, len(checked), risk) >= 0.02:
        return []
    return [
        f"{wrong} of {len(checked)} would-be halts were wrong, where the model expected {risk:.0%} to be. "
        "This agent is unlike those it learned from: do not turn halting on yet."
    ]
