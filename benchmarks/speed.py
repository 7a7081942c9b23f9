"""Times a live decision, and the features of a corpus, beside the method as written (as_written.py).

    python benchmarks/speed.py ../shared/data

DATA is a benchmark folder, or a folder of them. One predictor (the paper recipe, LightGBM) is fitted on a seeded sample
of all their runs and timed on other runs. Compiling, and starting workers, are left out on both sides. The last line
printed is JSON.
"""

import json
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, cycle, islice
from pathlib import Path
from time import perf_counter

import joblib
import numpy as np
import typer
from as_written import AsWritten, Heads

from earlycall.backbones.protocol import Inputs
from earlycall.features import Corpus
from earlycall.features.corpus import BATCH_STEPS, IN_PROCESS_BATCHES
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.stopping.settings import Recipe
from earlycall.stopping.training import fit_predictor
from earlycall.trajectories.folder import BenchmarkFolder
from earlycall.trajectories.types import Prefix, Run, Step

TRAINING_RUNS = 400
LIVE_STEPS = 1_000
LONGEST_RUN = 100
"""Longer runs are cut, which favours the baseline: its cost grows with the square of a run's length."""
CORPUS_STEPS = (BATCH_STEPS + LONGEST_RUN) * IN_PROCESS_BATCHES
"""Enough for earlycall to use its workers, though each batch may overflow by a run."""
EARLY, LATE, PROBES = 10, 300, 80
CORES = 2


def sample_runs(folders: Sequence[BenchmarkFolder], size: int, rng: random.Random) -> list[tuple[str, Run]]:
    """A reservoir sample of labelled runs, each with its folder's name."""
    sample: list[tuple[str, Run]] = []
    runs = ((folder.name, run) for folder in folders for run in folder.runs() if run.resolved is not None)
    for seen, item in enumerate(runs):
        if seen < size:
            sample.append(item)
        elif (place := rng.randrange(seen + 1)) < size:
            sample[place] = item
    rng.shuffle(sample)
    return sample


def first_runs(runs: Iterable[tuple[str, Run]], steps: int) -> list[tuple[str, Prefix]]:
    chosen = []
    for name, run in runs:
        chosen.append((name, prefix := run.prefix(LONGEST_RUN)))
        if (steps := steps - len(prefix.steps)) <= 0:
            break
    return chosen


def prefixes_of(run: Prefix) -> list[Prefix]:
    return [Prefix(run.task_id, run.prompt, run.steps[:steps]) for steps in range(len(run.steps) + 1)]


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = perf_counter()
    work(*arguments)
    return perf_counter() - start


def decision_times(predictor: Predictor, run: Prefix, history: Sequence[Step] = ()) -> list[float]:
    """From each new step arriving to its decision."""
    watch, times = predictor.start(run.task_id, run.prompt), []
    for step in history:
        watch.add(step)
    watch.decide()
    for step in run.steps:
        start = perf_counter()
        watch.add(step)
        watch.decide()
        times.append(perf_counter() - start)
    return times


def time_live(predictor: Predictor, baseline: AsWritten, runs: list[tuple[str, Prefix]]) -> dict[str, object]:
    ours, theirs, starts = defaultdict(list), defaultdict(list), []
    for name, run in runs:
        starts.append(seconds(predictor.start, run.task_id, run.prompt))
        ours[name] += decision_times(predictor, run)
        theirs[name] += [seconds(baseline.scores, [prefix]) for prefix in prefixes_of(run)[1:]]
    all_ours, all_theirs = (1e3 * np.concatenate(list(times.values())) for times in (ours, theirs))
    return {
        "step_speedup": round(all_theirs.mean() / all_ours.mean(), 1),
        "p50_ms": round(np.median(all_ours), 3),
        "p99_ms": round(np.percentile(all_ours, 99), 3),
        "mean_ms": round(all_ours.mean(), 3),
        "start_p50_ms": round(1e3 * np.median(starts), 3),
        "baseline_p50_ms": round(np.median(all_theirs), 2),
        "baseline_mean_ms": round(all_theirs.mean(), 2),
        "step_speedup_by_benchmark": {name: round(sum(theirs[name]) / sum(ours[name]), 1) for name in sorted(ours)},
        "live_steps": len(all_ours),
    }


def time_late_and_early(predictor: Predictor, runs: list[Prefix], rng: random.Random) -> float:
    """Few real runs are long enough, so the history is real steps of several runs, end to end."""
    history = list(islice(cycle(chain.from_iterable(run.steps for run in runs)), LATE - 1))
    totals = {EARLY: 0.0, LATE: 0.0}
    for run in rng.choices([run for run in runs if run.steps], k=PROBES):
        probe = Prefix(run.task_id, run.prompt, (rng.choice(run.steps),))
        for position in totals:  # Each probe follows the same steps, so caches are equally warm.
            totals[position] += min(decision_times(predictor, probe, history[1 - position :])[0] for _ in range(2))
    return round(totals[LATE] / totals[EARLY], 2)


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
        for index, run in enumerate(share):
            submodel = predictor.submodel_for(run.task_id)
            submodel.logits(Inputs(layer.matrix(corpus, [index])[:, submodel.columns], []))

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


def main(data: Path, seed: int = 0) -> None:
    rng = random.Random(seed)
    paths = [data] if (data / "runs").is_dir() else sorted(path.parent for path in data.glob("*/runs"))
    if not paths:
        raise typer.BadParameter(f"{data} is not a benchmark folder with runs, and holds none")
    folders = [BenchmarkFolder(path) for path in paths]
    print("Sampling runs and fitting a predictor", flush=True)
    sample = sample_runs(folders, 2 * TRAINING_RUNS, rng)
    training, held_out = [run for _, run in sample[::2]], sample[1::2]
    with_references = max(folders, key=lambda folder: len(folder.references()))
    predictor = fit_predictor(Dataset.of(with_references, training), Recipe(name="paper"))
    heads = {run.task_id: heads_for(predictor, run.task_id) for _, run in sample}
    baseline = AsWritten(predictor.layer, heads, predictor.references, (run.prefix() for run in training))

    warm_up = [run.prefix() for run in training[:20]]
    check_same_vectors(predictor, baseline, warm_up)
    for run in warm_up:
        predictor.decide(run)
    print("Timing live decisions", flush=True)
    results = time_live(predictor, baseline, first_runs(held_out, LIVE_STEPS))
    runs = [run for _, run in first_runs(held_out, CORPUS_STEPS)]
    results["late_over_early"] = time_late_and_early(predictor, runs, rng)
    print("Timing a corpus", flush=True)
    results |= time_corpus(predictor, baseline, runs, [run for _, run in first_runs(sample[::2], CORPUS_STEPS)])
    print(
        json.dumps(results | {"trees": sorted({sum(head.num_trees() for head in pair) for _, pair in heads.values()})})
    )


if __name__ == "__main__":
    typer.run(main)
