"""Why a run is halted, in plain words."""

from earlycall.history.ability import sigmoid


def history_reason(logit: float, record: tuple[int, int], graded: bool, *, with_chance: bool) -> str:
    """`record` is how many earlier agents passed the task, and how many tried it."""
    (passed, tried), success = record, logit > 0
    chance = f"the chance of {_outcome(success)} at {sigmoid(abs(logit)):.0%}"
    if not tried:  # A model of the first format kept no counts.
        source = "Other agents' results on this task" + (" and this agent's grades" if graded else "")
        return f"{source} put {chance}." if with_chance else f"{source} point to {_outcome(success)}."
    count = passed if success else tried - passed
    counted = f"{count} of {tried} earlier agent{'s' * (tried > 1)} {'passed' if success else 'failed'} this task"
    grades = ", with this agent's grades," if graded else ""
    return f"{counted}, which{grades} puts {chance}." if with_chance else f"{counted}."


def trajectory_reason(steps: int, success: bool, chance: float) -> str:
    seen = f"After {steps} step{'s' * (steps > 1)}" if steps else "With what the task itself shows,"
    return f"{seen} the chance of {_outcome(success)} is {chance:.0%}."


def _outcome(success: bool) -> str:
    return "success" if success else "failure"
