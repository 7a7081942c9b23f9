"""Grades from SWE-bench reports, Harbor jobs, Inspect logs and tables."""

from dataclasses import replace
from pathlib import Path

from earlycall.trajectories.importer.findings import Label, NativeRun, PassRule
from earlycall.trajectories.importer.readers.label_table import read_label_table
from earlycall.trajectories.importer.scan import Scan
from earlycall.trajectories.tables.table import OTHER_WORKBOOKS, WORKBOOKS
from earlycall.trajectories.types import Outcome, Problem

__all__ = ["Label", "PassRule", "read_labels"]

HALTED = "earlycall halted the run, so the harness's grade is not its outcome"


def read_labels(source: Path | str, rule: PassRule | None = None) -> tuple[list[Label], list[Problem]]:
    """Every grade in a file, or anywhere under a folder, and what could not be read.

    `resolved` is None where the harness has no valid grade, and `note` says why. `rollout` is Inspect's epoch, the
    end of Harbor's trial name or a table's rollout column; SWE-bench reports have none. They also cannot tell that
    earlycall halted a run. An old report that lists only the resolved tasks gives one more label, whose `task_id` is
    None, for all the others. Grades that disagree are all returned.
    """
    path, rule = Path(source), rule or PassRule()
    found: list[tuple[Path, object]]
    if path.is_file() and {".csv", ".tsv", ".txt", *WORKBOOKS, *OTHER_WORKBOOKS} & {
        s.lower() for s in path.suffixes[-2:]
    }:
        found = [(path, item) for item in read_label_table(path, rule)]
    else:
        found = [(finding.file, _as_label(finding.found)) for finding in Scan(rule).findings(path)]
    labels = [replace(item, file=file) for file, item in found if isinstance(item, Label)]
    return labels, [item for _, item in found if isinstance(item, Problem)]


def _as_label(found: object) -> Label | Problem | None:
    if isinstance(found, NativeRun) and found.task_id is not None and (found.halted or found.verdict):
        resolved, note = found.verdict if found.verdict and not found.halted else (None, HALTED)
        return Label(found.task_id, resolved, found.rollout, found.agent, note, found.halted)
    if isinstance(found, Outcome):
        return Label(found.task_id, found.resolved, agent=found.agent)
    return found if isinstance(found, Label | Problem) else None
