"""The planner beside the strong baselines, and beside threshold halts, at equal cost on real outcome tables.

    python benchmarks/budget_baselines.py samples ../shared/data/histories/gaia ... [--benchpred PYTHON]
    python benchmarks/budget_baselines.py thresholds ../shared/data/histories/swe-bench-verified-openhands

`samples` gives each method a quarter of the cost. `thresholds` gives each what threshold halts spent on that agent,
with no drift and under each of the four. Agents are replayed in date order. The last line is JSON.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from earlycall.experiments.budget.held import HeldAgent, hold_out, in_date_order
from earlycall.experiments.budget.replay import play_plan
from earlycall.experiments.replay.drifts import DRIFTS, Drift
from earlycall.experiments.replay.methods import method_name
from earlycall.experiments.replay.metrics import score_figures, score_totals
from earlycall.experiments.replay.over_agents import over_agents
from earlycall.experiments.replay.protocols import splits
from earlycall.experiments.replay.runs import HeldOutRuns, estimate_rates, replay, score_held_out
from earlycall.experiments.replay.sampling import SAMPLERS
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.settings import NO_BACKBONE, Recipe
from earlycall.stopping.training import fit_predictor

_SAMPLES_A_TRIAL = 3
_THRESHOLDS = Recipe(backbone=NO_BACKBONE)


@dataclass
class Case:
    """One agent's trials: its rewards in each, and the share of the cost that each may spend."""

    held: HeldAgent
    rewards: list[np.ndarray]
    shares: list[float]
    given: list[dict[str, Any]] = field(default_factory=list)
    """The rows of a method that has been measured already."""


def rows_of(case: Case, rng: np.random.Generator, equal_to_planner: bool) -> Iterator[dict[str, Any]]:
    held = case.held
    for order, (rewards, share) in enumerate(zip(case.rewards, case.shares, strict=True)):
        known = {"order": order, "agent": held.agent, "true": rewards.mean()}
        plan, spent = play_plan(held, rewards, Recipe(share=share), int(rng.integers(2**31)))
        score = {key: getattr(plan.score(), key) for key in ("estimate", "low", "high")}
        yield known | score | {"method": "planner", "spent": spent}
        case.shares[order] = share = spent if equal_to_planner else share
        for name in [*SAMPLERS] * _SAMPLES_A_TRIAL:
            estimate = SAMPLERS[name](held.frame, rewards, held.costs, share, rng)
            yield known | {"method": name, "estimate": estimate, "spent": share}


@cache
def benchpred_process(python: Path, method: str) -> "subprocess.Popen[str]":
    """One for all the tables, since it is slow to start. It ends when its input closes."""
    command = [python, Path(__file__).with_name("budget_benchpred.py"), method]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def benchpred_rows(cases: Sequence[Case], python: Path, method: str) -> Iterator[dict[str, Any]]:
    """It draws runs at random and knows no costs, so it gets the same share of the runs."""
    arrays: dict[str, Any] = {}
    for number, case in enumerate(cases):
        history = case.held.history
        columns = history.columns(task for task, _ in case.held.runs)
        tried = (history.grid.layer("runs") > 0)[:, columns] & (columns >= 0)
        table = np.where(tried, history.grid.mean("reward")[:, columns], case.held.frame.pass_rates[:, 0])
        sizes = np.rint(np.array(case.shares) * len(columns)).repeat(_SAMPLES_A_TRIAL)
        rewards = np.repeat(case.rewards, _SAMPLES_A_TRIAL, axis=0)
        arrays |= {f"history_{number}": table, f"rewards_{number}": rewards, f"sizes_{number}": sizes}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(file := Path(folder) / "cases.npz", **arrays)
        process = benchpred_process(python, method)
        assert process.stdout is not None
        print(file, file=process.stdin, flush=True)
        if not (answer := process.stdout.readline()):
            raise SystemExit(f"benchpred did not run under {python}")
    for case, estimates in zip(cases, json.loads(answer), strict=True):
        for trial, estimate in enumerate(estimates):
            order = trial // _SAMPLES_A_TRIAL
            known = {"order": order, "agent": case.held.agent, "true": case.rewards[order].mean()}
            yield known | {"method": "benchpred", "estimate": estimate, "spent": case.shares[order]}


def compare(name: str, cases: Sequence[Case], given: argparse.Namespace) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    rows = [row for case in cases for row in (*case.given, *rows_of(case, rng, not case.given))]
    rows += benchpred_rows(cases, given.benchpred, given.method) if given.benchpred else ()
    figures, totals = {}, {}
    for (method,), table in pl.DataFrame(rows, infer_schema_length=None).partition_by("method", as_dict=True).items():
        table = table.drop("low", "high") if table["low"].has_nulls() else table
        found, totals[method] = score_figures(table), score_totals(table)
        figures[method] = {"error": found["distortion"], "spent": table["spent"].mean()}
        if "held" in found:
            figures[method] |= {"held": found["held"], "half_width": found["interval_half_width"]}
    spread = over_agents({"distortion": figures["planner"]["error"]}, totals.pop("planner"), totals)
    figures["planner"]["interval"] = spread["intervals"]["distortion"]
    print(f"{name}, {len(cases)} agents")
    for method, row in figures.items():
        line = f"  {method_name(method):26} error {row['error']:.2f} at {row['spent']:.1%}"
        if "held" in row:
            line += f", half-width {row['half_width']:.2f}, held {row['held']:.1%}"
        if gap := spread["differences"].get(method, {}).get("distortion"):
            row["planner_less_it"] = gap
            line += "; the planner's differs by {difference:+.2f} ({low:+.2f} to {high:+.2f})".format(**gap)
        print(line, flush=True)
    return figures


def threshold_case(held: HeldAgent, scored: list[HeldOutRuns], orders: int, drift: Drift | None) -> Case:
    """With no trajectory a halt is a skip, so it saves the run's whole cost."""
    decisions = replay(scored, _THRESHOLDS, orders, drift=drift)
    turns = decisions.partition_by("order")
    rewards = [turn["resolved"].cast(pl.Float64).to_numpy() for turn in turns]
    shares = [float(1 - held.costs @ turn["stop_step"].is_not_null().to_numpy() / held.costs.sum()) for turn in turns]
    rates = estimate_rates(decisions, corrected=True).select("order", "agent", "true", "estimate", "low", "high")
    return Case(
        held, rewards, shares, rates.with_columns(method=pl.lit("threshold halts"), spent=pl.Series(shares)).to_dicts()
    )


def beside_thresholds(dataset: Dataset, given: argparse.Namespace) -> dict[str, Any]:
    agents = []
    for split in splits(dataset, "new-agent", by_date=True):
        predictor = fit_predictor(split.train, _THRESHOLDS, ["known"])
        agents.append((*hold_out(predictor, split.test), score_held_out(predictor, split.test)))
    return {
        drift or "no drift": compare(
            f"{dataset.name}, {drift or 'no drift'}",
            [threshold_case(held, scored, given.orders, drift) for held, scored in agents],
            given,
        )
        for drift in (None, *DRIFTS)
    }


def beside_samples(dataset: Dataset, given: argparse.Namespace) -> dict[str, Any]:
    cases = [Case(held, [held.rewards] * given.orders, [given.share] * given.orders) for held in in_date_order(dataset)]
    return compare(dataset.name, cases, given)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=("samples", "thresholds"))
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--share", type=float, default=0.25)
    parser.add_argument("--orders", type=int, default=10)
    parser.add_argument("--benchpred", type=Path, help="The Python of an environment that has benchpred.")
    parser.add_argument("--method", default="aipw", help="One of benchpred's.")
    arguments = parser.parse_args()
    job = beside_samples if arguments.job == "samples" else beside_thresholds
    print(json.dumps({table.name: job(Dataset.load(table, text=False), arguments) for table in arguments.tables}))
