"""The gate's evidence.

A registered model has learnt from every run, so no run can test it. Its recipe is therefore fitted again without each
fold of the agents, and replayed on that fold.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from earlycall.errors import InputError
from earlycall.experiments.budget.held import HeldAgent, hold_out, in_date_order, pool_folds
from earlycall.experiments.budget.replay import replay_plans
from earlycall.experiments.replay.experiment import Progress
from earlycall.experiments.replay.overhead import overhead_figures, time_decisions
from earlycall.experiments.replay.protocols import Split
from earlycall.experiments.replay.runs import estimate_rates, replay, score_held_out
from earlycall.experiments.sweep.budget_evaluator import plannable
from earlycall.experiments.sweep.fitter import SplitFitter
from earlycall.experiments.sweep.gate_figures import budget_figures, halt_figures
from earlycall.experiments.sweep.held_out import SweepSplit, latest, witnesses
from earlycall.registry.figures import AnyFigures
from earlycall.registry.promotion import method_of
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import NO_BACKBONE, Recipe

_ORDERS = 10
_PLANS = 600
"""Enough to show the limit for an interval that holds 95% of the time, four times in five."""
_MOST_PLANNED_AGENTS = 40


class CrossFit:
    """Replays every recipe under the conditions of one: its seed, its delivery of grades, and its budget."""

    def __init__(
        self,
        dataset: Dataset,
        held_out: SweepSplit,
        agents: Sequence[str],
        conditions: Recipe,
        progress: Progress,
        fitter: SplitFitter | None = None,
    ) -> None:
        """With no `agents`, all are replayed. `fitter` may hold predictors for one of the folds already."""
        self._dataset, self._held_out, self._agents = dataset, held_out, agents
        self._conditions, self._progress, self._fitter = conditions, progress, fitter
        self._measured: dict[str, AnyFigures] = {}

    def measure_model(self, predictor: Predictor) -> AnyFigures:
        self._progress(f"gate: measuring the recipe of model {predictor.model_id}")
        return self.measure(predictor.recipe)

    def measure(self, recipe: Recipe) -> AnyFigures:
        if recipe.has_budget and self._conditions.has_budget:
            recipe = recipe.replace(**self._conditions.model_dump(include={"share", "budget_usd", "precision"}))
        if (key := recipe.model_dump_json()) not in self._measured:
            self._measured[key] = self._plans(recipe) if recipe.has_budget else self._halts(recipe)
        return self._measured[key]

    def _plans(self, recipe: Recipe) -> AnyFigures:
        new_tasks = self._held_out.protocol == "new-task"
        fitted = self._fit_each(recipe) if new_tasks or recipe.backbone != NO_BACKBONE else []
        held = [agent for fold, predictor in fitted for agent in hold_out(predictor, fold.test)]
        if new_tasks:
            held = pool_folds(held)
        else:
            # A history is quick to fit, so each agent gets its own, whatever fold the backbone was fitted without.
            watched = {agent.agent: agent.watched for agent in held}
            held = [replace(agent, watched=watched.get(agent.agent, ())) for agent in self._in_date_order]
        held = plannable(held, recipe)
        orders = math.ceil(_PLANS / len(held))
        self._progress(f"gate: replaying {orders * len(held):,} plans of {method_of(recipe)}")
        return budget_figures(replay_plans(held, recipe, orders, self._conditions.seed), _overhead_ms(fitted))

    @cached_property
    def _in_date_order(self) -> list[HeldAgent]:
        dataset, seed = self._dataset, self._held_out.seed
        return in_date_order(dataset, self._agents or latest(dataset, witnesses(dataset), _MOST_PLANNED_AGENTS, seed))

    def _halts(self, recipe: Recipe) -> AnyFigures:
        fitted = self._fit_each(recipe)
        held = [runs for fold, predictor in fitted for runs in score_held_out(predictor, fold.test)]
        same_draws = recipe.replace(seed=self._conditions.seed)
        decisions = replay(held, same_draws, _ORDERS, delivery=self._conditions.delivery)
        return halt_figures(decisions, estimate_rates(decisions, recipe.name == "default"), _overhead_ms(fitted))

    def _fit_each(self, recipe: Recipe) -> list[tuple[Split, Predictor]]:
        fitted, folds = [], self._held_out.folds(self._dataset, self._agents)
        for number, fold in enumerate(folds, 1):
            self._progress(f"gate: fitting {method_of(recipe)} without {fold.name} ({number} of {len(folds)})")
            fitter = self._fitter if self._fitter and _is_same(self._fitter.split, fold) else SplitFitter(fold)
            try:
                fitted.append((fold, fitter.predictor(recipe)))
            except InputError as error:
                # Nearly all the runs may be one agent's, and the other folds are evidence all the same.
                if not fitted and number == len(folds):
                    raise
                self._progress(f"gate: that fold is left out: {error}")
            fitter.release()
        return fitted


def _is_same(one: Split, other: Split) -> bool:
    return one.train.results.equals(other.train.results) and one.test.results.equals(other.test.results)


def _overhead_ms(fitted: Sequence[tuple[Split, Predictor]]) -> float:
    """On the first fold that has runs to time."""
    times = next(filter(None, (time_decisions(predictor, fold.test) for fold, predictor in fitted)), [])
    return overhead_figures(times)["overhead_p50_ms"] or 0.0
