"""Tells a run that a folder already has, or has the start of, from a new one."""

import hashlib
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from earlycall.trajectories.types import Run


@dataclass(slots=True)
class Known:
    """What is kept in memory of a stored run."""

    file: Path
    line: int
    rollout: str
    resolved: bool | None
    halted: bool
    steps: int
    whole: bytes
    start: bytes

    @classmethod
    def of(cls, run: Run, file: Path, line: int, halted: bool) -> "Known":
        steps = len(run.steps)
        return cls(file, line, run.rollout, run.resolved, halted, steps, *digests(run, steps))

    def answers_to(self, rollout: str | None) -> bool:
        return rollout is None or self.rollout == rollout or self.rollout.rpartition("~")[0] == rollout

    def is_start_of(self, run: Run) -> bool:
        """Whether this was stored while `run` was still going."""
        unfinished = self.resolved is None and not self.halted
        return unfinished and 0 < self.steps <= len(run.steps) and digests(run, self.steps)[1] == self.start


def digests(run: Run, steps: int) -> tuple[bytes, bytes]:
    """Of the first steps: with the last one's feedback, and without it. Usage is no part of a run's identity."""
    state = hashlib.blake2b(run.prompt.encode(), digest_size=16)
    start = state.digest()
    for step in run.steps[:steps]:
        state.update("\0".join(["\1", step.thought, *(f"{c.name}\0{c.arguments}" for c in step.calls)]).encode())
        start = state.digest()
        state.update("\0".join(["\2", *step.feedback]).encode())
    return state.digest(), start


def free_rollout(wanted: str | None, others: list[Known]) -> str:
    """The harness's own name for the rollout where it is free. Two jobs can both have a rollout 1."""
    taken = {other.rollout for other in others}
    if wanted is not None and wanted not in taken:
        return wanted
    names = map(str, count()) if wanted is None else (f"{wanted}~{number}" for number in count(2))
    return next(name for name in names if name not in taken)
