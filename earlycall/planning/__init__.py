"""Scores an agent on a budget, or checks it against a baseline, by making a random sample of its runs."""

from earlycall.history.known import History
from earlycall.planning.plan import Plan
from earlycall.planning.settings import PlanSettings
from earlycall.planning.types import BudgetForecast, CategoryDrop, CheckFindings, Flip, HaltDraw, PlannedRun, PlanScore

__all__ = [
    "BudgetForecast",
    "CategoryDrop",
    "CheckFindings",
    "Flip",
    "HaltDraw",
    "History",
    "Plan",
    "PlanScore",
    "PlanSettings",
    "PlannedRun",
]
