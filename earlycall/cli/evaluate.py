"""`earlycall evaluate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

app = typer.Typer()


@app.command()
def evaluate(
    bench: Annotated[Path, Argument(help="A benchmark folder.")],
    out: Annotated[Path, Option(help="Where to write metrics.json, two tables and three plots.")],
    recipe: Literal["default", "paper"] = "default",
    backbone: Annotated[str, Option(help="lightgbm, logistic, mlp, judge, or none for history alone.")] = "lightgbm",
    protocol: Literal["new-agent", "new-task"] = "new-agent",
    hold_out: Annotated[list[str] | None, Option(help="Repeatable. By default, each agent that has runs.")] = None,
    accuracy: Annotated[float, Option(help="The share of halts that must be right.")] = 0.95,
    max_distortion: Annotated[float | None, Option(help="In points. By default 20 x (1 - accuracy).")] = None,
    min_step: Annotated[int, Option(help="Never halt earlier. At 0 a halt may skip the task.")] = 0,
    patience: Annotated[int, Option(help="Looks in a row that must agree.")] = 1,
    audit_rate: Annotated[float, Option(help="The share of would-be halts that run on.")] = 0.03,
    grades: Annotated[Literal["late", "pilot", "end"], Option(help="When grades arrive.")] = "late",
    grade_delay: Annotated[int, Option(help="With --grades late: how many runs late.")] = 8,
    pilot: Annotated[int, Option(help="With --grades pilot: the batch's size.")] = 50,
    threshold: Annotated[float, Option(help="The paper recipe's threshold.")] = 0.95,
    family: Annotated[list[str] | None, Option(help="Repeatable: behaviour, text, reference.")] = None,
    parameter: Annotated[list[str] | None, Option(help="Repeatable: a backbone parameter, as NAME=VALUE.")] = None,
    folds: Annotated[int, Option(help="Inner folds; 1 suits slow backbones.")] = 5,
    stride: Annotated[int, Option(help="Score only every n-th step.")] = 1,
    max_prefixes: Annotated[int | None, Option(help="Train on a sample of this many prefixes.")] = None,
    baselines: Annotated[
        str, Option(help="all, none, or some of paper,history,step-cap,repeated-action,random-subset.")
    ] = "all",
    orders: Annotated[int, Option(help="Random task orders to average over.")] = 10,
    seed: int = 0,
    mlflow: Annotated[bool, Option(help="Log the run to MLflow.")] = True,
) -> None:
    """Fit without the held-out data, replay it, and report what halting saves and gets wrong."""
    from rich.console import Console

    from earlycall.experiments.replay.evaluation import Experiment
    from earlycall.experiments.replay.job import evaluate_folder, parse_parameters
    from earlycall.experiments.tracking.tables import evaluation_summary

    settings = {
        "name": recipe,
        "backbone": backbone,
        "parameters": parse_parameters(parameter or ()),
        "families": family or None,
        "accuracy": accuracy,
        "max_distortion": max_distortion,
        "min_step": min_step,
        "patience": patience,
        "audit_rate": audit_rate,
        "grades": grades,
        "grade_delay": grade_delay,
        "pilot": pilot,
        "threshold": threshold,
        "folds": folds,
        "stride": stride,
        "max_prefixes": max_prefixes,
        "seed": seed,
    }
    chosen = {} if baselines == "all" else {"baselines": [] if baselines == "none" else baselines.split(",")}
    experiment = Experiment.model_validate(
        {"recipe": settings, "protocol": protocol, "hold_out": hold_out or (), "orders": orders, **chosen}
    )
    Console().print(*evaluation_summary(evaluate_folder(bench, experiment, out, track=mlflow)), sep="\n")
