"""The figures of replayed plans. Errors and half-widths are in points, and the rest are fractions or counts."""

import polars as pl

from earlycall.experiments.budget.replay import ERROR_COLUMNS
from earlycall.experiments.replay.metrics import HELD, Metrics
from earlycall.experiments.replay.over_agents import AgentTotals, agent_totals

ERROR = 100 * (pl.col("estimate") - pl.col("true")).abs()
_OF_EACH_PLAN = {
    "error": ERROR,
    "half_width": 50 * (pl.col("high") - pl.col("low")),
    "held": HELD,
    "spent_share": pl.col("spent_share"),
}


def plan_figures(plans: pl.DataFrame) -> Metrics:
    figures = plans.select(
        **{key: value.mean() for key, value in _OF_EACH_PLAN.items()},
        bias=100 * (pl.col("estimate") - pl.col("true")).mean(),
        spent_share_p95=pl.col("spent_share").quantile(0.95, "higher"),
        spent_usd=pl.col("spent_usd").mean(),
        batches=pl.col("batches").mean(),
        halted=pl.col("halted").sum() / pl.col("runs").sum(),
        plans=pl.len(),
    ).row(0, named=True)
    if "random_error" in plans.columns:
        figures["random_error"] = sampler_figures(plans, "random-subset")["error"]
        figures["error_ratio"] = figures["error"] / figures["random_error"] if figures["random_error"] > 1e-9 else None
    return figures


def sampler_figures(plans: pl.DataFrame, name: str) -> Metrics:
    return plans.select(pl.col("spent_share").mean(), error=100 * pl.col(ERROR_COLUMNS[name]).mean()).row(0, named=True)


def plan_totals(plans: pl.DataFrame) -> AgentTotals:
    return agent_totals(plans, {key: (value.sum(), pl.len()) for key, value in _OF_EACH_PLAN.items()})


def sampler_totals(plans: pl.DataFrame, name: str) -> AgentTotals:
    return agent_totals(plans, {"error": (100 * pl.col(ERROR_COLUMNS[name]).sum(), pl.len())})
