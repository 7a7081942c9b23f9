"""What each step of a run cost."""

import numpy as np

from earlycall.trajectories.types import Run, Usage

USAGE_COLUMNS = ("input_tokens", "cached_tokens", "output_tokens", "dollars")
_CHARACTERS_PER_TOKEN = 4


def step_usage(run: Run) -> tuple[np.ndarray, bool]:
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
