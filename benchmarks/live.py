"""Plays held-out runs through mini-swe-agent's batch runner and `mlflow models serve`, and checks every halt.

    python benchmarks/live.py ../shared/data

The default recipe is fitted without one agent. `earlycall run` then plays that agent's runs: a pilot, its grades, and
the rest. Where each run stopped is counted at the scripted model, and compared with the offline replay.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from live_replay import Replay
from served import Server

from earlycall.experiments.replay.runs import replay_live
from earlycall.ledger.grading import GradeFiles
from earlycall.ledger.store import Ledger
from earlycall.registry.packaging import save_pyfunc
from earlycall.reports.report import build_report
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.decision import Grade, is_audited
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import Recipe
from earlycall.stopping.training import fit_predictor
from earlycall.trajectories.folder import BenchmarkFolder, parse_run
from earlycall.trajectories.types import Run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a benchmark folder, or a folder that holds swe-bench-verified")
    parser.add_argument("--agent", help="the agent to hold out; by default the one with most tasks, then most steps")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--pilot", type=int, default=50)
    parser.add_argument("--min-step", type=int, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the model, ledger and trajectories")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        figures = measure(options, (options.keep or Path(scratch)).absolute())
    print(json.dumps(figures))
    sys.exit(1 if figures["mismatches"] else 0)


def measure(options: argparse.Namespace, work: Path) -> dict[str, Any]:
    folder = options.data if (options.data / "runs").is_dir() else options.data / "swe-bench-verified"
    recipe = Recipe(grades="pilot", pilot=options.pilot, min_step=options.min_step, seed=options.seed)
    dataset = Dataset.load(folder, text=recipe.needs_text)
    agent = options.agent or largest_agent(dataset)
    print(f"Fitting without {agent}", flush=True)
    predictor = fit_predictor(dataset.without_agent(agent), recipe)
    save_pyfunc(predictor, work / "model")

    records = sample_records(folder, agent, options.runs, options.seed)
    replay, ledger = Replay(work / "replay"), work / "ledger.db"
    arguments = replay.prepare(records)
    print(f"Playing {len(records)} runs, the first {options.pilot} as a pilot", flush=True)
    with Server.of_model(work / "model") as server:
        settings = ["--ledger", ledger, "--pilot", options.pilot, "--seed", options.seed, "--timeout", 120]
        grading = ["--grader", replay.grader, "--grades", replay.report]
        command = [sys.executable, "-m", "earlycall", "run", server.url, *settings, *grading, "--", *arguments, "-w", 4]
        ran = subprocess.run(list(map(str, command)), env=os.environ | replay.variables, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(f"`earlycall run` failed:\n{ran.stdout[-2000:]}{ran.stderr[-2000:]}")

    entries = {entry.task_id: entry for entry in Ledger(ledger).entries()}
    # The ledger gives only the order in which runs started. All that is expected comes from the recordings.
    place = {task_id: number for number, task_id in enumerate(entries)}
    runs = sorted(map(parse_run, records), key=lambda run: place.get(run.task_id, len(place)))
    pilot = expected_stops(predictor, runs[: options.pilot], [], options.seed)
    grades = [grade_of(predictor, run) for run, (_, taken) in zip(runs, pilot, strict=False) if taken == len(run.steps)]
    expected = pilot + expected_stops(predictor, runs[options.pilot :], grades, options.seed)

    calls, mismatches = replay.calls(), 0
    for run, (stop, taken) in zip(runs, expected, strict=True):
        entry = entries.get(run.task_id)
        live = entry and (entry.call and entry.call.step, calls[run.task_id], entry.resolved, entry.errors)
        offline = (stop, taken, run.resolved if taken == len(run.steps) else None, 0)
        if live != offline:
            mismatches += 1
            print(f"{run.task_id}: (called at, model calls, grade, errors) is {live} live and {offline} offline")

    [report] = build_report([(Ledger(ledger), GradeFiles())]).agents
    halted = [run for run in runs if calls[run.task_id] < len(run.steps)]
    recorded = sum(len(run.steps) for run in runs)
    return {
        "runs": len(runs),
        "halted": len(halted),
        "mismatches": mismatches,
        "calls_saved": recorded - calls.total(),
        "calls_recorded": recorded,
        "calls_saved_as_reported": report.saved.steps and round(report.saved.steps),
        "skipped": sum(not calls[run.task_id] for run in halted),
        "halted_mid_run": sum(bool(calls[run.task_id]) for run in halted),
        "audited": report.audits.runs,
        "pilot_grades": len(grades),
        "agent": agent,
        "true_rate": sum(bool(run.resolved) for run in runs) / len(runs),
        **{key: round(getattr(report.score, key), 4) for key in ("estimate", "low", "high")},
    }


def largest_agent(dataset: Dataset) -> str:
    sizes = dataset.runs.partition_by("agent", as_dict=True).items()
    return str(max((runs["task_id"].n_unique(), runs["steps"].sum(), agent) for (agent,), runs in sizes)[2])


def sample_records(folder: Path, agent: str, count: int, seed: int) -> list[dict[str, Any]]:
    """One labelled run a task, as the runner makes."""
    stored = BenchmarkFolder(folder).stored_runs()
    by_task = {r.task_id: line for _, _, line, r in stored if r.agent == agent and r.resolved is not None and r.steps}
    tasks = random.Random(seed).sample(sorted(by_task), min(count, len(by_task)))
    return [by_task[task] | {"task_id": task} for task in tasks]


def expected_stops(
    predictor: Predictor, runs: Sequence[Run], grades: Sequence[Grade], seed: int
) -> list[tuple[int | None, int]]:
    """For each run, the step at which the offline replay calls it, and the steps that it then takes."""
    expected = []
    for run, stop in zip(runs, replay_live(predictor, runs, [grades] * len(runs)) if runs else (), strict=True):
        audited = is_audited(seed, run.task_id, "0", predictor.decide(run.prefix(0), grades).audit_rate)
        expected.append((stop, len(run.steps) if stop is None or audited else stop))
    return expected


def grade_of(predictor: Predictor, run: Run) -> Grade:
    evidence = predictor.decide(run.prefix(len(run.steps) - 1)).evidence
    return Grade(task_id=run.task_id, resolved=bool(run.resolved), steps=len(run.steps), evidence=evidence)


if __name__ == "__main__":
    main()
