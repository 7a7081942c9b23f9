"""A sweep from end to end, and a worker that only adds trials to one."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import mlflow

from earlycall.errors import InputError
from earlycall.experiments.progress import Narrator
from earlycall.experiments.replay.experiment import Progress
from earlycall.experiments.sweep import runs, standings
from earlycall.experiments.sweep.comparison import MethodComparison, prepare_output
from earlycall.experiments.sweep.cross_fit import CrossFit
from earlycall.experiments.sweep.preparation import PreparedSweep, prepare
from earlycall.experiments.sweep.promotion import pass_gate, register
from earlycall.experiments.sweep.search import Search, Trial
from earlycall.experiments.sweep.settings import Sweep
from earlycall.experiments.sweep.standings import Standing
from earlycall.experiments.sweep.storage import storage_errors, storage_url
from earlycall.experiments.tracking.evaluations import log_evaluation
from earlycall.registry import Verdict
from earlycall.registry.aliases import CHALLENGER, RegisteredModel
from earlycall.registry.gate import standing
from earlycall.registry.store import store_errors
from earlycall.stopping.settings import NO_BACKBONE, Recipe

_GATE_NOTE = "The gate replays the other agents or tasks too, so its figures differ from the table's."


@dataclass(frozen=True)
class SweepResult:
    run_id: str
    comparison: MethodComparison
    verdict: Verdict | None
    """On the budget model, where one was registered in place of threshold halts."""


def sweep_folder(folder: Path, sweep: Sweep, out: Path | None = None) -> SweepResult:
    narrate = Narrator()
    prepare_output(out)
    prepared = prepare(folder, sweep, narrate)
    result = _run(prepared, out, narrate)
    share, refused = prepared.sweep.fallback_share, result.verdict
    halts_on_known_tasks = not sweep.recipe.has_budget and prepared.held_out.protocol == "new-agent"
    if not (share and halts_on_known_tasks and refused and refused.champion is None):
        return result
    narrate(f"threshold halts were not promoted, so trying a budget model at {share:.0%} of the cost")
    recipe = Recipe(share=share, seed=sweep.recipe.seed)
    changes = {"recipe": recipe, "backbones": (NO_BACKBONE,), "judge": False, "parameters": {}, "orders": None}
    try:
        fallback = prepare(folder, sweep.model_copy(update=changes), narrate, prepared.dataset)
        other = _run(fallback, None, narrate, only_if_within_limits=True)
    except InputError as error:
        outcome, verdict = f"It could not be made: {error}.", None
    else:
        outcome, verdict = other.comparison.notes[-1], other.verdict
    if verdict:
        RegisteredModel(prepared.name).set_alias(CHALLENGER, refused.version)
    result.comparison.notes.append(f"A budget model, for `earlycall plan`, was tried in its place. {outcome}")
    result.comparison.publish(result.run_id, out, runs.link_version([], refused))
    return replace(result, verdict=verdict or refused)


def work_on_folder(folder: Path, sweep: Sweep) -> None:
    """Run trials for the sweep that has the same data, settings and storage, until none is left to start."""
    narrate = Narrator()
    prepared = prepare(folder, sweep, narrate)
    with storage_errors(storage_url(sweep.storage)), store_errors("log to MLflow"):
        for search in prepared.searches:
            search.run(partial(_report, prepared, search, narrate), wait=False)
    narrate("no trial is left to start")


def _run(
    prepared: PreparedSweep, out: Path | None, narrate: Progress, *, only_if_within_limits: bool = False
) -> SweepResult:
    sweep, dataset, evaluator = prepared.sweep, prepared.dataset, prepared.evaluator
    title = f"{dataset.name}: {_aim(sweep.recipe)}, {prepared.held_out.protocol}"
    target = None if sweep.recipe.has_budget else sweep.recipe.accuracy
    comparison = MethodComparison(title, evaluator.split.name, target, prepared.settings, notes=prepared.notes)
    with runs.parent_run(f"sweep {title}", dataset) as parent, storage_errors(storage_url(sweep.storage)):
        winner, entries, run_ids = _compete(prepared, parent, narrate)
        _compare(prepared, winner, entries, comparison, parent, narrate)
        verdict, link = None, ""
        try:
            if sweep.registers:
                recipe = winner.recipe.replace(mid_run_halts=sweep.recipe.mid_run_halts)
                evidence = CrossFit(dataset, prepared.held_out, (), recipe, narrate, evaluator.fitter)
                if only_if_within_limits:
                    finding, reason = standing(sweep.limits, evidence.measure(recipe))
                    if finding != "passed":
                        comparison.notes.append(f"It was not registered. {reason}")
                        return SweepResult(parent, comparison, None)
                narrate("fitting the winner on all the data")
                evaluator.fitter.release()
                version = register(prepared.name, dataset, recipe, prepared.held_out)
                verdict = pass_gate(prepared.name, version, sweep.limits, evidence, loosen=sweep.loosen_limits)
                comparison.notes += [_GATE_NOTE, str(verdict)]
                runs.log_gate_figures(parent, verdict)
                link = runs.link_version([parent, run_ids[winner.label]], verdict)
        finally:
            runs.mark_winner(run_ids[winner.label], link)
            comparison.publish(parent, out, link)
    return SweepResult(parent, comparison, verdict)


def _compete(
    prepared: PreparedSweep, parent: str, progress: Progress
) -> tuple[Standing, list[Standing], dict[str, str]]:
    """The winner, all the standings, and the run of each by its label."""
    entries, run_ids, searches, evaluator = [], {}, prepared.searches, prepared.evaluator
    with ExitStack() as stack:
        children = {search: stack.enter_context(runs.child_run(parent, search.label)) for search in searches}
        for search, child in children.items():
            runs.gather_trials(search, child)
        # There is no use in waiting for another worker's trial while some backbone has trials left to start.
        for wait in (False, True):
            for search in searches:
                search.run(partial(_report, prepared, search, progress), wait=wait)
        tuned = standings.choose_planner(searches, evaluator, prepared.notes.append)
        plan_settings = tuned or prepared.sweep.recipe.plan_settings
        for search, child in children.items():
            runs.log_missing_trials(search, child)
            *untuned, best = standings.enter(search, evaluator, plan_settings, progress)
            run_ids[best.label] = _log_entry(child, best, prepared)
            for entry in untuned:
                with runs.child_run(parent, entry.label) as run_id:
                    run_ids[entry.label] = _log_entry(run_id, entry, prepared)
            entries += [*untuned, best]
    if skipped := [search.label for search in searches if search.was_left_untuned()]:
        reason = "being no better than history alone, or far behind another backbone"
        prepared.notes.append(f"Not tuned, {reason}: {', '.join(skipped)}. --trials N tunes them all.")
    limit = prepared.sweep.limits.max_overhead_ms
    return standings.choose_winner(entries, plan_settings, evaluator, limit, prepared.notes.append), entries, run_ids


def _compare(
    prepared: PreparedSweep,
    winner: Standing,
    entries: list[Standing],
    comparison: MethodComparison,
    parent: str,
    progress: Progress,
) -> None:
    """Fill in the comparison, and log the winner's figures on the sweep's own run."""
    evaluation = prepared.evaluator.in_full(winner.recipe, prepared.sweep.baselines, progress)
    standings.add_entries(comparison, entries)
    comparison.winner, comparison.curves[winner.label] = winner.label, evaluation.curve
    standings.add_baselines(comparison, evaluation)
    comparison.notes += ["The winner was chosen in the search, which never saw the held-out data.", *evaluation.notes]
    log_evaluation(parent, evaluation, prepared.settings | runs.recipe_settings(evaluation.recipe))
    runs.log_search_figures(parent, winner.trial)
    mlflow.set_tag("winner", winner.label)


def _log_entry(run_id: str, entry: Standing, prepared: PreparedSweep) -> str:
    mlflow.MlflowClient().update_run(run_id, name=entry.label)
    settings = prepared.settings | runs.recipe_settings(entry.recipe) | {"best_trial": entry.trial.number}
    log_evaluation(run_id, entry.evaluation, settings)
    runs.log_search_figures(run_id, entry.trial)
    return run_id


def _report(prepared: PreparedSweep, search: Search, progress: Progress, trial: Trial) -> None:
    runs.log_trial(search, trial)
    result = "pruned" if trial.state == "pruned" else prepared.evaluator.outcome(search.recipe(trial), trial.figures)
    progress(f"{search.label} trial {trial.number}: {result}")


def _aim(recipe: Recipe) -> str:
    wording = {"share": "{:.0%} of the cost", "budget_usd": "${:,.2f} an agent", "precision": "a half-width of {:.1%}"}
    return " or ".join(wording[name].format(value) for name, value in recipe.limits.items()) or f"{recipe.name} recipe"
