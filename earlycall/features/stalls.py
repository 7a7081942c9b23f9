"""Notices when a run repeats itself."""

import re
from collections import Counter
from collections.abc import Iterable

from earlycall.features.reading import Reading, read_step
from earlycall.features.types import EDIT_KINDS, ActionKind
from earlycall.trajectories.types import Step

__all__ = ["repeat_counts"]

_DURATION = re.compile(r" in \d[\d.]*+ ?s")


class Loops:
    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def add(self, reading: Reading) -> int:
        """How many times this action has now got this feedback."""
        if ActionKind.WAIT in reading.kinds and EDIT_KINDS.isdisjoint(reading.kinds):
            return 1
        feedback = _DURATION.sub("", reading.feedback_text)
        key = hash((reading.action_text if reading.actions else reading.thought, feedback))
        self._seen[key] += 1
        return self._seen[key]


def repeat_counts(steps: Iterable[Step]) -> list[int]:
    """For each step, how many times its action has got its feedback so far, this time included.

    A new step counts 1, and so does every step that waits: polling a job is not a loop.
    """
    loops = Loops()
    return [loops.add(read_step(step)) for step in steps]
