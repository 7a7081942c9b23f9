"""Times the calls that users wait for, each beside its baseline. docs/speed.md gives the method.

    python benchmarks/speed.py ../shared/data

DATA is a benchmark folder, or a folder of them. One predictor (the paper recipe, LightGBM) is fitted on a seeded sample
of all their runs and timed on other runs. Compiling, and starting workers, are left out on both sides. The last line
printed is JSON.
"""

import json
import random
import statistics
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, cycle, islice, pairwise
from pathlib import Path
from time import perf_counter
from typing import Annotated, Any

import joblib
import numpy as np
import typer
from as_written import AsWritten, Heads
from speed_plan import seconds, time_plans
from speed_proxy import time_proxy

from earlycall.backbones.protocol import Inputs
from earlycall.features import Corpus
from earlycall.features.corpus import BATCH_STEPS, IN_PROCESS_BATCHES
from earlycall.harnesses import LiveRun, Monitor
from earlycall.registry.packaging import save_pyfunc
from earlycall.serving.launcher import Server
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import Recipe
from earlycall.stopping.training import fit_predictor
from earlycall.trajectories.folder import BenchmarkFolder
from earlycall.trajectories.messages import step_bounds
from earlycall.trajectories.types import Prefix, Run

TRAINING_RUNS = 400
LIVE_STEPS = 1_000
LONGEST_RUN = 100
"""Longer runs are cut, which favours the baseline: its cost grows with the square of a run's length."""
CORPUS_STEPS = (BATCH_STEPS + LONGEST_RUN) * IN_PROCESS_BATCHES
"""Enough for earlycall to use its workers, though each batch may overflow by a run."""
EARLY, LATE, WINDOW, ROUNDS = 10, 300, 10, 20
PROXY_STEPS = 100
CORES = 2
PARTS = ("live", "served", "proxy", "corpus", "plan")

Messages = list[dict[str, Any]]


@dataclass(frozen=True)
class Sampled:
    benchmark: str
    run: Run
    messages: Messages

    @property
    def prefix(self) -> Prefix:
        return self.run.prefix(LONGEST_RUN)

    @property
    def opening(self) -> Messages:
        return self.messages[: step_bounds(self.messages)[0]]

    @property
    def turns(self) -> list[Messages]:
        return [self.messages[start:end] for start, end in pairwise(step_bounds(self.messages))][:LONGEST_RUN]


def sample_runs(folders: Sequence[BenchmarkFolder], size: int, rng: random.Random) -> list[Sampled]:
    """A reservoir sample of labelled runs."""
    sample: list[Sampled] = []
    stored = ((folder.name, each) for folder in folders for each in folder.stored_runs())
    runs = (Sampled(name, each.run, each.record["messages"]) for name, each in stored if each.run.resolved is not None)
    for seen, item in enumerate(runs):
        if seen < size:
            sample.append(item)
        elif (place := rng.randrange(seen + 1)) < size:
            sample[place] = item
    rng.shuffle(sample)
    return sample


def first_runs(runs: Iterable[Sampled], steps: int) -> list[Sampled]:
    chosen = []
    for run in runs:
        chosen.append(run)
        if (steps := steps - len(run.prefix.steps)) <= 0:
            break
    return chosen


def prefixes_of(run: Prefix) -> list[Prefix]:
    return [Prefix(run.task_id, run.prompt, run.steps[:steps]) for steps in range(len(run.steps) + 1)]


def decision_times(run: LiveRun, messages: Messages, turns: Iterable[Messages]) -> list[float]:
    """Of `LiveRun.decide`, after each turn is added to the messages."""
    times, decisions = [], [run.decide(messages)]
    for turn in turns:
        messages += turn
        start = perf_counter()
        decisions.append(run.decide(messages))
        times.append(perf_counter() - start)
    if failed := [decision.error for decision in decisions if decision.error]:
        raise RuntimeError(f"a decision failed, so its time means nothing: {failed[0]}")
    return times


def time_live(monitor: Monitor, baseline: AsWritten, runs: list[Sampled]) -> dict[str, object]:
    ours, theirs, starts, writing = defaultdict(list), defaultdict(list), [], defaultdict(float)
    for number, each in enumerate(runs):
        began = perf_counter()
        run = monitor.start(each.run.task_id, f"live-{number}")
        run.decide(each.opening)
        starts.append(perf_counter() - began)
        ours[each.benchmark] += decision_times(run, each.opening, each.turns)
        writing[each.benchmark] += seconds(monitor.flush)  # What the ledger's thread had yet to write.
        theirs[each.benchmark] += [seconds(baseline.scores, [prefix]) for prefix in prefixes_of(each.prefix)[1:]]
    all_ours, all_theirs = (1e3 * np.concatenate(list(times.values())) for times in (ours, theirs))
    totals = {name: sum(ours[name]) + writing[name] for name in sorted(ours)}
    return {
        "step_speedup": round(all_theirs.sum() / (1e3 * sum(totals.values())), 1),
        "p50_ms": round(np.median(all_ours), 3),
        "p99_ms": round(np.percentile(all_ours, 99), 3),
        "mean_ms": round(all_ours.mean(), 3),
        "start_p50_ms": round(1e3 * np.median(starts), 3),
        "baseline_p50_ms": round(np.median(all_theirs), 2),
        "baseline_mean_ms": round(all_theirs.mean(), 2),
        "step_speedup_by_benchmark": {name: round(sum(theirs[name]) / total, 1) for name, total in totals.items()},
        "live_steps": len(all_ours),
    }


def end_to_end(runs: list[Sampled], steps: int) -> list[Messages]:
    """Few real runs are long enough, so a long one is real steps of several."""
    return list(islice(cycle(chain.from_iterable(run.turns for run in runs)), steps))


def tool_conversation(first: Sampled, runs: list[Sampled], rng: random.Random) -> Messages:
    """Only steps that call a tool, since any other would end the run."""
    turns = end_to_end(rng.sample(runs, len(runs)), 3 * PROXY_STEPS)
    with_calls = [turn for turn in turns if turn[0].get("tool_calls")] or turns
    return [*first.opening, *chain.from_iterable(islice(cycle(with_calls), PROXY_STEPS))]


def time_late_and_early(monitor: Monitor, runs: list[Sampled], rng: random.Random) -> dict[str, float]:
    """In a round, the same steps are added at both places, and then written to the ledger."""
    ratios, unwritten_ratios, late = [], [], []
    for number, each in enumerate(rng.choices(runs, k=ROUNDS)):
        turns = end_to_end(rng.sample(runs, len(runs)), LATE + WINDOW // 2)
        times, writing = {}, {}
        for position in (EARLY, LATE) if number % 2 else (LATE, EARLY):  # The second finds the caches warmer.
            history = [*each.opening, *chain.from_iterable(turns[-position - WINDOW // 2 : -WINDOW])]
            run = monitor.start(each.run.task_id, f"{position}-{number}")
            run.decide(history)
            monitor.flush()
            times[position] = decision_times(run, history, turns[-WINDOW:])
            writing[position] = seconds(monitor.flush)
        ratios.append((sum(times[LATE]) + writing[LATE]) / (sum(times[EARLY]) + writing[EARLY]))
        unwritten_ratios.append(sum(times[LATE]) / sum(times[EARLY]))
        late += times[LATE]
    return {
        "late_over_early": round(statistics.median(ratios), 2),
        "late_over_early_unwritten": round(statistics.median(unwritten_ratios), 2),
        "late_p50_ms": round(1e3 * statistics.median(late), 2),
    }


def score_runs(baseline: AsWritten, runs: list[Prefix]) -> None:
    for run in runs:
        baseline.scores(prefixes_of(run))


def time_corpus(
    predictor: Predictor, baseline: AsWritten, runs: list[Prefix], warm_up: list[Prefix]
) -> dict[str, object]:
    layer = predictor.layer
    assert layer is not None

    def ours(share: list[Prefix]) -> None:
        corpus = Corpus.build(share, predictor.references, workers=CORES)
        vectors = np.split(layer.matrix(corpus, range(len(share))), np.cumsum(corpus.lengths + 1)[:-1])
        for run, rows in zip(share, vectors, strict=True):
            submodel = predictor.submodel_for(run.task_id)
            submodel.logits(Inputs(rows[:, submodel.columns], []))

    def theirs(share: list[Prefix]) -> None:
        by_length = sorted(share, key=lambda run: len(run.steps))  # Dealt out in turn, so both cores stay busy.
        jobs = (joblib.delayed(score_runs)(baseline, by_length[core::CORES]) for core in range(CORES))
        joblib.Parallel(CORES, max_nbytes=None)(jobs)

    ours(warm_up)  # On other runs, so that the timed ones find nothing of theirs in a cache.
    our_time = seconds(ours, runs)
    theirs(warm_up[:CORES])
    sending = seconds(theirs, [])  # The baseline's model goes to its workers; that is not its features' cost.
    their_time = seconds(theirs, runs) - sending
    return {
        "corpus_speedup": round(their_time / our_time, 1),
        "corpus_s": round(our_time, 2),
        "baseline_corpus_s": round(their_time, 1),
        "corpus_prefixes": sum(len(run.steps) + 1 for run in runs),
    }


def heads_for(predictor: Predictor, task_id: str) -> Heads:
    submodel = predictor.submodel_for(task_id)
    if not submodel.backbones:
        raise typer.BadParameter(f"the predictor would not read the runs of {task_id}, so there is nothing to time")
    return submodel.columns, [head for backbone in submodel.backbones for head in backbone.boosters]


def check_same_vectors(predictor: Predictor, baseline: AsWritten, runs: list[Prefix]) -> None:
    assert predictor.layer is not None
    for run in runs:
        state = predictor.layer.start(run.prompt, predictor.references.get(run.task_id))
        for step in run.steps:
            state.add(step)
        np.testing.assert_allclose(state.vector(), baseline.vectors([run])[0], atol=1e-3)


def time_model(data: Path, seed: int, parts: Sequence[str], work: Path) -> dict[str, object]:
    rng = random.Random(seed)
    paths = [data] if (data / "runs").is_dir() else sorted(path.parent for path in data.glob("*/runs"))
    if not paths:
        raise typer.BadParameter(f"{data} is not a benchmark folder with runs, and holds none")
    folders = [BenchmarkFolder(path) for path in paths]
    print("Sampling runs and fitting a predictor", flush=True)
    sample = sample_runs(folders, 2 * TRAINING_RUNS, rng)
    training, held_out = [each.run for each in sample[::2]], sample[1::2]
    with_references = max(folders, key=lambda folder: len(folder.references()))
    predictor = fit_predictor(Dataset.of(with_references, training), Recipe(name="paper"))
    heads = {each.run.task_id: heads_for(predictor, each.run.task_id) for each in sample}
    baseline = AsWritten(predictor.layer, heads, predictor.references, (run.prefix() for run in training))
    results: dict[str, object] = {
        "trees": sorted({sum(head.num_trees() for head in pair) for _, pair in heads.values()})
    }

    warm_up = [run.prefix() for run in training[:20]]
    check_same_vectors(predictor, baseline, warm_up)
    for run in warm_up:
        predictor.decide(run)
    runs = first_runs(held_out, CORPUS_STEPS)
    if "live" in parts:
        print("Timing live decisions", flush=True)
        with Monitor(predictor, work / "live.db", shadow=True) as monitor:  # In shadow, no halt cuts a run short.
            results |= time_live(monitor, baseline, first_runs(held_out, LIVE_STEPS))
            results |= time_late_and_early(monitor, runs, rng)
    if "served" in parts:
        print("Timing served decisions", flush=True)
        save_pyfunc(predictor, work / "served")
        with (
            Server.of_model(work / "served") as server,
            Monitor(server.url, work / "served.db", shadow=True) as monitor,
        ):
            results |= {f"served_{key}": value for key, value in time_late_and_early(monitor, runs, rng).items()}
    if "proxy" in parts:
        print("Timing the proxy", flush=True)
        predictor.save(work / "model")
        conversations = [(each.run.task_id, tool_conversation(each, runs, rng)) for each in rng.choices(runs, k=8)]
        results |= time_proxy(work / "model", work / "proxy.db", conversations)
    if "corpus" in parts:
        print("Timing a corpus", flush=True)
        others = first_runs(sample[::2], CORPUS_STEPS)
        results |= time_corpus(predictor, baseline, [each.prefix for each in runs], [each.prefix for each in others])
    return results


def main(
    data: Path,
    seed: int = 0,
    only: Annotated[list[str] | None, typer.Option(help=f"Repeatable: one of {', '.join(PARTS)}.")] = None,
) -> None:
    parts, results = only or PARTS, {}
    if unknown := set(parts) - set(PARTS):
        raise typer.BadParameter(f"there is no part {min(unknown)}: choose from {', '.join(PARTS)}")
    with tempfile.TemporaryDirectory() as work:
        if set(parts) != {"plan"}:
            results |= time_model(data, seed, parts, Path(work))
        if "plan" in parts:
            print("Timing plans", flush=True)
            results |= time_plans(Path(work), seed)
    print(json.dumps(results))


if __name__ == "__main__":
    typer.run(main)
