"""What is settled about a run before its first step: history's odds, and the thresholds that it must reach."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from earlycall.stopping.ability import UNLIKE, WEIGHT, expected_logit, learn_in_turn, sigmoid
from earlycall.stopping.decision import Grade
from earlycall.stopping.history import TaskHistory
from earlycall.stopping.rule import Thresholds, audit_share, call, for_run
from earlycall.stopping.settings import Recipe


@dataclass(frozen=True)
class Outlook:
    thresholds: Thresholds
    logit: float | None = None
    """History's log odds of success. The paper recipe has none."""
    known: bool = False
    grades: int = 0
    audit_rate: float = 0.0
    expected_steps: float | None = None
    evidence: dict[str, float] = field(default_factory=dict)

    def judge(self, success: float, failure: float, first_look: bool) -> tuple[float, float, int]:
        """The two probabilities and the call, from the trajectory's two logits."""
        limits = self.thresholds[:2]
        if self.logit is None:
            chances = sigmoid(success), sigmoid(failure)
        else:
            chance = sigmoid(self.logit + (success - failure) / 2)
            chances = chance, 1 - chance
            if first_look:
                limits = self.thresholds.first_look, self.thresholds.first_look
        return *chances, call(*chances, *limits)


def paper_outlook(thresholds: Thresholds) -> Outlook:
    return Outlook(thresholds)


def default_outlook(
    history: TaskHistory, recipe: Recipe, thresholds: Thresholds, task_id: str, grades: Sequence[Grade]
) -> Outlook:
    facts = history.facts([*(grade.task_id for grade in grades), task_id])
    resolved = np.array([grade.resolved for grade in grades], dtype=float)
    columns = (facts.slots[:-1], facts.easiness[:-1], facts.variance[:-1], resolved)
    agent, effects, _ = learn_in_turn(history.ability_variance, len(facts.slots), *columns)
    task, known, unlike = history.tasks.get(task_id, history.unknown), task_id in history.tasks, agent[UNLIKE, WEIGHT]
    lengths = [grade.steps for grade in grades if grade.steps]
    usual_steps = sum(lengths) / len(lengths) if lengths else history.mean_steps
    return Outlook(
        thresholds=Thresholds(*(for_run(level, recipe.accuracy, task.length, unlike) for level in thresholds)),
        logit=expected_logit(agent, effects, facts.slots[-1], task.easiness, task.variance),
        known=known,
        grades=len(grades),
        audit_rate=audit_share(recipe.audit_rate, unlike),
        expected_steps=usual_steps and usual_steps * task.length,
        evidence={"easiness": task.easiness, "variance": task.variance, "known": float(known)},
    )
