"""`earlycall demo`."""

import os
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, typer.Option(help="Where the runs and the MLflow store go.")] = Path("earlycall-demo"),
) -> None:
    """Score a simulated agent on a budget, catch a regression, then train, promote and serve a model."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    out = out.absolute()
    out.mkdir(parents=True, exist_ok=True)

    from earlycall.experiments.demo.planning import plan_and_check

    for line in plan_and_check(out):
        typer.echo(line)
    typer.echo("\n3. Train, promote and serve a model that halts runs: earlycall sweep. This takes a minute or two.")

    from rich.console import Console

    from earlycall.experiments.demo.halting import sweep_and_serve

    console = Console()
    for part in sweep_and_serve(out):
        # A command that is broken across lines cannot be pasted.
        console.print(part, soft_wrap=True)
