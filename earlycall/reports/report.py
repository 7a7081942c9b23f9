"""The score of one evaluation or of several, how sure it is, and what was saved."""

from collections.abc import Sequence

from earlycall.errors import InputError
from earlycall.ledger.grading import GradeFiles
from earlycall.ledger.store import Ledger
from earlycall.reports.contents import AgentReport, Report
from earlycall.reports.ledger_facts import LedgerFacts, ScoredPass
from earlycall.reports.planned_report import report_planned
from earlycall.reports.ranking import Field


def build_report(sources: Sequence[tuple[Ledger, GradeFiles]], *, by_reward: bool = False) -> Report:
    """A plan scores the mean reward, so beside one with partial credit, every ledger does."""
    if not sources:
        raise InputError("give one ledger, or more to compare")
    ledgers = [LedgerFacts.read(*source) for source in sources]
    by_reward = by_reward or any(facts.stored_plan and facts.has_partial_credit for facts in ledgers)
    agents, passes = zip(*(_report(facts, by_reward) for facts in ledgers), strict=True)
    if len(agents) == 1:
        return Report(agents=list(agents))
    field = Field(passes)
    if len(agents) == 2:
        return Report(agents=list(agents), comparison=field.pairs[0])
    return Report(agents=list(agents), ranking=field.ranking(), pairs=field.pairs)


def _report(facts: LedgerFacts, by_reward: bool) -> tuple[AgentReport, ScoredPass]:
    if facts.stored_plan:
        return report_planned(facts, facts.stored_plan)
    from earlycall.reports.halted_report import report_halted  # It loads numba, which takes a second.

    return report_halted(facts, by_reward)
