"""Predictors and conversations from simulated runs, made once for the serving and registry tests."""

from functools import cache

from earlycall.stopping.dataset import Dataset
from earlycall.stopping.decision import Grade
from earlycall.stopping.settings import Recipe
from earlycall.stopping.training import fit_predictor
from earlycall.trajectories.folder import BenchmarkFolder
from earlycall.trajectories.messages import split_messages, step_bounds
from earlycall.trajectories.types import Prefix

NEW_AGENT = "simulated-0"
QUICK_TREES = {"num_iterations": 30, "learning_rate": 0.2, "min_data_in_leaf": 20}


@cache
def training_set(simulated):
    return Dataset.load(simulated).without_agent(NEW_AGENT)


@cache
def default_predictor(simulated):
    return fit_predictor(training_set(simulated), Recipe(parameters=QUICK_TREES, folds=2, accuracy=0.85))


@cache
def planning_predictor(simulated):
    recipe = Recipe(backbone="logistic", folds=2, share=0.5, mid_run_halts="on")
    return fit_predictor(training_set(simulated), recipe)


@cache
def conversations(simulated):
    """(task_id, messages) for the agent that no predictor has seen."""
    stored = BenchmarkFolder(simulated).stored_runs()
    return [(each.run.task_id, each.record["messages"]) for each in stored if each.run.agent == NEW_AGENT]


def prefixes(messages):
    return [messages[:end] for end in step_bounds(messages)]


def direct(predictor, task_id, messages, grades=()):
    return predictor.decide(Prefix(task_id, *split_messages(messages)), grades)


def some_grades(simulated, resolved):
    return [Grade(task_id=task_id, resolved=resolved) for task_id, _ in conversations(simulated)[-20:]]
