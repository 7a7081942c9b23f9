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
    """Train, evaluate, log, promote and serve, on simulated runs and a local MLflow store."""
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")

    from rich.console import Console

    from earlycall.experiments.demo import run_demo

    console = Console()
    for part in run_demo(out):
        # A command that is broken across lines cannot be pasted.
        console.print(part, soft_wrap=True)
