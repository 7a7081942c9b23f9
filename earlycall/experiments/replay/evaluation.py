"""Fits a recipe without the held-out data, replays that data, and gathers the figures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from earlycall.errors import InputError
from earlycall.experiments.replay.baselines import measure_baseline
from earlycall.experiments.replay.drifts import Drift
from earlycall.experiments.replay.experiment import Experiment, Progress
from earlycall.experiments.replay.methods import method_key
from earlycall.experiments.replay.metrics import (
    Metrics,
    halting_figures,
    halting_totals,
    plain_rates,
    score_figures,
    score_totals,
    usage_figures,
)
from earlycall.experiments.replay.over_agents import AgentTotals, over_agents
from earlycall.experiments.replay.overhead import overhead_figures, time_decisions
from earlycall.experiments.replay.protocols import Split, splits
from earlycall.experiments.replay.runs import HeldOutRuns, estimate_rates, replay, score_held_out
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import NO_BACKBONE, Recipe
from earlycall.stopping.training import Trainer

PLAIN_BASELINES = ("step-cap", "repeated-action", "random-subset", "regression", "stratified", "planner")
PAPER_THRESHOLDS = (0.75, 0.80, 0.85, 0.90, 0.95, 0.97)
_RISK_FACTORS = (0.25, 0.4, 0.55, 0.7, 0.85, 1.0, 1.2, 1.4, 1.7, 2.0, 2.5, 3.2)


@dataclass(frozen=True)
class Evaluation:
    recipe: Recipe
    figures: Metrics
    decisions: pl.DataFrame
    estimates: pl.DataFrame
    curve: list[Metrics]
    """The held-out figures at other thresholds. It describes the trade-off, and chooses nothing."""
    rehearsals: dict[str, dict[str, Any]]
    """For each split, the thresholds chosen on its training data and how they did there."""
    baselines: dict[str, Metrics] = field(default_factory=dict)
    baseline_curves: dict[str, list[Metrics]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    drift: Drift | None = None
    baseline_totals: dict[str, AgentTotals] = field(default_factory=dict)

    @property
    def method(self) -> str:
        return method_key(self.recipe)

    @property
    def targets(self) -> Metrics:
        return {"target_accuracy": self.recipe.accuracy}

    @property
    def totals(self) -> AgentTotals:
        return halting_totals(self.decisions) | score_totals(self.estimates)

    def compare_with(self, name: str, other: "Evaluation") -> None:
        self.baselines[name], self.baseline_curves[name] = other.figures, other.curve
        self.baseline_totals[name] = other.totals

    def over_agents(self) -> dict[str, Any]:
        return over_agents(self.figures, self.totals, self.baseline_totals)

    def by_agent(self) -> dict[str, Metrics]:
        table = {}
        for (agent,), estimates in self.estimates.partition_by("agent", as_dict=True).items():
            rates = estimates.select("true", "estimate", "low", "high").mean().row(0, named=True)
            halting = halting_figures(self.decisions.filter(agent=agent))
            score = score_figures(estimates)
            table[agent] = {**rates, **halting, "distortion": score["distortion"], "held": score["held"]}
        return table


def evaluate(dataset: Dataset, experiment: Experiment, progress: Progress = lambda message: None) -> Evaluation:
    recipe = experiment.recipe
    parts = splits(dataset, experiment.protocol, experiment.hold_out, recipe.seed)

    def run(recipe: Recipe, label: str) -> Evaluation:
        fitted = _fit_each(parts, recipe, lambda message: progress(f"{label}: {message}"))
        return assess(fitted, experiment.orders, experiment.drift)

    evaluation = run(recipe, f"{recipe.name} recipe")
    same_limits = recipe.replace(backbone="lightgbm", parameters={}, families=None, threshold=0.95, use_history=True)
    models = {
        "paper": same_limits.replace(name="paper"),
        "history": same_limits.replace(name="default", backbone=NO_BACKBONE),
    }
    for name in (name for name in experiment.baselines if name in models):
        try:
            evaluation.compare_with(
                name, evaluation if models[name] == recipe else run(models[name], f"{name} baseline")
            )
        except InputError as error:
            evaluation.notes.append(f"No {name} baseline: {error}.")
    add_plain_baselines(evaluation, parts, [name for name in experiment.baselines if name not in models])
    return evaluation


def add_plain_baselines(evaluation: Evaluation, parts: Sequence[Split], names: Iterable[str] = PLAIN_BASELINES) -> None:
    """Those that fit no threshold model."""
    for name in names:
        try:
            result = measure_baseline(name, parts, evaluation.decisions, evaluation.recipe.seed)
        except InputError as error:
            evaluation.notes.append(f"No {name} baseline: {error}.")
            continue
        evaluation.baselines[name], evaluation.baseline_totals[name] = result


def assess(fitted: Iterable[tuple[Split, Predictor]], orders: int, drift: Drift | None = None) -> Evaluation:
    """Replay each split's test data against its predictor. All the predictors must follow one recipe."""
    held: list[HeldOutRuns] = []
    rehearsals: dict[str, dict[str, Any]] = {}
    times = []
    for split, predictor in fitted:
        # From the data and not the model, so that every recipe meets the same drift.
        pass_rates = split.train.results.group_by("task_id").agg(pl.col("resolved").mean())
        held += score_held_out(predictor, split.test, dict(pass_rates.iter_rows()))
        times += time_decisions(predictor, split.test)
        rehearsals[split.name] = {
            scope: {**submodel.rehearsal.model_dump(), "thresholds": submodel.rehearsal.thresholds._asdict()}
            for scope, submodel in predictor.submodels.items()
        }
    recipe = predictor.recipe
    decisions = replay(held, recipe, orders, drift=drift)
    estimates = estimate_rates(decisions, corrected=recipe.name == "default")
    figures = {
        **halting_figures(decisions),
        **score_figures(estimates),
        **usage_figures(decisions, split.test.usage),
        **overhead_figures(times),
    }
    notes = [] if figures["halts"] else ["No run was halted: no threshold met the target, or no run reached one."]
    curve = _curve(held, recipe, orders, drift)
    return Evaluation(recipe, figures, decisions, estimates, curve, rehearsals, notes=notes, drift=drift)


def _fit_each(parts: Sequence[Split], recipe: Recipe, progress: Progress) -> Iterable[tuple[Split, Predictor]]:
    for number, split in enumerate(parts, 1):
        progress(f"fitting without {split.name} ({number} of {len(parts)})")
        if recipe.name == "paper" and split.test.runs.is_empty():
            raise InputError(f"the paper recipe reads trajectories, and {split.name} has only rows in outcomes.csv")
        trainer = Trainer(split.train, recipe)
        predictor = trainer.fit(recipe, sorted(set(map(trainer.scope, split.test.results["task_id"]))))
        del trainer  # Its feature table must be gone before the next split builds one.
        yield split, predictor
    progress("replaying")


def _curve(held: Sequence[HeldOutRuns], recipe: Recipe, orders: int, drift: Drift | None) -> list[Metrics]:
    if recipe.name == "paper":
        return threshold_table(held, recipe, drift)
    return [
        {
            "risk_factor": factor,
            **halting_figures(replay(held, recipe, orders, partial(_scale_risks, factor), None, drift)),
        }
        for factor in _RISK_FACTORS
    ]


def threshold_table(held: Sequence[HeldOutRuns], recipe: Recipe, drift: Drift | None = None) -> list[Metrics]:
    rows: list[Metrics] = []
    for level in PAPER_THRESHOLDS:
        decisions = replay(held, recipe, 1, partial(np.full_like, fill_value=level), None, drift)
        rows.append({"threshold": level, **halting_figures(decisions), **score_figures(plain_rates(decisions))})
    return rows


def _scale_risks(factor: float, thresholds: np.ndarray) -> np.ndarray:
    return 1 - factor * (1 - thresholds)
