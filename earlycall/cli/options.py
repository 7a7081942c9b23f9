"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from earlycall.ledger.grading import GradeFiles


LedgerFile = Annotated[Path, Argument(help="The evaluation's ledger.")]
Grades = Annotated[list[Path] | None, Option(help="Repeatable: a SWE-bench report, Harbor job, Inspect log or CSV.")]
RewardKey = Annotated[str | None, Option(help="Which of several rewards or scorers is the grade.")]
PassMark = Annotated[float, Option(help="The least reward that counts as resolved.")]
GradedAgent = Annotated[str | None, Option(help="Whose grades to take from a file that has several agents'.")]


def grade_files(
    paths: list[Path] | None, key: str | None, mark: float, agent: str | None = None, rollout: str | None = None
) -> "GradeFiles":
    from earlycall.ledger.grading import GradeFiles

    rule = {"reward_key": key, "pass_mark": mark}
    return GradeFiles.model_validate({"paths": paths or (), "rule": rule, "agent": agent, "rollout": rollout})


def say(*lines: str) -> None:
    from earlycall.reports.text import printable

    for line in lines:
        typer.echo(printable(line))
