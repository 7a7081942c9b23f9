"""What each step of a run cost."""

import numpy as np

from earlycall.trajectories.types import Prefix, Run, Usage

USAGE_COLUMNS = ("input_tokens", "cached_tokens", "output_tokens", "dollars")
_CHARACTERS_PER_TOKEN = 4
_DOLLARS_PER_TOKEN = np.array([3, 0.3 - 3, 15]) / 1e6
"""Input, the discount on cached input, and output: nominal prices for runs that record no cost."""


def step_usage(run: Run | Prefix) -> tuple[np.ndarray, bool]:
    """One row of USAGE_COLUMNS a step, and whether the tokens were estimated from the text's length."""
    recorded = [step.usage or Usage() for step in run.steps]
    table = np.array(
        [(u.input_tokens or 0, u.cached_tokens or 0, u.output_tokens or 0, u.cost_usd or 0) for u in recorded],
        dtype=np.float64,
    ).reshape(-1, len(USAGE_COLUMNS))
    # Some scaffolds bill a whole run on its last step, which would make any halt seem to save everything.
    if 2 * np.count_nonzero(table[:, 0]) > len(table):
        return table, False
    written = np.array([len(step.thought) + sum(len(call.arguments) for call in step.calls) for step in run.steps])
    added = written + np.array([sum(map(len, step.feedback)) for step in run.steps])
    table[:, 0] = (len(run.prompt) + np.cumsum(added) - added) / _CHARACTERS_PER_TOKEN
    table[:, 1] = 0
    table[:, 2] = written / _CHARACTERS_PER_TOKEN
    if 2 * np.count_nonzero(table[:, 3]) <= len(table):
        table[:, 3] = 0
    return table, True


def priced(table: np.ndarray) -> tuple[np.ndarray, bool]:
    """Each step's dollars in a table of `step_usage`, and whether they come from nominal prices."""
    if table[:, 3].any():
        return table[:, 3], False
    return np.maximum(table[:, :3] @ _DOLLARS_PER_TOKEN, 0), True


def step_dollars(run: Run | Prefix) -> tuple[np.ndarray, bool]:
    """Each step's dollars, and whether they are an estimate."""
    return priced(step_usage(run)[0])
