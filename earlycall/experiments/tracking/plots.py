"""The plots of an evaluation."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from earlycall.experiments.budget.evaluation import BudgetEvaluation
from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.replay.methods import method_name
from earlycall.experiments.replay.metrics import Metrics

_CALIBRATION_EDGES = (0.03, 0.08, 0.15, 0.3, 0.5, 0.7, 0.85, 0.92, 0.97)


def plots_of(evaluation: Evaluation | BudgetEvaluation) -> dict[str, Callable[[], Figure]]:
    """Each file's name, and what draws it."""
    rates = {"rates.png": lambda: _rates(evaluation.by_agent())}
    if isinstance(evaluation, BudgetEvaluation):
        return {"cost_curve.png": partial(_cost_curve, evaluation), **rates}
    calibration = partial(_calibration, evaluation.decisions)
    return {"savings.png": partial(_savings, evaluation), "calibration.png": calibration, **rates}


def new_plot(title: str, height: float = 4.5) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.5, height), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.set_title(title)
    return figure, axes


def draw_savings(
    axes: Axes, curves: Mapping[str, Sequence[Metrics]], points: Mapping[str, Metrics], target: float
) -> None:
    """A dot for each method at its chosen thresholds, and a line through other thresholds where it has them."""
    for number, (label, point) in enumerate(points.items()):
        if "accuracy" not in point:  # A sample or a plan calls no outcome.
            continue
        line = [(row["steps_saved"], row["accuracy"]) for row in curves.get(label, ()) if row["accuracy"] is not None]
        axes.plot(*np.array(line, float).reshape(-1, 2).T, color=f"C{number}", linewidth=1.2)
        halts = point["accuracy"] is not None
        dot = np.array([[point["steps_saved"]], [point["accuracy"]]], float)
        axes.plot(*dot, "o", color=f"C{number}", label=label if halts else f"{label} (never halts)")
    axes.axhline(target, color="grey", linestyle=":", label="target")
    axes.set(xlabel="steps saved (% of all steps)", ylabel="accuracy (% of halts that were right)", xlim=(0, None))
    _style(axes)
    axes.legend(fontsize="small")


def _savings(evaluation: Evaluation) -> Figure:
    points = evaluation.baselines | {evaluation.method: evaluation.figures}
    curves = evaluation.baseline_curves | {evaluation.method: evaluation.curve}
    order = dict.fromkeys([evaluation.method, *points])
    figure, axes = new_plot(_titled("Savings against accuracy", evaluation.drift))
    named = {method_name(key): curve for key, curve in curves.items()}
    draw_savings(axes, named, {method_name(key): points[key] for key in order}, evaluation.recipe.accuracy)
    return figure


def _cost_curve(evaluation: BudgetEvaluation) -> Figure:
    """A line through other shares for each method, and a dot at the budget that was asked for."""
    figure, axes = new_plot(_titled("Error against cost", evaluation.drift))
    points = {evaluation.method: evaluation.figures} | evaluation.baselines
    curves = {evaluation.method: evaluation.curve} | evaluation.baseline_curves
    for number, (key, point) in enumerate(points.items()):
        line = sorted((row["spent_share"], row["error"]) for row in [*curves.get(key, ()), point])
        style: dict[str, Any] = {"color": f"C{number}", "zorder": 3 if key == evaluation.method else 2}
        axes.plot(*np.array(line, float).T, linewidth=1.2, **style)
        axes.plot(*np.array([[point["spent_share"]], [point["error"]]], float), "o", label=method_name(key), **style)
    axes.set(xlabel="spent (% of a full pass's cost)", ylabel="mean error (points)", xlim=(0, None), ylim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small")
    return figure


def _titled(title: str, drift: str | None) -> str:
    return f"{title}, with the drift {drift}" if drift else title


def _calibration(decisions: pl.DataFrame) -> Figure:
    figure, axes = new_plot("Calibration at each run's last decision")
    axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="perfect")
    scored = decisions.filter(pl.col("p_success").is_not_nan()).with_columns(
        bin=pl.lit(pl.Series(_CALIBRATION_EDGES)).search_sorted(pl.col("p_success"))
    )
    for label, kept in (("halted", pl.col("stop_step").is_not_null()), ("finished", pl.col("stop_step").is_null())):
        bins = scored.filter(kept).group_by("bin").agg(pl.col("p_success", "resolved").mean(), pl.len())
        sizes = 10 + 800 * bins["len"].to_numpy() / max(len(scored), 1)
        axes.scatter(bins["p_success"], bins["resolved"], s=sizes, alpha=0.6, label=f"{label} runs")
    axes.set(xlabel="predicted chance of success (%; dot area: runs)", ylabel="resolved (% of runs)")
    _style(axes)
    axes.legend(fontsize="small", markerscale=0.6)
    return figure


def _rates(agents: Mapping[str, Metrics]) -> Figure:
    names = sorted(agents, key=lambda name: agents[name]["true"] or 0)
    true, estimate, low, high = np.array([[agents[n][k] for n in names] for k in ("true", "estimate", "low", "high")])
    figure, axes = new_plot("True and reported scores", 1.8 + 0.3 * len(names))
    places = np.arange(len(names))
    errors = np.maximum([estimate - low, high - estimate], 0)
    axes.errorbar(estimate, places, xerr=errors, fmt="o", capsize=3, label="reported, with 95% interval")
    axes.plot(true, places, "x", color="C3", zorder=3, label="true")
    axes.set_yticks(places, [name[:48] for name in names], fontsize="small", parse_math=False)
    axes.set(xlabel="score (%), mean over orders", ylim=(-0.6, len(names) - 0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small", loc="lower right")
    return figure


def _style(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
