"""Distils a benchmark folder's resolved runs into an experience base. A second call does only what is missing."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from earlycall.errors import InputError
from earlycall.experience.base import MANIFEST, RECORDS, Experience, ExperienceBase, digest_issue, to_line
from earlycall.experience.chat import EndpointError
from earlycall.experience.distillers import Distiller, ExtractiveDistiller
from earlycall.experience.issues import find_issues
from earlycall.experience.spend import Spend
from earlycall.trajectories.folder import BenchmarkFolder
from earlycall.trajectories.types import Run

_LOCK = ".lock"
_FAILURES_IN_A_ROW = 5


@dataclass
class BuildReport:
    base: ExperienceBase
    added: int = 0
    skipped: list[str] = field(default_factory=list)
    """One line for each run that gave no record, with the cause. The next build tries it again."""
    spend: Spend = field(default_factory=Spend)


def build_base(
    benchmark: Path | str,
    out: Path | str,
    distiller: Distiller | None = None,
    *,
    agents: Collection[str] = (),
    per_task: int | None = None,
) -> BuildReport:
    """Add a record for each resolved run of `agents` (by default, of all), up to `per_task` for a task."""
    folder, out = BenchmarkFolder(benchmark), Path(out)
    if out.exists() and not (out / MANIFEST).is_file() and (out.is_file() or _holds_other_files(out)):
        raise InputError(f"{out} exists and is not an experience base: choose a new folder")
    resolved_by: Counter[str] = Counter()

    def counted() -> Iterator[Run]:
        for run in folder.runs():
            resolved_by[run.agent] += bool(run.resolved)
            yield run

    issues = find_issues(counted(), folder.references())
    problems = list(map(str, folder.problems))
    if unknown := set(agents) - set(resolved_by):
        raise InputError(f"{folder.path} has no runs of {', '.join(sorted(unknown))}; it has {', '.join(resolved_by)}")
    if not any(resolved_by[agent] for agent in agents or resolved_by):
        raise InputError(f"{folder.path} has no resolved run to learn from: import graded runs first")

    out.mkdir(parents=True, exist_ok=True)
    runs = (run for run in folder.runs() if run.resolved and (not agents or run.agent in agents))
    try:
        with FileLock(out / _LOCK, timeout=0):
            report = _extend(out, runs, issues, distiller or ExtractiveDistiller(), per_task)
    except Timeout as error:
        raise InputError(f"another build is writing to {out}: wait for it to end") from error
    report.skipped[:0] = problems
    return report


def _holds_other_files(folder: Path) -> bool:
    """A build that was killed at once leaves only hidden or empty files."""
    return any(not file.name.startswith(".") and file.stat().st_size for file in folder.iterdir())


def _extend(
    out: Path,
    runs: Iterator[Run],
    issues: dict[str, str],
    distiller: Distiller,
    per_task: int | None,
) -> BuildReport:
    report = BuildReport(ExperienceBase.load(out) if (out / MANIFEST).is_file() else ExperienceBase(()))
    if others := {record.distiller for record in report.base.records} - {distiller.name}:
        raise InputError(f"{out} was distilled by {', '.join(sorted(others))}: use a new folder for {distiller.name}")
    report.base.save(out)  # Drops a half-written last line, which the next record would run on from.
    done = {record.key for record in report.base.records}
    held = Counter(record.task_id for record in report.base.records)
    failures = 0
    with (out / RECORDS).open("ab") as stream:
        for run in runs:
            if (run.task_id, run.agent, run.rollout) in done or (per_task and held[run.task_id] >= per_task):
                continue
            name, issue = f"rollout {run.rollout} of {run.agent} on {run.task_id}", issues[run.task_id]
            if not (issue and run.steps):
                report.skipped.append(f"{name}: it has no {'steps' if issue else 'task text'}")
                continue
            try:
                lesson, spend = distiller.distil(issue, run)
            except EndpointError as error:
                failures += 1
                if failures == _FAILURES_IN_A_ROW:
                    raise EndpointError(f"{error}. The records so far are kept: run this again to go on") from error
                report.skipped.append(f"{name}: {error}")
                continue
            failures = 0
            report.spend += spend
            if lesson is None:
                report.skipped.append(f"{name}: the reply lacks an abstract, a summary or a score from 0 to 100")
                continue
            record = Experience(
                task_id=run.task_id,
                agent=run.agent,
                rollout=run.rollout,
                issue_digest=digest_issue(issue),
                distiller=distiller.name,
                **lesson._asdict(),
            )
            stream.write(to_line(record))
            stream.flush()
            held[run.task_id] += 1
            report.added += 1
    report.base = ExperienceBase.load(out)
    return report
