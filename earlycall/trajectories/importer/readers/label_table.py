"""A table of grades: `task_id` and `resolved`, and optionally `agent`, `rollout`, `steps` and `cost_usd`."""

from collections.abc import Iterator
from pathlib import Path

from earlycall.errors import InputError
from earlycall.trajectories.importer.findings import Label
from earlycall.trajectories.outcomes import read_outcomes
from earlycall.trajectories.tables import open_table, read_table
from earlycall.trajectories.types import Outcome, Problem


def read_label_table(file: Path, *, as_outcomes: bool = False) -> Iterator[Label | Problem]:
    for row in read_table(file, ("task_id", "resolved"), ("agent", "rollout", "steps", "cost_usd")):
        try:
            resolved = row.flag("resolved")
            yield Label(
                row.text("task_id"),
                resolved,
                rollout=row["rollout"] or None,
                agent=row["agent"] or None,
                note="its row in the table has no grade" if resolved is None else "",
                is_outcome=as_outcomes,
                steps=row.count("steps") if as_outcomes else None,
                cost_usd=row.amount("cost_usd") if as_outcomes else None,
            )
        except InputError as error:
            yield Problem(str(file), row.line, str(error))


def read_as_outcomes(file: Path) -> Iterator[Label | Outcome | Problem]:
    """With no agent column, the table is about the agent that is being imported."""
    if "agent" not in open_table(file, ("task_id", "resolved"), ("agent",)).places:
        yield from read_label_table(file, as_outcomes=True)
        return
    outcomes, problems = read_outcomes(file)
    yield from outcomes
    yield from (Problem(str(file), problem.line, problem.cause) for problem in problems)
