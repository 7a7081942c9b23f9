"""How often the intervals of `earlycall report` hold on real results.

    python benchmarks/reports.py halts DATA/histories/*      threshold halts, with history alone, under each drift
    python benchmarks/reports.py savings DATA/toolathlon     the same for savings; runs, if any, are halted mid-run
    python benchmarks/reports.py rollouts DATA/histories/mcpmark     pass@k under a plan, reruns and false differences

Each folder's latest agents are replayed, with up to 20 earlier ones as history. The last line is JSON.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import polars as pl

from earlycall.experiments.replay.drifts import DRIFTS, TaskLayout
from earlycall.experiments.replay.runs import HeldOutRuns, replay, run_records, score_held_out
from earlycall.ledger.entry import Entry, Status
from earlycall.planning import Plan
from earlycall.reports.estimate import Estimate
from earlycall.reports.halted_pass import HaltedPass
from earlycall.reports.halted_score import RunRecord, estimate_score
from earlycall.reports.planned_pass import PlannedPass
from earlycall.reports.ranking import Field
from earlycall.reports.savings import estimate_saved, spent
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.decision import Action, Decision
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import NO_BACKBONE, Recipe
from earlycall.stopping.training import fit_predictor
from earlycall.stopping.usage import priced
from earlycall.trajectories.types import Usage

Findings = Iterator[tuple[str, dict[str, float]]]
"""The name of a row, and one replay's figures for it."""

AGENTS, HISTORY = 12, 20


def main() -> None:
    jobs = {job.__name__: job for job in (halts, savings, rollouts)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--orders", type=int, default=3)
    parser.add_argument("--audit-rate", type=float, default=Recipe().audit_rate)
    parser.add_argument("--accuracy", type=float, default=Recipe().accuracy)
    given = parser.parse_args()
    found = defaultdict(list)
    for folder in given.folders:
        dataset = Dataset.load(folder, text=False)
        backbone = "lightgbm" if len(dataset.runs) else NO_BACKBONE
        recipe = Recipe(backbone=backbone, audit_rate=given.audit_rate, accuracy=given.accuracy)
        for row, figures in jobs[given.job](dataset, *hold_out_latest(dataset, recipe), given.orders):
            for where in (folder.name, "all"):
                found[f"{where}: {row}"].append(figures)
    means = {
        row: {"replays": len(replays)} | {key: round(fmean(one[key] for one in replays), 3) for key in replays[0]}
        for row, replays in sorted(found.items())
    }
    print(*(f"{row} {figures}" for row, figures in means.items()), json.dumps(means), sep="\n")


def hold_out_latest(dataset: Dataset, recipe: Recipe) -> tuple[Predictor, list[HeldOutRuns]]:
    shuffled = np.random.default_rng(0).permutation(sorted(dataset.results["agent"].unique())).tolist()
    agents = sorted(shuffled, key=lambda agent: dataset.dates.get(agent, ""))
    count = min(AGENTS, len(agents) // 3 + 1)
    predictor = fit_predictor(dataset.only_agents(agents[:-count][-HISTORY:]), recipe, ["known"])
    return predictor, score_held_out(predictor, dataset.only_agents(agents[-count:]))


def judged(figure: Estimate, true: float) -> dict[str, float]:
    held = figure.low - 1e-9 <= true <= figure.high + 1e-9
    return {"held": held, "error": 100 * abs(figure.estimate - true), "half_width": 50 * (figure.high - figure.low)}


def halts(dataset: Dataset, predictor: Predictor, held: list[HeldOutRuns], orders: int) -> Findings:
    rng = np.random.default_rng(0)
    for drift in (None, *DRIFTS):
        for runs in replay(held, predictor.recipe, orders, drift=drift).partition_by("order", "agent"):
            yield drift or "no drift", _judge_score(runs)
            for accuracy in () if drift else (0.9, 0.85):
                called = pl.col("call") ^ pl.Series(rng.random(len(runs)) > accuracy)
                yield (
                    f"halts {accuracy:.0%} right",
                    _judge_score(runs.with_columns(resolved=called.fill_null(pl.col("resolved")))),
                )
            if drift in (None, "category-broken") and dataset.categories:
                yield from _judge_categories(runs, dataset, drift or "no drift")


def _judge_score(runs: pl.DataFrame) -> dict[str, float]:
    score = estimate_score(run_records(runs))
    warned = any(warning.startswith("Easy tasks") for warning in score.warnings)
    figures = judged(Estimate(score.estimate, score.low, score.high), runs["resolved"].mean())
    return figures | {"audits": score.audits, "warned": warned}


def _judge_categories(runs: pl.DataFrame, dataset: Dataset, drift: str) -> Findings:
    names = [dataset.categories.get(task) for task in runs["task_id"]]
    records = [RunRecord(**vars(one) | {"category": name}) for one, name in zip(run_records(runs), names, strict=True)]
    for name, (_, _, score) in HaltedPass(records).categories().items():
        yield f"categories, {drift}", judged(score, runs.filter(pl.Series(names) == name)["resolved"].mean())


def savings(dataset: Dataset, predictor: Predictor, held: list[HeldOutRuns], orders: int) -> Findings:
    for part in held:
        decisions = replay([part], predictor.recipe, orders)
        evidence = {task: predictor.prior(task).evidence for task in part.runs["task_id"]}
        for runs in decisions.partition_by("order"):
            played = [_as_entries(run, evidence[run["task_id"]], dataset) for run in runs.to_dicts()]
            entries = [entry for entry, _ in played]
            saved = estimate_saved([entry for entry in entries if entry.status is Status.HALTED], entries)
            true = {
                "steps": sum(whole.steps - entry.steps for entry, whole in played) * (runs["steps"].max() > 1),
                "cost_usd": sum((whole.attempt_usd or 0) - (entry.attempt_usd or 0) for entry, whole in played),
            }
            for kind, amount in true.items():
                if amount and getattr(saved.estimate, kind):
                    # In points of the full pass's cost, as the report's shares are.
                    full = amount + (getattr(spent(entries), kind) or 0)
                    share = Estimate(*(getattr(end, kind) / full for end in saved))
                    yield (
                        kind,
                        judged(share, amount / full) | {"true": 100 * amount / full, "said": 100 * share.estimate},
                    )


def _as_entries(run: dict, evidence: dict[str, float], dataset: Dataset) -> tuple[Entry, Entry]:
    """The run as the ledger would have it, and as it really went."""
    dollars = [] if run["row"] is None else priced(dataset.usage[run["row"]][0])[0]
    stop = run["stop_step"]
    last = Decision(p_success=None if np.isnan(run["p_success"]) else run["p_success"], evidence=evidence)
    call = last.model_copy(update={"action": Action.HALT, "predicted": run["call"], "step": stop or 0})
    whole = Entry(
        **{key: run[key] for key in ("task_id", "steps", "resolved", "audited", "cost_usd")},
        status=Status.FINISHED,
        usage=[Usage(cost_usd=float(cost)) for cost in dollars],
        last=last,
        call=None if run["call"] is None else call,
    )
    if stop is None:
        return whole, whole
    cut = {"status": Status.HALTED, "steps": stop, "usage": whole.usage[:stop], "resolved": None, "cost_usd": None}
    return whole.model_copy(update=cut), whole


def rollouts(dataset: Dataset, predictor: Predictor, held: list[HeldOutRuns], orders: int) -> Findings:
    for number, part in enumerate(held):
        runs = list(part.runs.select("task_id", "rollout").iter_rows())
        layout = TaskLayout.of(part.runs["task_id"].to_list(), part.scored.facts.easiness, dataset.categories)
        for share, drift, order in product((0.25, 0.5), (None, "category-broken", "shuffled"), range(orders)):
            outcomes = layout.drifted(part.scored.resolved, drift, np.random.default_rng([number, order])).astype(bool)
            planned = _planned(predictor, dict(zip(runs, outcomes, strict=True)), share, number * orders + order)
            yield from _judge_rollouts(f"plan at {share}, {drift or 'no drift'}", planned, runs, outcomes)
        for played in replay([part], predictor.recipe, orders).partition_by("order"):
            yield from _judge_rollouts("threshold halts", HaltedPass(run_records(played)), runs, part.scored.resolved)
        yield from _judge_reruns(predictor, played, number)


def _planned(predictor: Predictor, outcomes: dict, share: float, seed: int) -> PlannedPass:
    plan = Plan(predictor.plan_history, outcomes, share=share, seed=seed)
    while batch := plan.next_batch():
        for run in batch:
            plan.record(*run, float(outcomes[run]))
    return PlannedPass(plan)


def _judge_rollouts(row: str, scored: HaltedPass | PlannedPass, runs: list, outcomes: np.ndarray) -> Findings:
    whole = HaltedPass([RunRecord(task, bool(outcome)) for (task, _), outcome in zip(runs, outcomes, strict=True)])
    for found, true in zip(scored.over_rollouts(), whole.over_rollouts(), strict=True):
        yield f"pass@k, {row}", judged(found.any_passes, true.any_passes.estimate)
        yield f"pass^k, {row}", judged(found.all_pass, true.all_pass.estimate)


def _judge_reruns(predictor: Predictor, played: pl.DataFrame, seed: int) -> Findings:
    """Each rollout is taken as a pass of its own. Nothing changed between them, so no difference is real."""
    reruns = played.with_columns(stop_step=None, audited=False).partition_by("rollout")
    if len(reruns) < 2:
        return
    graded = [HaltedPass(run_records(runs)) for runs in reruns]
    outcomes = [
        {(task, "0"): passed for task, passed in runs.select("task_id", "resolved").iter_rows()} for runs in reruns
    ]
    planned = [_planned(predictor, one, 0.5, 10 * seed + place) for place, one in enumerate(outcomes)]
    for name, passes in (("fully graded", graded), ("plan at 0.5", planned)):
        yield f"differences, {name}", {"any_called_real": any(pair.better for pair in Field(passes).pairs)}
        for place, rerun in enumerate(one.rerun() for one in passes):
            for other in reruns[:place] + reruns[place + 1 :]:
                yield f"rerun, {name}", judged(rerun, other["resolved"].mean())


if __name__ == "__main__":
    main()
