"""What people do without a model: cap the steps, stop loops, or run a random part of the benchmark."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from earlycall.experiments.replay.metrics import Metrics, halting_figures, plain_rates, score_figures
from earlycall.experiments.replay.protocols import Split
from earlycall.features import FeatureLayer

_CAP_QUANTILE = 0.9
_REPEATS = 2


def step_cap(splits: Sequence[Split]) -> Metrics:
    """Fail every run that is longer than nine in ten of the training runs."""
    caps = [split.train.results["steps"].quantile(_CAP_QUANTILE, "higher") for split in splits]
    return _failing_at([(split, pl.lit(cap, pl.Int64)) for split, cap in zip(splits, caps, strict=True)])


def repeated_action(splits: Sequence[Split]) -> Metrics:
    """Fail a run when one action gets the same feedback for the third time."""
    layer = FeatureLayer(["behaviour"])
    column = layer.names.index("longest_loop")

    def first_loop(split: Split, row: int | None) -> int | None:
        if row is None:
            return None
        looping = np.flatnonzero(layer.matrix(split.test.corpus, [row])[:, column] >= _REPEATS)
        return int(looping[0]) if len(looping) else None

    stops = [
        pl.Series([first_loop(split, row) for row in split.test.results["row"]], dtype=pl.Int64) for split in splits
    ]
    return _failing_at([(split, pl.lit(steps)) for split, steps in zip(splits, stops, strict=True)])


def random_subset(decisions: pl.DataFrame, seed: int) -> Metrics:
    """Run whole random tasks until the steps that `decisions` spent on that agent are used, and report their rate."""
    rng, rows, spent, total = np.random.default_rng(seed), [], 0, 0
    for (order, agent), runs in decisions.partition_by("order", "agent", as_dict=True).items():
        budget = runs["stop_step"].fill_null(runs["steps"]).sum()
        tasks = runs.group_by("task_id", maintain_order=True).agg(pl.col("steps", "resolved").sum(), pl.len())
        steps, resolved, count = rng.permutation(tasks.drop("task_id").to_numpy()).cumsum(axis=0).T
        last = np.abs(steps - budget).argmin()
        spent, total = spent + steps[last], total + steps[-1]
        rows.append((order, agent, resolved[last] / count[last], resolved[-1] / count[-1]))
    estimates = pl.DataFrame(rows, schema=["order", "agent", "estimate", "true"], orient="row")
    return {"steps_saved": float(1 - spent / max(total, 1)), **score_figures(estimates)}


def _failing_at(stops: Sequence[tuple[Split, pl.Expr]]) -> Metrics:
    decisions = pl.concat(
        split.test.results.with_columns(stop_step=pl.when(stop < pl.col("steps")).then(stop)) for split, stop in stops
    ).with_columns(order=0, predicted=pl.when(pl.col("stop_step").is_not_null()).then(False))
    return {**halting_figures(decisions), **score_figures(plain_rates(decisions))}
