"""`earlycall run`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from earlycall.cli.options import Grades, PassMark, RewardKey, grade_files, say
from earlycall.errors import InputError

app = typer.Typer()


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
    files = grade_files(grades, reward_key, pass_mark, rollout=rollout or "0")
    monitor = Monitor(model, ledger, agent=agent, shadow=shadow, seed=seed, timeout=timeout)
    if harness == "inspect":
        from earlycall.harnesses.inspect_hook import run_inspect

        run_inspect(monitor, arguments, files.rule)
    else:
        from earlycall.harnesses.mini_batch import run_batch
        from earlycall.harnesses.pilot import run_in_batches

        def run_first(count: int | None) -> None:
            run_batch(monitor, arguments, first=count, rollout=rollout or "0")

        run_in_batches(run_first, monitor.ledger, pilot, grader, files, say)
