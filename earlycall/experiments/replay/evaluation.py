"""Fits a recipe without the held-out data, replays that data, and gathers the figures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from earlycall.errors import InputError
from earlycall.experiments.replay import baselines
from earlycall.experiments.replay.metrics import Metrics, halting_figures, plain_rates, score_figures, usage_figures
from earlycall.experiments.replay.overhead import overhead_figures, time_decisions
from earlycall.experiments.replay.protocols import Protocol, Split, splits
from earlycall.experiments.replay.runs import HeldOutRuns, estimate_rates, replay, score_held_out
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import NO_BACKBONE, Recipe
from earlycall.stopping.training import Trainer

Baseline = Literal["paper", "history", "step-cap", "repeated-action", "random-subset"]
Progress = Callable[[str], None]

PAPER_THRESHOLDS = (0.75, 0.80, 0.85, 0.90, 0.95, 0.97)
_RISK_FACTORS = (0.25, 0.4, 0.55, 0.7, 0.85, 1.0, 1.2, 1.4, 1.7, 2.0, 2.5, 3.2)


class Experiment(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    recipe: Recipe = Recipe()
    protocol: Protocol = "new-agent"
    hold_out: tuple[str, ...] = ()
    orders: int = Field(10, ge=1, le=1000)
    baselines: tuple[Baseline, ...] = get_args(Baseline)

    @property
    def needs_text(self) -> bool:
        return self.recipe.needs_text or "paper" in self.baselines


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

    def by_agent(self) -> dict[str, Metrics]:
        table = {}
        for (agent,), estimates in self.estimates.partition_by("agent", as_dict=True).items():
            rates = estimates.select("true", "estimate", "low", "high").mean().row(0, named=True)
            halting = halting_figures(self.decisions.filter(agent=agent))
            table[agent] = {**rates, **halting, "distortion": score_figures(estimates)["distortion"]}
        return table


def evaluate(dataset: Dataset, experiment: Experiment, progress: Progress = lambda message: None) -> Evaluation:
    recipe = experiment.recipe
    parts = splits(dataset, experiment.protocol, experiment.hold_out, recipe.seed)

    def run(recipe: Recipe, label: str) -> Evaluation:
        return assess(_fit_each(parts, recipe, lambda message: progress(f"{label}: {message}")), experiment.orders)

    evaluation = run(recipe, f"{recipe.name} recipe")
    same_limits = recipe.replace(backbone="lightgbm", parameters={}, families=None, threshold=0.95, use_history=True)
    models = {
        "paper": same_limits.replace(name="paper"),
        "history": same_limits.replace(name="default", backbone=NO_BACKBONE),
    }
    for name in experiment.baselines:
        if name in models:
            try:
                other = evaluation if models[name] == recipe else run(models[name], f"{name} baseline")
            except InputError as error:
                evaluation.notes.append(f"No {name} baseline: {error}.")
                continue
            evaluation.baselines[name], evaluation.baseline_curves[name] = other.figures, other.curve
        elif name == "random-subset":
            evaluation.baselines[name] = baselines.random_subset(evaluation.decisions, recipe.seed)
        else:
            evaluation.baselines[name] = (baselines.step_cap if name == "step-cap" else baselines.repeated_action)(
                parts
            )
    return evaluation


def assess(fitted: Iterable[tuple[Split, Predictor]], orders: int) -> Evaluation:
    """Replay each split's test data against its predictor. All the predictors must follow one recipe."""
    held: list[HeldOutRuns] = []
    rehearsals: dict[str, dict[str, Any]] = {}
    times = []
    for split, predictor in fitted:
        held += score_held_out(predictor, split.test)
        times += time_decisions(predictor, split.test)
        rehearsals[split.name] = {
            scope: {**submodel.rehearsal.model_dump(), "thresholds": submodel.rehearsal.thresholds._asdict()}
            for scope, submodel in predictor.submodels.items()
        }
    recipe = predictor.recipe
    decisions = replay(held, recipe, orders)
    estimates = estimate_rates(decisions, corrected=recipe.name == "default")
    figures = {
        **halting_figures(decisions),
        **score_figures(estimates),
        **usage_figures(decisions, split.test.usage),
        **overhead_figures(times),
    }
    notes = [] if figures["halts"] else ["No run was halted: no threshold met the target, or no run reached one."]
    return Evaluation(recipe, figures, decisions, estimates, _curve(held, recipe, orders), rehearsals, notes=notes)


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


def _curve(held: Sequence[HeldOutRuns], recipe: Recipe, orders: int) -> list[Metrics]:
    if recipe.name == "paper":
        return threshold_table(held, recipe)
    return [
        {"risk_factor": factor, **halting_figures(replay(held, recipe, orders, partial(_scale_risks, factor)))}
        for factor in _RISK_FACTORS
    ]


def threshold_table(held: Sequence[HeldOutRuns], recipe: Recipe) -> list[Metrics]:
    rows: list[Metrics] = []
    for level in PAPER_THRESHOLDS:
        decisions = replay(held, recipe, 1, partial(np.full_like, fill_value=level))
        rows.append({"threshold": level, **halting_figures(decisions), **score_figures(plain_rates(decisions))})
    return rows


def _scale_risks(factor: float, thresholds: np.ndarray) -> np.ndarray:
    return 1 - factor * (1 - thresholds)
