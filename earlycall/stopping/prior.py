"""What is settled about a run before its first step: history's odds, and the thresholds that it must reach."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from earlycall.history.ability import learn_in_turn
from earlycall.history.tasks import TaskHistory
from earlycall.stopping.decision import Grade
from earlycall.stopping.rule import HaltThresholds, RunRule, history_rule, paper_rule
from earlycall.stopping.settings import Recipe


@dataclass(frozen=True)
class RunPrior:
    rule: RunRule
    known: bool = False
    grades: int = 0
    expected_steps: float | None = None
    evidence: dict[str, float] = field(default_factory=dict)

    @property
    def logit(self) -> float | None:
        """History's log odds of success. The paper recipe has none."""
        return None if math.isnan(self.rule.logit) else self.rule.logit


def paper_prior(recipe: Recipe, thresholds: HaltThresholds) -> RunPrior:
    return RunPrior(paper_rule(np.array(thresholds), recipe.patience))


def default_prior(
    history: TaskHistory, recipe: Recipe, thresholds: HaltThresholds, task_id: str, grades: Sequence[Grade]
) -> RunPrior:
    facts = history.facts([*(grade.task_id for grade in grades), task_id])
    resolved = np.array([grade.resolved for grade in grades], dtype=float)
    columns = (facts.slots[:-1], facts.easiness[:-1], facts.variance[:-1], resolved)
    agent, effects, _ = learn_in_turn(history.ability_variance, len(facts.slots), *columns)
    task, known = history.tasks.get(task_id, history.unknown), task_id in history.tasks
    policy = (recipe.accuracy, recipe.audit_rate, recipe.patience)
    lengths = [grade.steps for grade in grades if grade.steps]
    usual_steps = sum(lengths) / len(lengths) if lengths else history.mean_steps
    return RunPrior(
        rule=history_rule((agent, effects), (facts.slots[-1], *task), np.array(thresholds), policy),
        known=known,
        grades=len(grades),
        expected_steps=usual_steps and usual_steps * task.length,
        evidence={"easiness": task.easiness, "variance": task.variance, "known": float(known)},
    )
