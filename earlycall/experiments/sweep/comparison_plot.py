"""Methods side by side as a picture. Each has a row of its own, so that no dot hides another."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from earlycall.experiments.replay.metrics import Metrics

_PANELS = {
    "steps_saved": "steps saved",
    "accuracy": "accuracy of halts",
    "distortion": "distortion (points)",
    "error": "error (points)",
    "half_width": "half-width (points)",
    "held": "interval held",
}
_WINNER, _OTHERS = "C3", "C0"


def draw_comparison(
    title: str,
    rows: Mapping[str, Metrics],
    curves: Mapping[str, Sequence[Metrics]],
    winner: str | None,
    targets: Mapping[str, float],
) -> Figure:
    keys = ("error", "half_width", "held") if "held" in targets else ("steps_saved", "accuracy", "distortion")
    height = 1 + 0.3 * len(rows)
    figure = Figure(figsize=(9, height + 3.5 * bool(curves)), dpi=120, layout="constrained")
    figure.suptitle(f"{title}, on held-out runs", parse_math=False)
    top, *below = figure.subfigures(1 + bool(curves), 1, False, height_ratios=[height, 3.5][: 1 + bool(curves)]).flat
    panels = top.subplots(1, len(keys), sharey=True, squeeze=False)[0]
    for axes, key in zip(panels, keys, strict=True):
        _draw_panel(axes, key, rows, winner, targets.get(key))
    names = [f"{name} (winner)" if name == winner else name for name in rows]
    panels[0].set_yticks(range(len(rows)), names, parse_math=False)
    panels[0].set_ylim(len(rows) - 0.4, -0.6)
    for part in below:
        _draw_curves(part.subplots(), rows, curves, winner, targets)
    return figure


def _draw_panel(axes: Axes, key: str, rows: Mapping[str, Metrics], winner: str | None, target: float | None) -> None:
    in_points = "points" in _PANELS[key]
    for place, (name, figures) in enumerate(rows.items()):
        if (value := figures.get(key)) is not None:
            _dot(axes, value, place, name == winner, _WINNER if name == winner else _OTHERS)
            text = f"{value:.2f}" if in_points else f"{value:.1%}"
            axes.annotate(text, (value, place), (-9, 0), textcoords="offset points", ha="right", va="center", size=8)
    if target is not None:
        axes.axvline(target, color="grey", linestyle=":")
    else:
        axes.axvline(0, color="grey", linewidth=0.6)
    low, high = axes.get_xlim()
    axes.set_xlim(low - 0.25 * (high - low), high + 0.03 * (high - low))
    ticks = np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high))
    axes.set_xticks(ticks[(ticks >= max(low, 0)) & (ticks <= (high if in_points else min(high, 1)))])
    axes.set_xlabel(_PANELS[key] + ("" if target is None else ", and its limit"))
    if not in_points:
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.grid(alpha=0.25, axis="x")


def _draw_curves(
    axes: Axes,
    rows: Mapping[str, Metrics],
    curves: Mapping[str, Sequence[Metrics]],
    winner: str | None,
    targets: Mapping[str, float],
) -> None:
    """What other thresholds, or other budgets, would have done."""
    across, up = ("spent_share", "error") if "held" in targets else ("steps_saved", "accuracy")
    colours = (f"C{number}" for number in range(1000) if number % 10 != 3)
    for name, curve in curves.items():
        colour = _WINNER if name == winner else next(colours)
        line = np.array([(row[across], row[up]) for row in curve if row[up] is not None], float).reshape(-1, 2)
        axes.plot(*line.T, color=colour, linewidth=1.2, label=f"{name} (winner)" if name == winner else name)
        x, y = rows.get(name, {}).get(across), rows.get(name, {}).get(up)
        if x is not None and y is not None:
            _dot(axes, x, y, name == winner, colour)
    if up in targets:
        axes.axhline(targets[up], color="grey", linestyle=":", label="limit")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel=_PANELS.get(across, "share of the cost spent"), ylabel=_PANELS[up], xlim=(0, None))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.legend(fontsize="small")


def _dot(axes: Axes, x: float, y: float, wins: bool, colour: str) -> None:
    axes.plot(x, y, "*" if wins else "o", color=colour, markersize=13 if wins else 6, zorder=3 + wins)
