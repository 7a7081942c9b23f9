from types import SimpleNamespace

import pytest

from earlycall.experiments.sweep.budget_evaluator import BudgetEvaluator
from earlycall.experiments.sweep.search import Trial
from earlycall.experiments.sweep.standings import Standing, choose_winner
from earlycall.stopping.settings import Recipe

EVALUATOR = BudgetEvaluator(split=None, orders=1)


def entry(backbone, ratio=1.0, pays=True, overhead_ms=1, **planner):
    recipe = Recipe(share=0.5, backbone=backbone, plan_settings=planner)
    figures = {"error_ratio": 0.5} if backbone == "none" else {"over_history_ratio": ratio, "halts_pay": float(pays)}
    trial = Trial(number=0, untuned=True, parameters={}, began=0, value=EVALUATOR.value(recipe, figures))
    return Standing(backbone, trial, SimpleNamespace(recipe=recipe, figures={"overhead_p50_ms": overhead_ms}))


@pytest.mark.parametrize(
    ("rivals", "winner"),
    [
        ([entry("lightgbm", 1.05), entry("mlp", 0.99)], "none"),
        ([entry("lightgbm", 0.8, pays=False)], "none"),
        ([entry("lightgbm", 0.9), entry("mlp", 0.95)], "lightgbm"),
        ([entry("judge", 0.8, overhead_ms=2000), entry("mlp", 0.95)], "mlp"),
    ],
)
def test_under_a_budget_history_alone_wins_unless_the_trajectory_pays(rivals, winner):
    assert choose_winner([entry("none"), *rivals], {}, EVALUATOR, 100, print).label == winner


def test_a_tuned_planner_wins_only_if_it_was_confirmed():
    entries = [entry("none"), entry("none", doubt_floor=0.05)]
    for confirmed, expected in zip(({}, {"doubt_floor": 0.05}), entries, strict=True):
        assert choose_winner(entries, confirmed, EVALUATOR, 100, print) is expected
