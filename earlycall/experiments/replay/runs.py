"""Replays held-out runs against a fitted predictor, as a live evaluation would meet them."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl

from earlycall.experiments.replay.drifts import Drift, TaskLayout
from earlycall.features import Corpus
from earlycall.reports.halted_score import RunRecord, estimate_score
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.decision import Grade
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.prefixes import PrefixTable
from earlycall.stopping.rule import follow_run
from earlycall.stopping.scored_runs import FINISHED, ScoredRuns, look_steps, play_default, play_paper
from earlycall.stopping.settings import GradeDelivery, Recipe
from earlycall.stopping.submodel import Submodel
from earlycall.trajectories.types import Run


@dataclass(frozen=True)
class HeldOutRuns:
    """One agent's held-out runs, scored at every look by a predictor that never saw them."""

    runs: pl.DataFrame
    scored: ScoredRuns
    thresholds: np.ndarray
    ease: np.ndarray | None = None
    """History's view of each run's task, which says where a drift strikes."""
    categories: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def _layout(self) -> TaskLayout:
        ease = np.zeros(len(self.runs)) if self.ease is None else self.ease
        return TaskLayout.of(self.runs["task_id"].to_list(), ease, self.categories)

    def drifted(self, drift: Drift, rng: np.random.Generator) -> "HeldOutRuns":
        resolved = self._layout.drifted(self.scored.resolved, drift, rng)
        runs = self.runs.with_columns(resolved=pl.Series(resolved))
        return replace(self, runs=runs, scored=replace(self.scored, resolved=resolved))


def score_held_out(predictor: Predictor, test: Dataset, ease: Mapping[str, float] | None = None) -> list[HeldOutRuns]:
    """`ease` ranks the tasks for a drift. By default the predictor's history does."""
    # A result with no step count is one unit of work: it can be skipped, but not cut short.
    results = test.results.with_columns(pl.col("steps").fill_null(1))
    history, held = predictor.history, []
    for runs in results.partition_by("agent"):
        tasks = runs["task_id"].to_list()
        looks = look_logits(predictor, test.corpus, runs["row"].to_list(), tasks)
        facts, spread = (history.facts(tasks), history.ability_variance) if history else (None, 1.0)
        scored = ScoredRuns.of(runs["resolved"].to_numpy(), runs["steps"].to_numpy(), looks, facts, spread)
        thresholds = np.array([predictor.submodel_for(task).rehearsal.thresholds for task in tasks])
        rates = np.array([ease.get(task, 0.5) for task in tasks]) if ease else facts.easiness if facts else None
        held.append(HeldOutRuns(runs, scored, thresholds, rates, test.categories))
    return held


def replay(
    held: Sequence[HeldOutRuns],
    recipe: Recipe,
    orders: int,
    adjust: Callable[[np.ndarray], np.ndarray] = lambda thresholds: thresholds,
    delivery: GradeDelivery | None = None,
    drift: Drift | None = None,
) -> pl.DataFrame:
    """One row for each run in each order. `stop_step` and `predicted` are null for a run that finished."""
    frames = []
    for order in range(orders):
        for part in held:
            # Seeded by name, so that an agent's replay does not depend on which others are held out.
            name = zlib.crc32(f"{part.runs['agent'][0]} {part.runs['task_id'][0]}".encode())
            if drift:
                part = part.drifted(drift, np.random.default_rng([recipe.seed, order, name, 1]))
            count, facts, thresholds = len(part.runs), part.scored.facts, adjust(part.thresholds)
            if facts is None:
                played, evidence = play_paper(part.scored, recipe, thresholds), {}
            else:
                rng = np.random.default_rng([recipe.seed, order, name])
                played = play_default(
                    part.scored, recipe, thresholds, rng.permutation(count), rng.random(count), delivery
                )
                evidence = {"easiness": facts.easiness, "variance": facts.variance, "known": facts.known * 1.0}
                evidence["shift"] = played.shift
            columns = {**played._asdict(), **evidence, "halted": played.halted}
            frames.append(part.runs.with_columns(order=order).hstack(pl.DataFrame(columns)))
    return (
        pl.concat(frames)
        .with_columns(call=pl.when(pl.col("stop") != FINISHED).then("predicted"))
        .with_columns(stop_step=pl.when("halted").then("stop"), predicted=pl.when("halted").then("predicted"))
        .drop("stop", "halted")
    )


def estimate_rates(decisions: pl.DataFrame, corrected: bool) -> pl.DataFrame:
    """Each agent's reported rate in each order. The grades of halted runs are withheld, as they would be live."""
    rows = []
    for (order, agent), runs in decisions.partition_by("order", "agent", as_dict=True).items():
        score = estimate_score(run_records(runs))
        estimate = score.estimate if corrected else score.plain
        rows.append(
            {
                "order": order,
                "agent": agent,
                "estimate": estimate,
                "low": min(score.low, estimate),
                "high": max(score.high, estimate),
                "plain": score.plain,
                "doubly_robust": score.doubly_robust,
                "true": runs["resolved"].mean(),
            }
        )
    return pl.DataFrame(rows)


def run_records(decisions: pl.DataFrame) -> list[RunRecord]:
    """One agent's decisions in one order, as its ledger would hold them."""
    keys = [key for key in ("easiness", "variance", "known", "shift") if key in decisions.columns]
    return [_record(run, keys) for run in decisions.iter_rows(named=True)]


def replay_live(
    predictor: Predictor, runs: Sequence[Run], grades_at_start: Sequence[Sequence[Grade]]
) -> list[int | None]:
    """Where each run would be called, given the grades known at its start, by the batch feature path."""
    recipe = predictor.recipe
    corpus = Corpus.build((run.prefix() for run in runs), predictor.references, text=recipe.needs_text)
    looks = look_logits(predictor, corpus, list(range(len(runs))), [run.task_id for run in runs])
    stops: list[int | None] = []
    for run, grades, logits in zip(runs, grades_at_start, looks, strict=True):
        look, last = follow_run(predictor.prior(run.task_id, grades).rule, logits)
        steps = look_steps(len(run.steps), recipe)
        stops.append(int(steps[look]) if last.halts and len(steps) else None)
    return stops


def _record(run: dict, evidence_keys: Sequence[str]) -> RunRecord:
    halted = run["stop_step"] is not None
    return RunRecord(
        task_id=run["task_id"],
        resolved=None if halted else run["resolved"],
        halted=halted,
        audited=run["audited"],
        predicted=run["call"],
        p_success=run["p_success"],
        evidence={key: run[key] for key in evidence_keys},
        audit_rate=run["audit_rate"],
    )


def look_logits(
    predictor: Predictor, corpus: Corpus, rows: list[int | None], tasks: list[str], at: np.ndarray | None = None
) -> list[np.ndarray]:
    """Each run's logits at every look, or `at` those of these steps that it outlasts."""
    looks = [np.zeros((0, 2))] * len(rows)
    groups: dict[tuple[int, ...], tuple[Submodel, list[int]]] = {}
    for number, (row, task) in enumerate(zip(rows, tasks, strict=True)):
        submodel = predictor.submodel_for(task)
        if row is not None and submodel.backbones and corpus.lengths[row] > predictor.recipe.min_step:
            groups.setdefault(tuple(map(id, submodel.backbones)), (submodel, []))[1].append(number)
    for submodel, chosen in groups.values():
        assert predictor.layer is not None
        corpus_rows = np.array([rows[number] for number in chosen], np.int64)
        lengths = corpus.lengths[corpus_rows]
        steps = [look_steps(length, predictor.recipe) if at is None else at[at < length] for length in lengths]
        table = PrefixTable.build(predictor.layer, corpus, corpus_rows, steps)
        logits = submodel.logits(table.inputs(np.arange(len(table.step)), submodel.columns))
        for number, part in zip(chosen, np.split(logits, np.cumsum([len(s) for s in steps])[:-1]), strict=True):
            looks[number] = part
    return looks
