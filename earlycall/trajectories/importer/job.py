"""Imports a harness's output into a benchmark folder: read everything, match grades to runs, then write once."""

import hashlib
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from earlycall.errors import InputError
from earlycall.trajectories.importer.findings import Finding, Ignored, Label, NativeRun, PassRule, Task
from earlycall.trajectories.importer.labels import read_labels
from earlycall.trajectories.importer.matching import Filed, UngradedRun, assign, is_halted, settle
from earlycall.trajectories.importer.naming import task_from_path
from earlycall.trajectories.importer.receipt import ImportReceipt
from earlycall.trajectories.importer.scan import Scan
from earlycall.trajectories.importer.spool import Spool
from earlycall.trajectories.messages import step_bounds
from earlycall.trajectories.types import Outcome, Problem
from earlycall.trajectories.writer import BenchmarkWriter, Change, writing

__all__ = ["ImportReceipt", "ImportSettings", "import_runs"]


class ImportSettings(PassRule):
    agent: str | None = Field(default=None, pattern=r"\S")
    labels: Path | None = None
    task_pattern: re.Pattern[str] | None = None
    relabel: bool = False


def import_runs(
    sources: Sequence[Path],
    out: Path,
    settings: ImportSettings | None = None,
    progress: Callable[[int], None] | None = None,
) -> ImportReceipt:
    """The folder is not touched until all is read, nor at all if nothing was found. `progress` gets the runs read."""
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist")
        if source.resolve().is_relative_to(out.resolve()):
            raise InputError(f"{source} is within the output folder: choose another --out")
    with tempfile.TemporaryFile() as file:
        job = _Import(settings or ImportSettings(), Spool(file))
        job.read(sources, out, progress or (lambda runs: None))
        job.match()
        if job.has_something():
            with writing(out, relabel=job.settings.relabel) as writer:
                job.write(writer)
        return job.receipt


class _Import:
    def __init__(self, settings: ImportSettings, spool: Spool) -> None:
        self.settings, self.receipt, self._spool = settings, ImportReceipt(), spool
        self._runs: list[UngradedRun] = []
        self._labels: list[Filed] = []
        self._tasks: list[tuple[Path, int | None, bytes]] = []
        self._outcomes: list[tuple[Path, Outcome]] = []

    def read(self, sources: Sequence[Path], out: Path, progress: Callable[[int], None]) -> None:
        if given := self.settings.labels:
            labels, problems = read_labels(given, self.settings)
            if not labels:
                raise InputError(f"{given} holds no grades" + "".join(f": {problem}" for problem in problems[:1]))
            self._labels += [Filed(label, _absolute(given), is_given=True) for label in labels]
            self.receipt.skipped += problems
        scan = Scan(self.settings, leave_out=[out, *([given] if given and given.is_file() else [])])
        for source in sources:
            for finding in scan.findings(source):
                self._keep(finding, _absolute(source))
                progress(len(self._runs))

    def _keep(self, finding: Finding, source: Path) -> None:
        file, found = _absolute(finding.file), finding.found
        match found:
            case NativeRun():
                found.skip = found.skip or _fault(found)
                content, found.messages = self._spool.put(found.messages), []
                self._runs.append(UngradedRun(found, file, finding.line, finding.format, source, content))
            case Label():
                self._labels.append(Filed(found, file))
            case Task():
                self._tasks.append((file, finding.line, self._spool.put([found.record])))
            case Outcome():
                self._outcomes.append((file, found))
            case Ignored():
                self.receipt.ignored[found.why] += 1
            case Problem():
                self.receipt.skipped.append(found)

    def match(self) -> None:
        parts = {_absolute(part) for candidate in self._runs for part in candidate.run.parts}
        self._runs = [c for c in self._runs if not parts or parts.isdisjoint([c.file, *c.file.parents])]
        graded = {filed.label.task_id for filed in self._labels if filed.label.task_id}
        sharing = Counter(candidate.run.named_by or candidate.file for candidate in self._runs)
        for candidate in self._runs:
            is_alone = candidate.run.named_by is not None or sharing[candidate.file] == 1
            candidate.task_id = self._task_of(candidate, graded, is_alone)
            candidate.agent = self.settings.agent or candidate.run.agent or _folder_name(candidate.source)
        unused = assign(self._runs, self._labels)
        agents = {filed.file: candidate.agent for candidate in self._runs for filed in candidate.labels}
        for label, file, is_given, _ in unused:
            if label.task_id is None or label.resolved is None:
                continue
            if label.is_outcome and not is_given:
                agent = self.settings.agent or agents.get(file) or file.parent.name
                self._outcomes.append(
                    (file, Outcome(agent, label.task_id, label.resolved, label.steps, label.cost_usd))
                )
            else:
                self.receipt.unused_grades += 1
        for candidate in self._runs:
            if candidate.run.skip:
                self._skip(candidate.file, candidate.line, candidate.run.skip)
        halted = {(candidate.agent, candidate.task_id) for candidate in self._runs if is_halted(candidate)}
        self._outcomes = [(file, row) for file, row in self._outcomes if (row.agent, row.task_id) not in halted]
        self._runs = [candidate for candidate in self._runs if not candidate.run.skip]

    def _task_of(self, candidate: UngradedRun, graded: set[str], is_alone: bool) -> str:
        run, pattern = candidate.run, self.settings.task_pattern
        if pattern and (match := pattern.search(candidate.file.as_posix())) and match[match.lastindex or 0]:
            return match[match.lastindex or 0]
        if run.task_id is not None:
            return run.task_id
        if pattern:
            run.skip = run.skip or "--task-pattern does not match its path"
        guess = task_from_path(_absolute(run.named_by or candidate.file), graded, candidate.source)
        if guess.is_sure or run.skip:
            return guess.task_id
        if is_alone:
            self.receipt.notes["the task id is a name in the path, which --task-pattern can choose"] += 1
            return guess.task_id
        self.receipt.notes["the record has no task_id, so one was made from its prompt"] += 1
        prompt = next((m["content"] for m in self._spool.get(candidate.content) if m["role"] == "user"), "")
        return f"prompt-{hashlib.sha256(prompt.encode(errors='replace')).hexdigest()[:12]}"

    def has_something(self) -> bool:
        return bool(self._runs or self._tasks or self._outcomes)

    def write(self, writer: BenchmarkWriter) -> None:
        for candidate in self._runs:
            try:
                self._write_run(candidate, writer)
            except InputError as error:
                self._skip(candidate.file, candidate.line, str(error))
        for file, line, key in self._tasks:
            try:
                self.receipt.tasks[writer.add_task(self._spool.get(key)[0]).value] += 1
            except InputError as error:
                self._skip(file, line, str(error))
        for file, outcome in self._outcomes:
            try:
                change = writer.add_outcome(outcome)
            except InputError as error:
                self._skip(file, None, str(error))
                continue
            self.receipt.outcomes[change.value] += 1
            if change is Change.conflict:
                self._conflict(file, None, f"the folder has the opposite for {outcome.agent} on {outcome.task_id}")

    def _write_run(self, candidate: UngradedRun, writer: BenchmarkWriter) -> None:
        run, receipt = candidate.run, self.receipt
        verdict, conflict = settle(candidate)
        limits = {name: limit for name, limit in run.limits.items() if limit}
        extras = {"halted": is_halted(candidate), "ended": run.ended, "limits": limits, "suite": run.suite}
        record: dict[str, Any] = {"task_id": candidate.task_id, "agent": candidate.agent, "rollout": run.rollout}
        record |= {"resolved": verdict.resolved, **{key: value for key, value in extras.items() if value}}
        change = writer.add_run(record | {"messages": self._spool.get(candidate.content)})
        if change is Change.conflict:
            conflict = f"the folder has this run of {candidate.task_id} with the opposite label: --relabel changes it"
        if conflict:
            self._conflict(candidate.file, candidate.line, conflict)
        receipt.runs[change.value] += 1
        receipt.formats[candidate.format] += 1
        receipt.agents[candidate.agent] += 1
        receipt.resolved += verdict.resolved is True
        receipt.unresolved += verdict.resolved is False
        if verdict.resolved is None:
            receipt.unlabelled[verdict.why_not] += 1
        elif verdict.resolved is False:
            receipt.notes.update(
                {filed.label.note for filed in candidate.labels if filed.label.resolved is False} - {""}
            )
        if run.ended:
            receipt.cut_short[run.ended[:60]] += 1

    def _skip(self, file: Path, line: int | None, cause: str) -> None:
        self.receipt.skipped.append(Problem(_shown(file), line, cause))

    def _conflict(self, file: Path, line: int | None, cause: str) -> None:
        self.receipt.conflicts.append(Problem(_shown(file), line, cause))


def _fault(run: NativeRun) -> str:
    try:
        return "" if len(step_bounds(run.messages)) > 1 else "the run has no model call"
    except InputError as error:
        return str(error)


def _absolute(path: Path) -> Path:
    """Links are kept, as their names may be the tasks'."""
    return Path(os.path.normpath(path.absolute()))


def _shown(file: Path) -> str:
    return str(file.relative_to(Path.cwd()) if file.is_relative_to(Path.cwd()) else file)


def _folder_name(source: Path) -> str:
    return (source if source.is_dir() else source.parent).name or "agent"
