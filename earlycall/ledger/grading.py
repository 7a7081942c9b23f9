"""Matches a harness's grades to the runs in a ledger."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from earlycall.errors import InputError
from earlycall.ledger.entry import GRADABLE, Entry, RunKey, Status
from earlycall.ledger.store import Ledger
from earlycall.trajectories.importer.labels import Label, PassRule, read_labels


class GradeFiles(BaseModel):
    """Where a harness left its grades, and how to read them."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    paths: tuple[Path, ...] = ()
    rule: PassRule = PassRule()
    agent: str | None = None
    """Whose grades to take from a file that has several agents'. By default the ledger's."""
    rollout: str | None = None
    """The rollout that grades belong to, where they name none."""


@dataclass
class Grading:
    outcomes: dict[RunKey, bool] = field(default_factory=dict)
    halted: set[RunKey] = field(default_factory=set)
    """Halted runs that the harness graded anyway. Those grades are dropped."""
    warnings: list[str] = field(default_factory=list)

    def summary(self) -> list[str]:
        counts = f"Grades recorded: {len(self.outcomes)}. Dropped, as the run was halted: {len(self.halted)}."
        return [counts, *self.warnings]


def record_grades(ledger: Ledger, files: GradeFiles) -> Grading:
    grading = match_grades(ledger.entries(), files, ledger.evaluation()[0])
    ledger.grade(grading.outcomes)
    return grading


def graded_entries(ledger: Ledger, files: GradeFiles) -> tuple[list[Entry], Grading]:
    """The ledger's runs with the files' grades on them. The ledger itself is not changed."""
    entries = ledger.entries()
    grading = match_grades(entries, files, ledger.evaluation()[0])
    return [e.model_copy(update={"resolved": grading.outcomes.get(e.key, e.resolved)}) for e in entries], grading


def match_grades(entries: Sequence[Entry], files: GradeFiles, agent: str | None = None) -> Grading:
    grading, by_task = Grading(), defaultdict[str, list[Entry]](list)
    for entry in entries:
        by_task[entry.task_id].append(entry)
    said: dict[RunKey, set[bool]] = defaultdict(set)
    trouble: dict[str, list[str]] = defaultdict(list)
    for path in files.paths:
        labels, written = _read(path, files, agent, grading.warnings), _written_at(path)
        for label in _spelled_out(labels, (e for e in entries if e.started_at <= written)):
            task_id = str(label.task_id)
            run = _run_of(task_id, label.rollout or files.rollout, by_task[task_id])
            if run is None:
                if label.resolved is not None or label.rollout is not None:
                    named = f"{task_id} (rollout {label.rollout})" if by_task[task_id] and label.rollout else task_id
                    trouble["Graded by the harness but not in the ledger, so left out"].append(named)
            elif run.status is Status.HALTED:
                if label.resolved is not None or label.halted:
                    grading.halted.add(run.key)
            elif label.resolved is None:
                if run.status in GRADABLE and run.resolved is None:
                    trouble[f"No grade, as {label.note}"].append(task_id)
            elif run.status not in GRADABLE:
                trouble["Graded by the harness but unfinished in the ledger, so not counted"].append(task_id)
            elif run.attempt > 1 and run.started_at > written:  # The attempt that was graded may have been halted.
                trouble[f"Run again after {path.name} was written, so its grade is not used"].append(task_id)
            else:
                said[run.key].add(label.resolved)
    for entry in entries:
        if len(said[entry.key]) > 1:
            trouble["Graded both ways, so neither grade is used"].append(entry.task_id)
        elif said[entry.key]:
            [grading.outcomes[entry.key]] = said[entry.key]
            if entry.resolved not in (None, grading.outcomes[entry.key]):
                trouble["Graded differently than before, and the new grade is used"].append(entry.task_id)
    grading.warnings += [f"{cause}: {some_of(tasks)}." for cause, tasks in trouble.items()]
    return grading


def some_of(names: Sequence[str], shown: int = 3) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def _read(path: Path, files: GradeFiles, ledger_agent: str | None, warnings: list[str]) -> list[Label]:
    if not path.exists():
        raise InputError(f"{path} does not exist")
    labels, problems = read_labels(path, files.rule)
    if not labels:
        cause = problems[0] if problems else "give a SWE-bench report, a Harbor job, an Inspect log or a CSV"
        raise InputError(f"{path} holds no grades: {cause}")
    if problems:
        warnings.append(f"Could not be read: {some_of([str(problem) for problem in problems])}.")
    agents, wanted = sorted({label.agent for label in labels if label.agent}), files.agent or ledger_agent
    if wanted in agents:
        return [label for label in labels if label.agent in (wanted, None)]
    if len(agents) > 1 or (agents and files.agent):
        raise InputError(f"{path} has grades for {some_of(agents, 8)}: choose one with --agent")
    if agents and wanted:
        warnings.append(f"{path.name} grades the agent {agents[0]}, and the ledger's agent is {wanted}.")
    return labels


def _written_at(path: Path) -> float:
    # Some file systems round times down by up to two seconds.
    return 2 + max(file.stat().st_mtime for file in (path, *path.rglob("*")) if file.exists())


def _spelled_out(labels: list[Label], earlier_runs: Iterable[Entry]) -> list[Label]:
    """An old SWE-bench report lists only the resolved tasks. It says nothing of runs that started after it."""
    named = [label for label in labels if label.task_id is not None]
    if rest := next((label for label in labels if label.task_id is None), None):
        others = {run.task_id for run in earlier_runs} - {label.task_id for label in named}
        named += [Label(task_id, rest.resolved) for task_id in sorted(others)]
    return named


def _run_of(task_id: str, rollout: str | None, runs: list[Entry]) -> Entry | None:
    if rollout is None and len(runs) > 1:
        raise InputError(
            f"the ledger has {len(runs)} rollouts of {task_id}, and its grade names none: "
            "add a rollout column, or use `earlycall grade --rollout`"
        )
    by_rollout = {run.rollout: run for run in runs}
    if rollout is None:
        return next(iter(runs), None)
    return by_rollout.get(rollout) or by_rollout.get(re.sub(r"\.0+$", "", rollout))  # A spreadsheet's 1.0 is 1.
