"""A sweep from end to end, and a worker that only adds trials to one."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import mlflow

from earlycall.experiments.progress import Narrator
from earlycall.experiments.replay.evaluation import Progress
from earlycall.experiments.sweep import runs, standings
from earlycall.experiments.sweep.comparison import MethodComparison, prepare_output
from earlycall.experiments.sweep.evaluator import SplitEvaluator
from earlycall.experiments.sweep.held_out import SweepSplit
from earlycall.experiments.sweep.promotion import register_and_promote
from earlycall.experiments.sweep.search import Search, Trial
from earlycall.experiments.sweep.settings import Sweep
from earlycall.experiments.sweep.storage import open_storage, storage_errors, storage_url
from earlycall.experiments.tracking.evaluations import log_evaluation
from earlycall.registry import Verdict
from earlycall.registry.store import store_errors
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.settings import NO_BACKBONE
from earlycall.trajectories.folder import BenchmarkFolder


@dataclass(frozen=True)
class SweepResult:
    run_id: str
    comparison: MethodComparison
    verdict: Verdict | None


@dataclass(frozen=True)
class _Plan:
    sweep: Sweep
    dataset: Dataset
    held_out: SweepSplit
    evaluator: SplitEvaluator
    searches: list[Search]
    notes: list[str]


def sweep_folder(folder: Path, sweep: Sweep, out: Path | None = None) -> SweepResult:
    name, narrate = sweep.model_name(BenchmarkFolder(folder).name), Narrator()
    prepare_output(out)
    plan = _plan(folder, sweep, narrate)
    sweep, dataset, evaluator = plan.sweep, plan.dataset, plan.evaluator
    title = f"{dataset.name}: {sweep.recipe.name} recipe, {plan.held_out.protocol}"
    settings = _settings(plan)
    comparison = MethodComparison(title, evaluator.split.name, sweep.recipe.accuracy, settings, notes=plan.notes)
    with runs.parent_run(f"sweep {title}", dataset) as parent, storage_errors(storage_url(sweep.storage)):
        entries = _compete(plan, parent, narrate)
        winner = standings.choose_winner(entries, sweep.max_overhead_ms, comparison.notes.append)
        standings.add_entries(comparison, entries)
        comparison.winner, comparison.curves[winner.label] = winner.label, winner.evaluation.curve
        comparison.notes += ["The winner was chosen in the search, which never saw the held-out data."]
        comparison.notes += winner.evaluation.notes
        evaluation = replace(winner.evaluation, baselines={}, baseline_curves={})
        if sweep.baselines:
            standings.add_baselines(comparison, evaluation, evaluator, narrate)
        log_evaluation(parent, evaluation, settings | runs.recipe_settings(evaluation.recipe))
        runs.log_search_figures(parent, winner.trial)
        mlflow.set_tag("winner", winner.label)
        verdict = None
        try:
            if sweep.registers:
                verdict, remarks = register_and_promote(
                    name, dataset, evaluation.recipe, plan.held_out, evaluator, sweep.max_overhead_ms, narrate
                )
                comparison.notes += [str(verdict), *remarks]
                mlflow.set_tags({"model_version": verdict.version, "promoted": verdict.promoted})
        finally:
            if out:
                comparison.write(out)
            comparison.log(parent)
    return SweepResult(parent, comparison, verdict)


def work_on_folder(folder: Path, sweep: Sweep) -> None:
    """Run trials for the sweep that has the same data, settings and storage, until none is left to start."""
    narrate = Narrator()
    plan = _plan(folder, sweep, narrate)
    with storage_errors(storage_url(sweep.storage)), store_errors("log to MLflow"):
        for search in plan.searches:
            search.run(partial(_report, search, narrate), wait=False)
    narrate("no trial is left to start")


def _plan(folder: Path, sweep: Sweep, narrate: Narrator) -> _Plan:
    notes: list[str] = []

    def note(message: str) -> None:
        notes.append(message)
        narrate(message)

    url, sweep = storage_url(sweep.storage), sweep.settled(note)
    BenchmarkFolder(folder)
    runs.check_store()
    storage = open_storage(url, sweep.heartbeat)
    # With text whatever the recipe: the paper baseline reads it, and so may the champion.
    dataset = narrate.load(folder, text=True)
    held_out = SweepSplit.choose(dataset, sweep.protocol, sweep.hold_out, sweep.recipe.seed)
    evaluator = SplitEvaluator(held_out.split(dataset), sweep.orders)
    narrate(f"holding out {evaluator.split.name} ({held_out.protocol})")
    budgets = {backbone: sweep.budget(backbone) for backbone in sweep.backbones}
    if not evaluator.reads_trajectories(sweep.recipe):
        advice = " With few agents, --protocol new-task can learn from theirs." * (not dataset.runs.is_empty())
        note(f"The training data has too few runs for a backbone, so the model is task history alone.{advice}")
        budgets = {NO_BACKBONE: 1}
    with storage_errors(url):
        searches = [Search(storage, evaluator, held_out, sweep.untuned(name), n) for name, n in budgets.items()]
    for search in searches:
        earlier = sum(trial.state != "lost" for trial in search.trials())
        narrate(f"study {search.study.study_name}: {earlier} of {budgets[search.backbone]} trials are done")
    return _Plan(sweep, dataset, held_out, evaluator, searches, notes)


def _compete(plan: _Plan, parent: str, progress: Progress) -> list[standings.Standing]:
    entries = []
    with ExitStack() as stack:
        children = {search: stack.enter_context(runs.child_run(parent, search.backbone)) for search in plan.searches}
        for search, child in children.items():
            runs.gather_trials(search, child)
        # There is no use in waiting for another worker's trial while some backbone has trials left to start.
        for wait in (False, True):
            for search in plan.searches:
                search.run(partial(_report, search, progress), wait=wait)
        for search, child in children.items():
            runs.log_missing_trials(search, child)
            *untuned, best = standings.enter(search, plan.evaluator, progress)
            _log_entry(child, best, plan)
            for entry in untuned:
                with runs.child_run(parent, entry.label) as run_id:
                    _log_entry(run_id, entry, plan)
            entries += [*untuned, best]
    return entries


def _log_entry(run_id: str, entry: standings.Standing, plan: _Plan) -> None:
    mlflow.MlflowClient().update_run(run_id, name=entry.label)
    settings = _settings(plan) | runs.recipe_settings(entry.evaluation.recipe) | {"best_trial": entry.trial.number}
    log_evaluation(run_id, entry.evaluation, settings)
    runs.log_search_figures(run_id, entry.trial)


def _report(search: Search, progress: Progress, trial: Trial) -> None:
    runs.log_trial(search, trial)
    result = "pruned" if trial.state == "pruned" else f"saves {trial.merit[0]:.1%} of steps out of fold"
    progress(f"{search.backbone} trial {trial.number}: {result}")


def _settings(plan: _Plan) -> dict[str, Any]:
    shared = runs.recipe_settings(plan.sweep.recipe)
    return {
        **{key: value for key, value in shared.items() if key not in ("backbone", "parameters")},
        **plan.sweep.model_dump(include={"backbones", "trials", "judge_trials", "orders", "max_overhead_ms"}),
        "protocol": plan.held_out.protocol,
        "hold_out": plan.held_out.agents,
        "benchmark": plan.dataset.name,
        "data_fingerprint": plan.dataset.fingerprint,
    }
