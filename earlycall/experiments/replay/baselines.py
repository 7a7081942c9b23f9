"""What people do without a threshold model: cap the steps, stop loops, or run a part of the benchmark."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from earlycall.experiments.budget.held import HeldAgent
from earlycall.experiments.budget.replay import play_plan
from earlycall.experiments.replay.metrics import (
    Metrics,
    halting_figures,
    halting_totals,
    plain_rates,
    score_figures,
    score_totals,
)
from earlycall.experiments.replay.over_agents import AgentTotals, agent_totals
from earlycall.experiments.replay.protocols import Split
from earlycall.experiments.replay.sampling import SAMPLERS, SampleFrame
from earlycall.features import FeatureLayer
from earlycall.planning import History
from earlycall.stopping.settings import Recipe

_CAP_QUANTILE = 0.9
_REPEATS = 2
_SAMPLES_AN_ORDER = 10
_RUN = ["agent", "task_id", "rollout"]


class BaselineResult(NamedTuple):
    figures: Metrics
    totals: AgentTotals


def measure_baseline(name: str, parts: Sequence[Split], decisions: pl.DataFrame, seed: int) -> BaselineResult:
    """On the runs and outcomes in `decisions`. A sample or a plan may spend the steps that they spent."""
    if name == "step-cap":
        return _failing_at(decisions, [(split, _step_cap(split)) for split in parts])
    if name == "repeated-action":
        return _failing_at(decisions, [(split, _first_loops(split)) for split in parts])
    if name == "random-subset":
        return _at_equal_steps(_random_tasks(decisions, seed))
    return _at_equal_steps(_with_history(name, _histories(parts), decisions, seed))


def _step_cap(split: Split) -> pl.Expr:
    """Fail every run that is longer than nine in ten of the training runs."""
    return pl.lit(split.train.results["steps"].quantile(_CAP_QUANTILE, "higher"), pl.Int64)


def _first_loops(split: Split) -> pl.Expr:
    """Fail a run when one action gets the same feedback for the third time."""
    layer = FeatureLayer(["behaviour"])
    column = layer.names.index("longest_loop")

    def first_loop(row: int | None) -> int | None:
        if row is None:
            return None
        looping = np.flatnonzero(layer.matrix(split.test.corpus, [row])[:, column] >= _REPEATS)
        return int(looping[0]) if len(looping) else None

    return pl.lit(pl.Series([first_loop(row) for row in split.test.results["row"]], dtype=pl.Int64))


def _failing_at(decisions: pl.DataFrame, stops: Sequence[tuple[Split, pl.Expr]]) -> BaselineResult:
    steps = pl.concat(
        split.test.results.select(*_RUN, stop_step=pl.when(stop < pl.col("steps")).then(stop)) for split, stop in stops
    )
    failed = (
        decisions.select("order", *_RUN, "steps", "resolved")
        .join(steps.unique(_RUN), on=_RUN, maintain_order="left")
        .with_columns(predicted=pl.when(pl.col("stop_step").is_not_null()).then(False))
    )
    rates = plain_rates(failed)
    return BaselineResult(halting_figures(failed) | score_figures(rates), halting_totals(failed) | score_totals(rates))


def _random_tasks(decisions: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Run whole random tasks, and report their rate."""
    rng, rows = np.random.default_rng(seed), []
    for (order, agent), runs in decisions.partition_by("order", "agent", as_dict=True).items():
        budget = runs["stop_step"].fill_null(runs["steps"]).sum()
        tasks = runs.group_by("task_id", maintain_order=True).agg(pl.col("steps", "resolved").sum(), pl.len())
        for draw in range(_SAMPLES_AN_ORDER):
            steps, resolved, count = rng.permutation(tasks.drop("task_id").to_numpy()).cumsum(axis=0).T
            last = np.abs(steps - budget).argmin()
            rates = resolved[last] / count[last], resolved[-1] / count[-1]
            rows.append((f"{order}.{draw}", agent, *rates, steps[last], steps[-1]))
    return pl.DataFrame(rows, schema=["order", "agent", "estimate", "true", "spent", "steps"], orient="row")


def _histories(parts: Sequence[Split]) -> dict[str, History]:
    """An agent whose tasks were held out in folds has no history of any of them."""
    return {
        split.name: History.of(split.train.as_outcomes())
        for split in parts
        if set(split.test.results["agent"]) == {split.name}
    }


def _with_history(name: str, histories: Mapping[str, History], decisions: pl.DataFrame, seed: int) -> pl.DataFrame:
    rng, rows = np.random.default_rng(seed), []
    for (agent,), orders in decisions.partition_by("agent", as_dict=True).items():
        history, frame = histories.get(agent, History()), None
        for (order,), runs in orders.partition_by("order", as_dict=True).items():
            rewards, steps = (runs[column].cast(pl.Float64).to_numpy() for column in ("resolved", "steps"))
            share = float(runs["stop_step"].fill_null(runs["steps"]).sum() / max(steps.sum(), 1))
            known = {"agent": agent, "true": rewards.mean(), "steps": steps.sum()}
            if name == "planner":
                held = HeldAgent(agent, history, runs.select("task_id", "rollout").rows(), rewards, steps)
                plan, spent = play_plan(held, rewards, Recipe(share=max(share, 1e-6)), int(rng.integers(2**31)))
                found = {key: getattr(plan.score(), key) for key in ("estimate", "low", "high")}
                rows.append({**known, **found, "order": str(order), "spent": spent * steps.sum()})
                continue
            frame = frame or SampleFrame.of(history, runs["task_id"].to_list())
            for draw in range(_SAMPLES_AN_ORDER):
                estimate = SAMPLERS[name](frame, rewards, steps, share, rng)
                rows.append(known | {"order": f"{order}.{draw}", "estimate": estimate, "spent": share * steps.sum()})
    return pl.DataFrame(rows)


def _at_equal_steps(estimates: pl.DataFrame) -> BaselineResult:
    saved, steps = (pl.col("steps") - pl.col("spent")).sum(), pl.col("steps").sum()
    return BaselineResult(
        {"steps_saved": estimates.select(saved / steps.clip(1)).item(), **score_figures(estimates)},
        agent_totals(estimates, {"steps_saved": (saved, steps)}) | score_totals(estimates),
    )
