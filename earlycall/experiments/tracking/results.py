"""Writes the results page from evaluations' metrics.json files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.tracking.tables import HEADLINE, cell, markdown_table

MetricsFile = Mapping[str, Any]


@dataclass(frozen=True)
class Target:
    steps_saved: float
    accuracy: float
    distortion: float | None = None

    def misses(self, figures: Metrics) -> list[str]:
        missed = [key for key in ("steps_saved", "accuracy") if (figures[key] or 0) < getattr(self, key)]
        if self.distortion is not None and (figures["distortion"] or 0) > self.distortion:
            missed.append("distortion")
        return [key.replace("_", " ") for key in missed]


def saved_at(curve: Sequence[Metrics], accuracy: float) -> float:
    """The steps saved where a curve falls to this accuracy, by interpolation; 0 if it is never that accurate."""
    points = sorted((row["steps_saved"] or 0, row["accuracy"]) for row in curve if row["accuracy"] is not None)
    saved, accuracies = np.reshape(points, (-1, 2)).T
    ceiling = np.maximum.accumulate(accuracies[::-1])
    return float(np.interp(accuracy, ceiling, saved[::-1], right=0)) if len(points) else 0.0


def targets_table(rows: Mapping[str, tuple[Target, MetricsFile]]) -> str:
    def line(name: str, target: Target, metrics: MetricsFile) -> list[str]:
        goals = (f"{target.steps_saved:.0%}", f"{target.accuracy:.0%}", target.distortion)
        pairs = zip(("steps_saved", "accuracy", "distortion"), goals, strict=True)
        misses = target.misses(dict(metrics))
        figures = [cell(key, metrics[key]) + (f" ({goal})" if goal else "") for key, goal in pairs]
        return [name, *figures, f"**misses** {' and '.join(misses)}" if misses else "met"]

    header = ("Data", "Steps saved", "Accuracy", "Distortion", "Target")
    return markdown_table(header, [line(name, *row) for name, row in rows.items()])


def sources_table(rows: Mapping[str, MetricsFile]) -> str:
    def line(name: str, metrics: MetricsFile) -> list[str]:
        skips, level = metrics["steps_saved_by_skips"], metrics["target_accuracy"]
        alone, both = saved_at(metrics["baseline_curves"]["history"], level), saved_at(metrics["curve"], level)
        shares = (skips, metrics["steps_saved"] - skips, alone, both)
        return [name, *(f"{share:.1%}" for share in shares), f"{100 * (both - alone):+.1f}"]

    header = ("Data", "By skips", "By mid-run halts", "History alone", "With the backbone", "Gain, points")
    return markdown_table(header, [line(*row) for row in rows.items()])


def figures_table(first: str, rows: Mapping[str, MetricsFile], keys: Sequence[str] = HEADLINE) -> str:
    header = [first, *(key.replace("_", " ").capitalize() for key in keys)]
    return markdown_table(header, [[name, *(cell(key, row.get(key)) for key in keys)] for name, row in rows.items()])
