"""Notices when a run repeats itself."""

import re
from collections import Counter

from earlycall.features.reading import Reading
from earlycall.features.types import EDIT_KINDS, ActionKind

_DURATION = re.compile(r" in \d[\d.]*+ ?s")


class Loops:
    def __init__(self) -> None:
        self._seen: Counter[int] = Counter()

    def add(self, reading: Reading) -> int:
        """How many times this action has now got this feedback. A wait counts 1: polling a job is not a loop."""
        if ActionKind.WAIT in reading.kinds and EDIT_KINDS.isdisjoint(reading.kinds):
            return 1
        feedback = _DURATION.sub("", reading.feedback_text)
        key = hash((reading.action_text if reading.actions else reading.thought, feedback))
        self._seen[key] += 1
        return self._seen[key]
