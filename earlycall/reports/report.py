"""The score of an evaluation, how sure it is, and what was saved."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Literal

from pydantic import BaseModel
from scipy.stats import binom

from earlycall.errors import InputError
from earlycall.ledger.entry import GRADABLE, Entry, Status
from earlycall.ledger.grading import GradeFiles, graded_entries, some_of
from earlycall.ledger.store import Ledger
from earlycall.reports.differences import Difference, difference
from earlycall.reports.halted_pass import HaltedPass
from earlycall.reports.halted_score import RunRecord, Score, estimate_score
from earlycall.reports.savings import Amounts, estimate_saved, spent, spent_after_call
from earlycall.stopping.decision import Action, Decision

FORMAT_VERSION = 1


class Calls(BaseModel):
    """Calls to halt. `graded` and the wrong ones count only runs that went on to a real grade."""

    runs: int
    predicted_pass: int
    predicted_fail: int
    skipped: int
    """Called at step 0."""
    graded: int
    wrong_pass: int
    wrong_fail: int


class Shadow(BaseModel):
    """What halting would have done."""

    halts: Calls
    saved: Amounts
    score: Score
    submits: int


class RunRow(BaseModel):
    task_id: str
    rollout: str
    status: Status
    steps: int
    resolved: bool | None
    audited: bool
    action: Action | None
    stop_step: int | None
    predicted: bool | None
    p_success: float | None
    reasons: tuple[str, ...]
    error: str | None


class AgentReport(BaseModel):
    ledger: str
    agent: str | None
    models: list[str]
    score: Score
    planned: int | None
    resolved: int
    """Among the graded runs."""
    ungraded: int
    unfinished: int
    crashed: int
    submitted: int
    endings: dict[str, int]
    halts: Calls
    audits: Calls
    spent: Amounts
    saved: Amounts
    """An estimate, since halted runs never showed their length."""
    saved_by_skipping: Amounts
    shadow: Shadow | None
    failed_decisions: int
    warnings: list[str]
    runs: list[RunRow]

    @property
    def name(self) -> str:
        return self.agent or self.ledger


class AgentComparison(BaseModel):
    difference: Difference
    """First minus second."""
    better: Literal["first", "second"] | None


class Report(BaseModel):
    format_version: int = FORMAT_VERSION
    agents: list[AgentReport]
    comparison: AgentComparison | None = None


def build_report(sources: Sequence[tuple[Ledger, GradeFiles]]) -> Report:
    if not 1 <= len(sources) <= 2:
        raise InputError("give one ledger, or two to compare")
    reports, records = [], []
    for ledger, files in sources:
        entries, grading = graded_entries(ledger, files)
        if not entries:
            raise InputError(f"{ledger.path} has no runs yet")
        reports.append(_agent_report(ledger, entries, grading.warnings))
        records.append([_record(entry) for entry in entries])
    if len(reports) == 1:
        return Report(agents=reports)
    first, second = map(HaltedPass, records)
    gap = difference(first, second, {task: task for task in first.by_task if task in second.by_task})
    better: Literal["first", "second"] | None = "first" if gap.low > 0 else "second" if gap.high < 0 else None
    return Report(agents=reports, comparison=AgentComparison(difference=gap, better=better))


def _agent_report(ledger: Ledger, entries: list[Entry], grade_warnings: list[str]) -> AgentReport:
    agent, planned = ledger.evaluation()
    halted = [entry for entry in entries if entry.status is Status.HALTED]
    statuses = Counter(entry.status for entry in entries)
    report = AgentReport(
        ledger=ledger.path.name,
        agent=agent,
        models=sorted({d.model for entry in entries for d in (entry.call, entry.last) if d and d.model}),
        score=estimate_score([_record(entry) for entry in entries]),
        planned=planned,
        resolved=sum(bool(entry.resolved) for entry in entries),
        ungraded=sum(entry.status in GRADABLE and entry.resolved is None for entry in entries),
        unfinished=statuses[Status.RUNNING],
        crashed=statuses[Status.CRASHED],
        submitted=statuses[Status.SUBMITTED],
        endings=dict(Counter(entry.ending for entry in entries if entry.ending).most_common()),
        halts=_calls(halted),
        audits=_calls([entry for entry in entries if entry.audited]),
        spent=spent(entries),
        saved=estimate_saved(halted, entries),
        saved_by_skipping=estimate_saved([entry for entry in halted if entry.stop_step == 0], entries),
        shadow=_shadow(entries) if any(entry.shadow for entry in entries) else None,
        failed_decisions=sum(entry.errors for entry in entries),
        warnings=[],
        runs=[_row(entry) for entry in entries],
    )
    report.warnings = [*report.score.warnings, *_warnings(report, entries), *grade_warnings]
    return report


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
    )


def _calls(entries: Sequence[Entry]) -> Calls:
    pairs = Counter((entry.call.predicted, entry.resolved) for entry in entries if entry.call)
    passes = sum(count for (predicted, _), count in pairs.items() if predicted)
    return Calls(
        runs=len(entries),
        predicted_pass=passes,
        predicted_fail=len(entries) - passes,
        skipped=sum(entry.stop_step == 0 for entry in entries),
        graded=sum(entry.resolved is not None for entry in entries),
        wrong_pass=pairs[True, False],
        wrong_fail=pairs[False, True],
    )


def _shadow(entries: list[Entry]) -> Shadow:
    halts = [entry for entry in entries if entry.shadow_halt]
    return Shadow(
        halts=_calls(halts),
        saved=spent_after_call(halts, entries),
        score=estimate_score([_record(entry, with_halting_on=True) for entry in entries]),
        submits=sum(entry.shadow and entry.call is not None and not entry.called_halt for entry in entries),
    )


def _row(entry: Entry) -> RunRow:
    call = entry.call
    return RunRow(
        **entry.model_dump(include={"task_id", "rollout", "status", "steps", "resolved", "audited", "error"}),
        action=call.action if call else None,
        stop_step=call.step if call else None,
        predicted=call.predicted if call else None,
        p_success=(call or entry.last or Decision()).p_success,
        reasons=call.reasons if call else (),
    )


def _warnings(report: AgentReport, entries: list[Entry]) -> list[str]:
    found = []
    if report.planned and report.planned > len(entries):
        found.append(f"Only {len(entries)} of {report.planned} runs have started, and the score is of those alone.")
    if report.submitted or (report.agent or "").endswith("+eet"):  # Its prompts change runs that it does not stop.
        found.append(
            f"EET changed the agent: it submitted {report.submitted} of the runs early. "
            "This is the score of the agent with EET, not of the agent alone."
        )
    if failed := [entry for entry in entries if entry.errors]:
        found.append(
            f"Failed decisions: {report.failed_decisions}, in {len(failed)} of the runs, which went on. "
            f"The last: {failed[-1].error}"
        )
    if len(report.models) > 1:
        found.append(f"The stopping model changed during the evaluation: {some_of(report.models)}.")
    checked = [(e.call, e.resolved) for e in entries if e.shadow_halt and e.call and e.resolved is not None]
    if checked:
        wrong = sum(call.predicted != resolved for call, resolved in checked)
        risk = fmean(abs(bool(call.predicted) - (call.p_success or 0)) for call, _ in checked)
        if binom.sf(wrong - 1, len(checked), risk) < 0.02:
            found.append(
                f"{wrong} of {len(checked)} would-be halts were wrong, where the model expected "
                f"{risk * len(checked):.1f}. This agent is unlike those it learned from: do not turn halting on yet."
            )
    return found
