"""`earlycall run`, `grade`, `report` and `export`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from earlycall.errors import InputError

if TYPE_CHECKING:
    from earlycall.harnesses.grading import GradeFiles

app = typer.Typer()

LedgerFile = Annotated[Path, Argument(help="The evaluation's ledger.")]
Grades = Annotated[list[Path] | None, Option(help="Repeatable: a SWE-bench report, Harbor job, Inspect log or CSV.")]
RewardKey = Annotated[str | None, Option(help="Which of several rewards or scorers is the grade.")]
PassMark = Annotated[float, Option(help="The least reward that counts as resolved.")]
GradedAgent = Annotated[str | None, Option(help="Whose grades to take from a file that has several agents'.")]


@app.command()
def run(
    model: Annotated[str, Argument(help="The URL of `mlflow models serve`, or a model folder.")],
    arguments: Annotated[list[str], Argument(help="After `--`: the arguments of `mini-extra swebench` or `inspect`.")],
    ledger: Annotated[Path, Option(help="Where to record the runs. Give the same file to resume.")],
    harness: Literal["mini-swe-agent", "inspect"] = "mini-swe-agent",
    shadow: Annotated[bool, Option("--shadow", help="Decide and record, but halt nothing.")] = False,
    pilot: Annotated[int | None, Option(min=1, help="Run this many tasks first, and have them graded.")] = None,
    grader: Annotated[str | None, Option(help="A shell command that grades each batch into --grades.")] = None,
    grades: Grades = None,
    agent: Annotated[str | None, Option(help="The agent's name. By default, from the harness and its model.")] = None,
    rollout: Annotated[str | None, Option(help="Names a repeat of the same tasks in the same ledger.")] = None,
    seed: Annotated[int, Option(help="Seeds the task order and the audits.")] = 0,
    timeout: Annotated[float, Option(help="Seconds to wait for a served decision.")] = 10.0,
    reward_key: RewardKey = None,
    pass_mark: PassMark = 1.0,
) -> None:
    """Run a harness, and halt each run once its outcome is clear."""
    from earlycall.harnesses import Monitor

    if harness == "inspect" and (pilot or grader or grades or rollout):
        raise InputError("--pilot, --grader, --grades and --rollout are for mini-swe-agent: Inspect grades as it goes")
    files = _files(grades, reward_key, pass_mark, rollout=rollout or "0")
    monitor = Monitor(model, ledger, agent=agent, shadow=shadow, seed=seed, timeout=timeout)
    if harness == "inspect":
        from earlycall.harnesses.inspect_hook import run_inspect

        run_inspect(monitor, arguments, files.rule)
    else:
        from earlycall.harnesses.mini_batch import run_batch
        from earlycall.harnesses.pilot import run_in_batches

        def run_first(count: int | None) -> None:
            run_batch(monitor, arguments, first=count, rollout=rollout or "0")

        run_in_batches(run_first, monitor.ledger, pilot, grader, files, _say)


@app.command()
def grade(
    ledger: LedgerFile,
    grades: Annotated[list[Path], Argument(help="SWE-bench reports, Harbor jobs, Inspect logs or CSVs.")],
    agent: GradedAgent = None,
    rollout: Annotated[str | None, Option(help="The rollout that the grades are of, where they name none.")] = None,
    reward_key: RewardKey = None,
    pass_mark: PassMark = 1.0,
) -> None:
    """Record a harness's grades in a ledger. Runs that start later learn from them."""
    from earlycall.harnesses.grading import record_grades
    from earlycall.harnesses.ledger import Ledger

    _say(*record_grades(Ledger(ledger), _files(grades, reward_key, pass_mark, agent, rollout)).summary())


@app.command()
def report(
    ledger: LedgerFile,
    other: Annotated[Path | None, Argument(help="A second agent's ledger, to compare with.")] = None,
    grades: Grades = None,
    other_grades: Annotated[list[Path] | None, Option(help="Repeatable: the second agent's grades.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of the tables.")] = False,
    html: Annotated[Path | None, Option(help="Also write one self-contained page.")] = None,
    mlflow: Annotated[bool, Option("--mlflow", help="Also log the report to MLflow.")] = False,
    agent: GradedAgent = None,
    reward_key: RewardKey = None,
    pass_mark: PassMark = 1.0,
) -> None:
    """The score, how sure it is and what was saved. With two ledgers, whether one agent is better."""
    from rich.console import Console

    from earlycall.harnesses.ledger import Ledger
    from earlycall.harnesses.report import build_report
    from earlycall.harnesses.report_text import for_terminal

    if other_grades and not other:
        raise InputError("--other-grades needs a second ledger")
    sources = [(Ledger(ledger), _files(grades, reward_key, pass_mark, agent))]
    result = build_report(
        [*sources, (Ledger(other), _files(other_grades, reward_key, pass_mark))] if other else sources
    )
    if as_json:
        typer.echo(result.model_dump_json(indent=2))
    else:
        Console().print(*for_terminal(result), sep="\n")
    if html:
        from earlycall.harnesses.report_page import write_page

        write_page(result, html)
    if mlflow:
        from earlycall.experiments.live_logging import log_report

        with redirect_stdout(sys.stderr):  # MLflow prints links, which would spoil the JSON.
            typer.echo(f"Logged to MLflow as run {' and '.join(log_report(result))}.")


@app.command()
def export(
    ledger: LedgerFile,
    out: Annotated[Path, Option(help="The benchmark folder to add the runs to.")],
    grades: Grades = None,
    agent: Annotated[str | None, Option(help="The agent's name in the folder. By default the ledger's.")] = None,
    reward_key: RewardKey = None,
    pass_mark: PassMark = 1.0,
) -> None:
    """Add a ledger's finished, graded runs to a benchmark folder, for the next model to learn from."""
    from earlycall.harnesses.export import export_runs
    from earlycall.harnesses.grading import graded_entries
    from earlycall.harnesses.ledger import Ledger

    opened = Ledger(ledger)
    entries, grading = graded_entries(opened, _files(grades, reward_key, pass_mark))
    counts = export_runs(opened, entries, out, agent)
    _say(*(f"{count} {what}" for what, count in sorted(counts.items())), *grading.warnings)


def _files(
    paths: list[Path] | None, key: str | None, mark: float, agent: str | None = None, rollout: str | None = None
) -> "GradeFiles":
    from earlycall.harnesses.grading import GradeFiles

    rule = {"reward_key": key, "pass_mark": mark}
    return GradeFiles.model_validate({"paths": paths or (), "rule": rule, "agent": agent, "rollout": rollout})


def _say(*lines: str) -> None:
    from earlycall.harnesses.report_text import printable

    for line in lines:
        typer.echo(printable(line))
