"""Times live decisions, from a step's arrival to the answer, features included."""

import time
from collections.abc import Iterable

import numpy as np

from earlycall.experiments.replay.metrics import Metrics
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.predictor import Predictor
from earlycall.trajectories.types import Prefix

_SECONDS = 5.0
"""Slow backbones are timed on fewer decisions."""


def time_decisions(predictor: Predictor, test: Dataset) -> list[float]:
    """Milliseconds for each decision at which the model looks, on a few of the test agents' runs."""
    samples = [run for agent in test.runs["agent"].unique().sort() for run in test.samples[agent]]
    # A sample stands in for its steps only: under a held-out task's id it takes the path that such a run would.
    tasks = test.results["task_id"].unique().sort().head(50).to_list()
    if samples:
        prefixes = [
            run if run.task_id in tasks else Prefix(tasks[n % len(tasks)], run.prompt, run.steps)
            for n, run in enumerate(samples)
        ]
    else:
        prefixes = [Prefix(task, "") for task in tasks]
    predictor.decide(Prefix(prefixes[0].task_id, "", prefixes[0].steps[:1]))  # Loads the compiled code.
    times: list[float] = []
    for prefix in prefixes:
        began = time.perf_counter()
        watch = predictor.start(prefix.task_id, prefix.prompt)
        for step in (None, *prefix.steps):
            if step is not None:
                began = time.perf_counter()
                watch.add(step)
            if watch.decide().p_success is not None:
                times.append(1000 * (time.perf_counter() - began))
            if sum(times) > 1000 * _SECONDS:
                return times
    return times


def overhead_figures(times: Iterable[float]) -> Metrics:
    values = list(times)
    median, tail = np.percentile(values, [50, 99]).tolist() if values else (None, None)
    return {"overhead_p50_ms": median, "overhead_p99_ms": tail}
