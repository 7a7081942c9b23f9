"""The files that an evaluation writes. The tables are enough to recompute the figures."""

from pathlib import Path
from typing import Any

import orjson
import polars as pl

from earlycall.experiments.budget.evaluation import BudgetEvaluation
from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.tracking.plots import plots_of


def file_names(evaluation: Evaluation | BudgetEvaluation) -> list[str]:
    return ["metrics.json", *_tables(evaluation), *plots_of(evaluation)]


def write_evaluation(evaluation: Evaluation | BudgetEvaluation, settings: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, table in _tables(evaluation).items():
        # A spreadsheet would run a name that starts like a formula.
        table.with_columns(pl.col(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv(folder / name)
    record = {
        **evaluation.figures,
        **evaluation.targets,
        "method": evaluation.method,
        "drift": evaluation.drift,
        **evaluation.over_agents(),
        "settings": settings,
        "agents": evaluation.by_agent(),
        "baselines": evaluation.baselines,
        "curve": evaluation.curve,
        "baseline_curves": evaluation.baseline_curves,
        "rehearsals": evaluation.rehearsals,
        "notes": evaluation.notes,
    }
    (folder / "metrics.json").write_bytes(orjson.dumps(record, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY))
    for name, draw in plots_of(evaluation).items():
        draw().savefig(folder / name)


def _tables(evaluation: Evaluation | BudgetEvaluation) -> dict[str, pl.DataFrame]:
    """The true outcome comes last, so that readers of the earlier columns are not disturbed."""
    rates = ("order", "agent", "estimate", "low", "high", "true")
    if isinstance(evaluation, BudgetEvaluation):
        return {"estimates.csv": evaluation.plans.select(rates), "plans.csv": evaluation.plans}
    run = ("order", "agent", "task_id", "rollout", "steps", "stop_step")
    return {
        "decisions.csv": evaluation.decisions.select(*run, pl.col("predicted", "resolved").cast(pl.Int8)),
        "estimates.csv": evaluation.estimates.select(rates),
    }
