"""The figures that every run reports. Rates are fractions; distortion and interval widths are in points."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from earlycall.experiments.replay.over_agents import AgentTotals, agent_totals
from earlycall.stopping.usage import priced

Metrics = dict[str, float | None]

HELD = pl.col("true").is_between(pl.col("low") - 1e-6, pl.col("high") + 1e-6)

_HALTED = pl.col("stop_step").is_not_null()
_RIGHT = pl.col("predicted") == pl.col("resolved")
_SAVED = (pl.col("steps") - pl.col("stop_step")).fill_null(0)
_HALTING = {
    "runs": pl.len(),
    "halts": _HALTED.sum(),
    "coverage": _HALTED.mean(),
    "accuracy": _RIGHT.mean(),
    "success_accuracy": _RIGHT.filter("predicted").mean(),
    "failure_accuracy": _RIGHT.filter(~pl.col("predicted")).mean(),
    "steps_saved": _SAVED.sum() / pl.col("steps").sum().clip(1),
    "skipped": (pl.col("stop_step") == 0).sum() / pl.len(),
    "steps_saved_by_skips": _SAVED.filter(pl.col("stop_step") == 0).sum() / pl.col("steps").sum().clip(1),
}


def halting_figures(decisions: pl.DataFrame) -> Metrics:
    """Means over orders. `skipped` is the share of runs halted at step 0."""
    audits = {"audited": pl.col("audited").mean()} if "audited" in decisions.columns else {}
    return decisions.group_by("order").agg(**_HALTING, **audits).drop("order").mean().row(0, named=True)


def plain_rates(decisions: pl.DataFrame) -> pl.DataFrame:
    """Each agent's rate with every call counted as real."""
    return decisions.group_by("order", "agent", maintain_order=True).agg(
        estimate=pl.coalesce("predicted", "resolved").mean(), true=pl.col("resolved").mean()
    )


def score_figures(estimates: pl.DataFrame) -> Metrics:
    def gap(column: str) -> pl.Expr:
        return 100 * (pl.col(column) - pl.col("true")).abs().mean()

    ranks = estimates.group_by("order").agg(rank=pl.corr("estimate", "true", method="spearman"))
    figures = {
        "distortion": estimates.select(gap("estimate")).item(),
        "worst_distortion": estimates.group_by("agent").agg(gap=gap("estimate"))["gap"].max(),
        "rank_agreement": ranks["rank"].fill_nan(None).mean(),
    }
    for column in ("plain", "doubly_robust"):
        if column in estimates.columns:
            figures[f"{column}_distortion"] = estimates.select(gap(column)).item()
    if "low" in estimates.columns:
        figures["held"] = estimates.select(HELD.mean()).item()
        figures["interval_coverage"] = figures["held"]  # The first release's key.
        figures["interval_half_width"] = estimates.select(50 * (pl.col("high") - pl.col("low")).mean()).item()
    return figures


def halting_totals(decisions: pl.DataFrame) -> AgentTotals:
    ratios = {
        "coverage": (_HALTED.sum(), pl.len()),
        "accuracy": (_RIGHT.sum(), _HALTED.sum()),
        "steps_saved": (_SAVED.sum(), pl.col("steps").sum()),
    }
    return agent_totals(decisions, ratios)


def score_totals(estimates: pl.DataFrame) -> AgentTotals:
    held = {"held": (HELD.sum(), pl.len())} if "low" in estimates.columns else {}
    gaps = 100 * (pl.col("estimate") - pl.col("true")).abs().sum()
    return agent_totals(estimates, {"distortion": (gaps, pl.len()), **held})


def usage_figures(decisions: pl.DataFrame, usage: Sequence[tuple[np.ndarray, bool]]) -> Metrics:
    """Shares of tokens and dollars saved. The `_estimated` figures give the share of runs that recorded none."""
    saved, total = np.zeros((2, 4))
    guessed_tokens = guessed_dollars = with_text = with_cost = 0
    for row, steps, stop, cost in decisions.select("row", "steps", "stop_step", "cost_usd").iter_rows():
        if row is None:  # An outcome has at most a total cost, which is spread evenly over its steps.
            with_cost += cost is not None
            total[3] += cost or 0
            saved[3] += 0 if stop is None else (cost or 0) * (steps - stop) / steps
            guessed_dollars += cost is not None and bool(stop)
            continue
        table, estimated = usage[row]
        dollars, nominal = priced(table)
        table, guessed_dollars = np.column_stack([table[:, :3], dollars]), guessed_dollars + nominal
        with_text, with_cost, guessed_tokens = with_text + 1, with_cost + 1, guessed_tokens + estimated
        total += table.sum(axis=0)
        saved += 0 if stop is None else table[stop:].sum(axis=0)
    names = ("input_tokens_saved", "cached_tokens_saved", "output_tokens_saved", "dollars_saved")
    return {
        **{name: float(part / whole) if whole else None for name, part, whole in zip(names, saved, total, strict=True)},
        "tokens_estimated": guessed_tokens / with_text if with_text else None,
        "dollars_estimated": guessed_dollars / with_cost if with_cost else None,
    }
