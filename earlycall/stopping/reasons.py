"""Why a run is halted, in plain words."""

from earlycall.history.ability import sigmoid

_DEAR = 1.5


def history_reason(logit: float, record: tuple[int, int], graded: bool, *, with_chance: bool) -> str:
    """`record` is how many earlier agents passed the task, and how many tried it."""
    (passed, tried), success = record, logit > 0
    chance = f"the chance of {_outcome(success)} at {sigmoid(abs(logit)):.0%}"
    if not tried:  # A model of the first format kept no counts.
        source = "Other agents' results on this task" + (" and this agent's grades" if graded else "")
        return f"{source} put {chance}." if with_chance else f"{source} point to {_outcome(success)}."
    counted = record_reason(passed, tried, success)
    grades = ", with this agent's grades," if graded else ""
    return f"{counted}, which{grades} puts {chance}." if with_chance else f"{counted}."


def record_reason(passed: int, tried: int, success: bool) -> str:
    count, verb = (passed, "passed") if success else (tried - passed, "failed")
    return f"{count} of {tried} earlier agent{'s' * (tried > 1)} {verb} this task"


def draw_reasons(steps: int, expected: float, cost_to_come: float, go_on: float) -> list[str]:
    """`cost_to_come` is relative to what the plan expected of the whole run."""
    reasons = [trajectory_reason(steps, expected > 0.5, max(expected, 1 - expected))]
    if cost_to_come >= _DEAR:
        reasons.append(f"Finishing it should cost {cost_to_come:.1f} times what the plan expected of the whole run.")
    return [*reasons, f"Under the budget, such a run goes on with a chance of {go_on:.0%}."]


def trajectory_reason(steps: int, success: bool, chance: float) -> str:
    seen = f"After {steps} step{'s' * (steps > 1)}" if steps else "With what the task itself shows,"
    return f"{seen} the chance of {_outcome(success)} is {chance:.0%}."


def _outcome(success: bool) -> str:
    return "success" if success else "failure"
