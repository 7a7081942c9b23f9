"""Fits a recipe without the held-out data, plays plans against that data, and gathers the figures."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import polars as pl

from earlycall.errors import InputError
from earlycall.experiments.budget.figures import plan_figures, plan_totals, sampler_figures, sampler_totals
from earlycall.experiments.budget.held import HeldAgent, hold_out, pool_folds
from earlycall.experiments.budget.replay import halts_any, replay_plans
from earlycall.experiments.replay.drifts import Drift
from earlycall.experiments.replay.experiment import Experiment, Progress
from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.replay.over_agents import AgentTotals, over_agents
from earlycall.experiments.replay.protocols import Split, splits
from earlycall.experiments.replay.sampling import SAMPLERS
from earlycall.planning import History
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import NO_BACKBONE, Recipe
from earlycall.stopping.training import Trainer

CURVE_SHARES = (0.1, 0.25, 0.5, 0.75)
BASELINES = ("planner", *SAMPLERS)


@dataclass(frozen=True)
class BudgetEvaluation:
    recipe: Recipe
    figures: Metrics
    plans: pl.DataFrame
    method: str
    """"planner", or "planner-with-halts"."""
    drift: Drift | None = None
    curve: list[Metrics] = field(default_factory=list)
    """The held-out figures at other shares of the cost. It describes the trade-off, and chooses nothing."""
    baselines: dict[str, Metrics] = field(default_factory=dict)
    baseline_curves: dict[str, list[Metrics]] = field(default_factory=dict)
    baseline_totals: dict[str, AgentTotals] = field(default_factory=dict)
    rehearsals: dict[str, list[dict[str, Any]]] = field(default_factory=dict)
    """For each agent, the odds fitted without it and how they did on the training data."""
    notes: list[str] = field(default_factory=list)

    @property
    def targets(self) -> Metrics:
        return {f"target_{name}": value for name, value in self.recipe.limits.items()}

    def by_agent(self) -> dict[str, Metrics]:
        return {
            str(agent): plans.select("true", "estimate", "low", "high").mean().row(0, named=True) | plan_figures(plans)
            for (agent,), plans in self.plans.partition_by("agent", as_dict=True).items()
        }

    def over_agents(self) -> dict[str, Any]:
        return over_agents(self.figures, plan_totals(self.plans), self.baseline_totals)


def evaluate_budget(
    dataset: Dataset, experiment: Experiment, progress: Progress = lambda message: None
) -> BudgetEvaluation:
    held = fit_and_hold_out(dataset, experiment, progress)
    unpriced = [agent.agent for agent in held if agent.costs_usd is None] if experiment.recipe.budget_usd else []
    left_out = unpriced if len(unpriced) < len(held) and not experiment.hold_out else []
    held = [agent for agent in held if agent.agent not in left_out]
    progress(f"replaying {experiment.orders * len(held):,} plans, and the cost curve")
    result = assess_plans(held, experiment.recipe, experiment.orders, experiment.drift, experiment.baselines)
    if left_out:
        result.notes.append(f"Left out, since a budget in dollars needs costs: {', '.join(left_out)}.")
    return result


def fit_and_hold_out(
    dataset: Dataset, experiment: Experiment, progress: Progress = lambda message: None
) -> list[HeldAgent]:
    recipe, held = experiment.recipe, []
    parts = splits(dataset, experiment.protocol, experiment.hold_out, recipe.seed, by_date=True)
    for number, split in enumerate(parts, 1):
        if _needs_backbone(split, recipe):
            progress(f"fitting without {split.name} ({number} of {len(parts)})")
        held += hold_out(_fitted(split, recipe), split.test)
    return pool_folds(held) if experiment.protocol == "new-task" else held


def assess_plans(
    held: Sequence[HeldAgent],
    recipe: Recipe,
    orders: int,
    drift: Drift | None = None,
    baselines: Collection[str] = BASELINES,
    curve_shares: Sequence[float] = CURVE_SHARES,
) -> BudgetEvaluation:
    samplers = [name for name in SAMPLERS if name in baselines or name == "random-subset"]
    halts, plans = halts_any(held, recipe), replay_plans(held, recipe, orders, None, drift, samplers)

    def at_other_shares(
        recipe: Recipe, plans: pl.DataFrame, samplers: Sequence[str]
    ) -> list[tuple[float, pl.DataFrame]]:
        found = []
        for share in curve_shares:
            other = recipe.replace(share=share, budget_usd=None, precision=None)
            try:
                found.append(
                    (share, plans if other == recipe else replay_plans(held, other, orders, None, drift, samplers))
                )
            except InputError:  # The share is too small for an interval on one of these agents.
                continue
        return found

    others = at_other_shares(recipe, plans, samplers)
    result = BudgetEvaluation(
        recipe,
        plan_figures(plans),
        plans,
        "planner-with-halts" if halts else "planner",
        drift,
        [{"share": share, **plan_figures(rows)} for share, rows in others],
        rehearsals={agent.agent: [part.odds.model_dump() for part in agent.watched] for agent in held if agent.watched},
    )
    if halts and {"planner", "history"} & set(baselines):
        unhalted = recipe.replace(mid_run_halts="off")
        alone = replay_plans(held, unhalted, orders, None, drift)
        result.baselines["planner"], result.baseline_totals["planner"] = plan_figures(alone), plan_totals(alone)
        curve = at_other_shares(unhalted, alone, ["random-subset"])
        result.baseline_curves["planner"] = [{"share": share, **plan_figures(rows)} for share, rows in curve]
    for name in (name for name in samplers if name in baselines):
        result.baselines[name], result.baseline_totals[name] = sampler_figures(plans, name), sampler_totals(plans, name)
        result.baseline_curves[name] = [{"share": share, **sampler_figures(rows, name)} for share, rows in others]
    if result.rehearsals and not halts and recipe.mid_run_halts == "auto":
        result.notes.append("Mid-run halts did not pay on the training data, so the plans use history alone.")
    return result


def _needs_backbone(split: Split, recipe: Recipe) -> bool:
    has_runs = not (split.train.runs.is_empty() or split.test.runs.is_empty())
    return has_runs and recipe.backbone != NO_BACKBONE and recipe.mid_run_halts != "off"


def _fitted(split: Split, recipe: Recipe) -> Predictor | History:
    if not _needs_backbone(split, recipe):
        return History.of(split.train.as_outcomes() if recipe.use_history else ())
    trainer = Trainer(split.train, recipe)
    return trainer.fit(recipe, sorted(set(map(trainer.scope, split.test.results["task_id"]))))
