"""Under a budget, a recipe is worth the error that it takes off the score at equal cost."""

import math
from collections.abc import Sequence

from earlycall.errors import InputError
from earlycall.experiments.budget.evaluation import BudgetEvaluation, assess_plans
from earlycall.experiments.budget.figures import plan_figures
from earlycall.experiments.budget.held import HeldAgent, hold_out, in_date_order
from earlycall.experiments.budget.replay import replay_plans
from earlycall.experiments.replay.experiment import Progress
from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.replay.overhead import overhead_figures, time_decisions
from earlycall.experiments.replay.protocols import Split
from earlycall.experiments.replay.sampling import SAMPLERS
from earlycall.experiments.sweep.evaluator import Evaluator
from earlycall.experiments.sweep.fitter import AfterFold
from earlycall.experiments.sweep.gate_figures import budget_figures
from earlycall.experiments.sweep.held_out import latest, witnesses
from earlycall.registry.evidence import beyond_chance, tolerated
from earlycall.registry.limits import HELD
from earlycall.stopping.settings import NO_BACKBONE, Recipe

_TUNING_AGENTS = 12
_PLANS = 120
"""For each figure of the search and of the comparison, over all its agents."""


class BudgetEvaluator(Evaluator[BudgetEvaluation]):
    """A backbone's trials are judged by the error that its halts would save; the planner's by replayed plans."""

    worthwhile = 0.02

    def __init__(self, split: Split, orders: int | None) -> None:
        super().__init__(split, orders)
        self._training_agents: list[HeldAgent] = []

    def rehearse(self, recipe: Recipe, after_fold: AfterFold = None) -> Metrics:
        if recipe.backbone != NO_BACKBONE:
            odds = self.fitter.main_submodel(recipe, after_fold).odds
            return {"over_history_ratio": odds.error_ratio, "halts_pay": float(odds.pays)}
        if not (held := self._rehearsers(recipe)):
            return {}
        return plan_figures(replay_plans(held, recipe, self._orders_for(held)))

    def value(self, recipe: Recipe, figures: Metrics) -> float:
        if recipe.backbone != NO_BACKBONE:
            gain = 1 - (figures["over_history_ratio"] or 0)
            return gain if figures["halts_pay"] else min(gain, 0.0)
        # The ratio allows for what was spent. An interval that fails the gate is worse than any error.
        return 1 - (figures.get("error_ratio") or 1) - ((figures.get("held") or HELD) < tolerated(HELD))

    def history_value(self, recipe: Recipe) -> float:
        return 0.0

    def outcome(self, recipe: Recipe, figures: Metrics) -> str:
        if recipe.backbone != NO_BACKBONE:
            return f"its error is {figures['over_history_ratio']:.2f} times that of history alone, out of fold"
        if not figures:
            return "no training agent can be replayed"
        return f"off by {figures['error']:.2f} points on the training agents, and held {figures['held']:.0%}"

    def confirms(self, tuned: Recipe, untuned: Recipe) -> bool:
        """Whether a tuned planner still wins with draws that did not choose it. This uses the training side alone."""
        if tuned == untuned or not (held := self._rehearsers(tuned)):
            return False
        ours, theirs = (
            budget_figures(replay_plans(held, recipe, 2 * self._orders_for(held), tuned.seed + 1), 0)
            for recipe in (tuned, untuned)
        )
        return beyond_chance(ours.gain_over(theirs)) == "passed" and ours.held >= min(HELD, theirs.held)

    def _assess(self, recipe: Recipe) -> BudgetEvaluation:
        """With no cost curve and no baselines, which only the winner needs."""
        held = self._held_out(recipe)
        evaluation = assess_plans(held, recipe, self._orders_for(held), baselines=(), curve_shares=())
        if recipe.backbone != NO_BACKBONE:
            evaluation.figures.update(overhead_figures(time_decisions(self.fitter.predictor(recipe), self.split.test)))
        return evaluation

    def in_full(self, recipe: Recipe, baselines: bool, progress: Progress) -> BudgetEvaluation:
        progress("measuring the winner's cost curve" + " and the baselines" * baselines)
        held = self._held_out(recipe)
        evaluation = assess_plans(held, recipe, self._orders_for(held), baselines=tuple(SAMPLERS) * baselines)
        evaluation.figures.update(self.measure(recipe).figures)
        return evaluation

    def _held_out(self, recipe: Recipe) -> list[HeldAgent]:
        return plannable(hold_out(self.fitter.predictor(recipe), self.split.test), recipe)

    def _rehearsers(self, recipe: Recipe) -> list[HeldAgent]:
        train = self.split.train
        if not self._training_agents and train.results["agent"].n_unique() > 1:
            agents = in_date_order(train, latest(train, witnesses(train), _TUNING_AGENTS, recipe.seed))
            try:
                self._training_agents = plannable(agents, recipe)
            except InputError:
                return []
        return self._training_agents

    def _orders_for(self, held: Sequence[HeldAgent]) -> int:
        return self._orders or math.ceil(_PLANS / len(held))


def plannable(held: Sequence[HeldAgent], recipe: Recipe) -> list[HeldAgent]:
    """Leaves out agents with too few runs for this budget, or with no costs for one in dollars. One must be left."""
    kept, refusals = [], []
    for agent in held:
        try:
            replay_plans([agent], recipe, 1, samplers=())
        except InputError as refusal:
            refusals.append(refusal)
        else:
            kept.append(agent)
    if not kept:
        raise refusals[0]
    return kept
