"""The files that an evaluation writes. The two tables are enough to recompute the figures."""

from pathlib import Path
from typing import Any

import orjson
import polars as pl

from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.tracking.plots import write_plots


def write_evaluation(evaluation: Evaluation, settings: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    decisions = evaluation.decisions.select(
        "order", "agent", "task_id", "rollout", "steps", "stop_step", pl.col("predicted").cast(pl.Int8)
    )
    _write_csv(decisions, folder / "decisions.csv")
    _write_csv(evaluation.estimates.select("order", "agent", "estimate", "low", "high"), folder / "estimates.csv")
    record = {
        **evaluation.figures,
        "target_accuracy": evaluation.recipe.accuracy,
        "settings": settings,
        "agents": evaluation.by_agent(),
        "baselines": evaluation.baselines,
        "curve": evaluation.curve,
        "baseline_curves": evaluation.baseline_curves,
        "rehearsals": evaluation.rehearsals,
        "notes": evaluation.notes,
    }
    (folder / "metrics.json").write_bytes(orjson.dumps(record, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY))
    write_plots(evaluation, folder)


def _write_csv(table: pl.DataFrame, file: Path) -> None:
    # A spreadsheet would run a name that starts like a formula.
    table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv(file)
