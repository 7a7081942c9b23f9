"""`earlycall sweep` and `earlycall ablate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from earlycall.errors import InputError

app = typer.Typer()

Bench = Annotated[Path, Argument(help="A benchmark folder.")]
Out = Annotated[Path | None, Option(help="Also write the comparison here, as Markdown, JSON and a plot.")]
Accuracy = Annotated[float, Option(help="The share of halts that must be right.")]
Orders = Annotated[int, Option(help="Random task orders to average over.")]


@app.command()
def sweep(
    bench: Bench,
    recipe: Literal["default", "paper"] = "default",
    backbones: Annotated[str, Option(help="With commas. By default lightgbm,logistic,mlp.")] = "",
    judge: Annotated[str, Option(help="Add the judge: true, or a model's hub name or folder.")] = "false",
    trials: Annotated[int, Option(help="For each backbone. The first is its untuned defaults.")] = 12,
    judge_trials: Annotated[int | None, Option(help="By default 1 on a CPU and 4 with CUDA.")] = None,
    parameter: Annotated[list[str] | None, Option(help="Repeatable: hold one fixed, as BACKBONE.NAME=VALUE.")] = None,
    protocol: Annotated[
        Literal["new-agent", "new-task"] | None, Option(help="By default new-agent, unless there is one agent.")
    ] = None,
    hold_out: Annotated[list[str] | None, Option(help="Repeatable. By default a third of the agents.")] = None,
    accuracy: Accuracy = 0.95,
    max_distortion: Annotated[float | None, Option(help="In points. By default 20 x (1 - accuracy).")] = None,
    max_overhead_ms: Annotated[float, Option(help="The longest median decision.")] = 100.0,
    min_step: Annotated[int | None, Option(help="Never halt earlier.")] = None,
    patience: Annotated[int | None, Option(help="Looks in a row that must agree.")] = None,
    audit_rate: Annotated[float | None, Option(help="The share of would-be halts that run on.")] = None,
    grades: Annotated[Literal["late", "pilot", "end"] | None, Option(help="When grades arrive.")] = None,
    grade_delay: Annotated[int | None, Option(help="With --grades late: how many runs late.")] = None,
    pilot: Annotated[int | None, Option(help="With --grades pilot: the batch's size.")] = None,
    family: Annotated[list[str] | None, Option(help="Repeatable: behaviour, text, reference.")] = None,
    folds: Annotated[int | None, Option(help="Inner folds. With the judge, 1.")] = None,
    stride: Annotated[int | None, Option(help="Score only every n-th step.")] = None,
    max_prefixes: Annotated[int | None, Option(help="Train on a sample of this many prefixes.")] = None,
    orders: Orders = 10,
    seed: int = 0,
    baselines: Annotated[bool, Option(help="Measure the baselines too.")] = True,
    name: Annotated[str | None, Option(help="The registered model. By default earlycall-<folder name>.")] = None,
    register: Annotated[bool, Option(help="Register the winner and put it through the gate.")] = True,
    storage: Annotated[
        str | None, Option(envvar="EARLYCALL_STORAGE", help="The URL of a database that workers share.")
    ] = None,
    worker: Annotated[bool, Option("--worker", help="Only add trials to the sweep with the same settings.")] = False,
    heartbeat: Annotated[int, Option(help="Seconds. A trial that misses four is taken for dead.")] = 10,
    out: Out = None,
) -> None:
    """Tune the backbones, compare them on held-out data, and register and promote the winner. Run again to resume."""
    from rich.console import Console

    from earlycall.experiments.replay.job import parse_parameters
    from earlycall.experiments.sweep.settings import Sweep, parameters_by_backbone

    given = {
        "name": recipe,
        "families": _listed(*family or ()) or None,
        "accuracy": accuracy,
        "max_distortion": max_distortion,
        "min_step": min_step,
        "patience": patience,
        "audit_rate": audit_rate,
        "grades": grades,
        "grade_delay": grade_delay,
        "pilot": pilot,
        "folds": folds,
        "stride": stride,
        "max_prefixes": max_prefixes,
        "seed": seed,
    }
    answer = judge.strip().lower()
    with_judge = answer not in ("", "false", "no", "off", "0")
    model = {"judge.model": judge} if with_judge and answer not in ("true", "yes", "on", "1") else {}
    settings = Sweep.model_validate(
        {
            "recipe": {key: value for key, value in given.items() if value is not None},
            "backbones": _listed(backbones),
            "judge": with_judge,
            "parameters": parameters_by_backbone(model | parse_parameters(parameter or ())),
            "trials": trials,
            "judge_trials": judge_trials,
            "protocol": protocol,
            "hold_out": hold_out or (),
            "orders": orders,
            "max_overhead_ms": max_overhead_ms,
            "baselines": baselines,
            "name": name,
            "registers": register,
            "storage": storage or None,
            "heartbeat": heartbeat,
        }
    )
    if worker and out:
        raise InputError("a worker only runs trials: give --out to the sweep itself")

    from earlycall.experiments.sweep.job import sweep_folder, work_on_folder

    if worker:
        work_on_folder(bench, settings)
    else:
        Console().print(*sweep_folder(bench, settings, out).comparison.summary(), sep="\n")


@app.command()
def ablate(
    bench: Bench,
    recipe: Literal["default", "paper"] = "paper",
    backbone: Annotated[str, Option(help="lightgbm, logistic or mlp.")] = "lightgbm",
    parameter: Annotated[list[str] | None, Option(help="Repeatable: a backbone parameter, as NAME=VALUE.")] = None,
    protocol: Literal["new-agent", "new-task"] = "new-agent",
    hold_out: Annotated[list[str] | None, Option(help="Repeatable. By default, each agent that has runs.")] = None,
    accuracy: Accuracy = 0.95,
    threshold: Annotated[float, Option(help="The paper recipe's threshold.")] = 0.95,
    orders: Orders = 10,
    seed: int = 0,
    out: Out = None,
) -> None:
    """Evaluate with all the feature families, then without each in turn."""
    from rich.console import Console

    from earlycall.experiments.replay.evaluation import Experiment
    from earlycall.experiments.replay.job import parse_parameters
    from earlycall.experiments.sweep.ablation import ablate_folder

    settings = {
        "name": recipe,
        "backbone": backbone,
        "parameters": parse_parameters(parameter or ()),
        "accuracy": accuracy,
        "threshold": threshold,
        "seed": seed,
    }
    experiment = Experiment.model_validate(
        {"recipe": settings, "protocol": protocol, "hold_out": hold_out or (), "orders": orders}
    )
    Console().print(*ablate_folder(bench, experiment, out).summary(), sep="\n")


def _listed(*texts: str) -> list[str]:
    return [name for text in texts for name in text.replace(",", " ").split()]
