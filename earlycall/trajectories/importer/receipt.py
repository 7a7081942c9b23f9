"""What an import took, what it left, and why."""

from collections import Counter
from collections.abc import Iterator

from pydantic import BaseModel, Field

from earlycall.trajectories.types import Problem

_SHOWN = 20


class ImportReceipt(BaseModel):
    """Each counter counts runs, but for `tasks`, `outcomes` and `ignored`, which counts files."""

    runs: Counter[str] = Field(default_factory=Counter)
    """By what became of them in the folder."""
    formats: Counter[str] = Field(default_factory=Counter)
    agents: Counter[str] = Field(default_factory=Counter)
    resolved: int = 0
    unresolved: int = 0
    unlabelled: Counter[str] = Field(default_factory=Counter)
    cut_short: Counter[str] = Field(default_factory=Counter)
    notes: Counter[str] = Field(default_factory=Counter)
    tasks: Counter[str] = Field(default_factory=Counter)
    outcomes: Counter[str] = Field(default_factory=Counter)
    unused_grades: int = 0
    conflicts: list[Problem] = Field(default_factory=list)
    skipped: list[Problem] = Field(default_factory=list)
    ignored: Counter[str] = Field(default_factory=Counter)

    @property
    def is_empty(self) -> bool:
        return not (self.runs or self.tasks or self.outcomes)

    def lines(self) -> Iterator[str]:
        if self.runs:
            yield f"Runs: {_listed(self.runs)}"
            yield f"  Formats: {_listed(self.formats)}"
            yield f"  Agents: {_listed(self.agents)}"
            unlabelled = self.unlabelled.total()
            yield f"  Labels: {self.resolved:,} resolved, {self.unresolved:,} unresolved, {unlabelled:,} unlabelled"
            yield from (f"    {count:,} unlabelled: {why}" for why, count in self.unlabelled.most_common())
            if self.cut_short:
                yield f"  Cut short: {_listed(self.cut_short)}"
            yield from (f"  Note on {count:,}: {note}" for note, count in self.notes.most_common())
        for title, counts in (("Tasks", self.tasks), ("Outcomes", self.outcomes)):
            if counts:
                yield f"{title}: {_listed(counts)}"
        if self.unused_grades:
            yield f"Grades with no run of that task, agent and rollout: {self.unused_grades:,}"
        for title, problems in (("Conflicts", self.conflicts), ("Skipped", self.skipped)):
            if problems:
                yield f"{title}: {len(problems):,}"
                yield from (f"  {problem}" for problem in problems[:_SHOWN])
            if len(problems) > _SHOWN:
                yield f"  and {len(problems) - _SHOWN:,} more, which --json lists"
        if len(self.skipped) > _SHOWN:
            yield f"  Commonest causes: {_listed(Counter(problem.cause for problem in self.skipped), 5)}"
        yield from (f"Ignored {count:,} of the files: {why}" for why, count in self.ignored.most_common())


def _listed(counts: Counter[str], most: int = _SHOWN) -> str:
    shown = ", ".join(f"{count:,} {name}" for name, count in counts.most_common(most))
    return shown + (", ..." if len(counts) > most else "")


Receipt = ImportReceipt
"""The public name."""
