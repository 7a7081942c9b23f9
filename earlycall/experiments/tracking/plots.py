"""The three plots of an evaluation."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.replay.metrics import Metrics

_CALIBRATION_EDGES = (0.03, 0.08, 0.15, 0.3, 0.5, 0.7, 0.85, 0.92, 0.97)


def write_plots(evaluation: Evaluation, folder: Path) -> None:
    name = f"{evaluation.recipe.name} recipe"
    others = {label: curve for label, curve in evaluation.baseline_curves.items() if curve is not evaluation.curve}
    points = {
        name: evaluation.figures,
        **{k: v for k, v in evaluation.baselines.items() if v is not evaluation.figures},
    }
    figure, axes = new_plot("Savings against accuracy")
    draw_savings(axes, {name: evaluation.curve, **others}, points, evaluation.recipe.accuracy)
    figure.savefig(folder / "savings.png")
    _calibration(evaluation.decisions).savefig(folder / "calibration.png")
    _rates(evaluation.by_agent()).savefig(folder / "rates.png")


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
        if "accuracy" not in point:
            continue
        line = [(row["steps_saved"], row["accuracy"]) for row in curves.get(label, ()) if row["accuracy"] is not None]
        axes.plot(*np.array(line, float).reshape(-1, 2).T, color=f"C{number}", linewidth=1.2)
        halts = point["accuracy"] is not None
        dot = np.array([[point["steps_saved"]], [point["accuracy"]]], float)
        axes.plot(*dot, "o", color=f"C{number}", label=label if halts else f"{label} (never halts)")
    axes.axhline(target, color="grey", linestyle=":", label="target")
    axes.set(xlabel="steps saved", ylabel="accuracy of halts", xlim=(0, None))
    _style(axes)
    axes.legend(fontsize="small")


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
    axes.set(xlabel="predicted chance of success (dot area: runs)", ylabel="share resolved")
    _style(axes)
    axes.legend(fontsize="small", markerscale=0.6)
    return figure


def _rates(agents: Mapping[str, Metrics]) -> Figure:
    names = sorted(agents, key=lambda name: agents[name]["true"] or 0)
    true, estimate, low, high = np.array([[agents[n][k] for n in names] for k in ("true", "estimate", "low", "high")])
    figure, axes = new_plot("True and reported resolve rates", 1.8 + 0.3 * len(names))
    places = np.arange(len(names))
    errors = np.maximum([estimate - low, high - estimate], 0)
    axes.errorbar(estimate, places, xerr=errors, fmt="o", capsize=3, label="reported, with 95% interval")
    axes.plot(true, places, "x", color="C3", zorder=3, label="true")
    axes.set_yticks(places, [name[:48] for name in names], fontsize="small", parse_math=False)
    axes.set(xlabel="resolve rate, mean over orders", ylim=(-0.6, len(names) - 0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small", loc="lower right")
    return figure


def _style(axes: Axes) -> None:
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
