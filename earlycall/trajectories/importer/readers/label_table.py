"""A table of results, as grades for runs or as outcomes."""

from collections.abc import Iterator
from pathlib import Path

from earlycall.trajectories.importer.findings import Label, PassRule
from earlycall.trajectories.outcomes import as_outcomes, numbered
from earlycall.trajectories.tables.results import Reading, Result, read_results
from earlycall.trajectories.types import Outcome, Problem

NO_GRADE = "its row in the table has no grade"


def read_label_table(file: Path, rule: PassRule) -> Iterator[Label | Problem]:
    results, problems = read_results(file, Reading(rule.pass_mark, rule.reward_key))
    yield from (as_label(result) for result in results)
    yield from problems


def as_label(row: Result, is_outcome: bool = False) -> Label:
    return Label(
        row.task_id,
        row.resolved,
        row.rollout,
        row.agent,
        NO_GRADE if row.resolved is None else "",
        is_outcome=is_outcome,
        steps=row.steps,
        cost_usd=row.cost_usd,
        reward=row.reward,
        date=row.date,
        category=row.category,
        from_table=True,
    )


def read_as_outcomes(file: Path, rule: PassRule) -> Iterator[Label | Outcome | Problem]:
    """With no agent column, the table is about the agent that is being imported."""
    results, problems = read_results(file, Reading(rule.pass_mark, rule.reward_key, full_names=True))
    yield from problems
    if not any(result.agent for result in results):
        yield from (as_label(result, is_outcome=True) for result in results)
        return
    outcomes, repeats = as_outcomes(str(file), numbered(results))
    yield from (*outcomes, *repeats)
