"""speed.py's figures for planning."""

import random
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import perf_counter

from earlycall.planning import History, Plan

BENCHMARK, SHARE = "swe-bench-verified", 0.25
SMALL, LARGE = 5_000, 50_000
PLANS, STARTS = 3, 7


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = perf_counter()
    work(*arguments)
    return perf_counter() - start


def plan_seconds(history: History, size: int, seed: int) -> float:
    """Every `next_batch` of a plan that is run to its end, and a `score` after each batch."""
    rng, rollouts = random.Random(seed), size // len(history.tasks)
    plan = Plan(history, [(task, str(n)) for task in history.tasks for n in range(rollouts)], share=SHARE, seed=seed)
    total = 0.0
    while True:
        start = perf_counter()
        batch = plan.next_batch()
        total += perf_counter() - start
        if not batch:
            return total
        for task, rollout in batch:
            passed, tried = history.evidence(task)
            plan.record(task, rollout, float(rng.random() * tried < passed), rng.uniform(0.5, 1.5))
        total += seconds(plan.score)


def time_plans(work: Path, seed: int) -> dict[str, object]:
    history = History.load(BENCHMARK)
    plan_seconds(history, SMALL, seed)
    pairs = [[plan_seconds(history, size, seed + n) for size in (SMALL, LARGE)] for n in range(PLANS)]
    small, large = map(statistics.median, zip(*pairs, strict=True))

    run = partial(subprocess.run, check=True, capture_output=True)
    plan = [sys.executable, "-m", "earlycall", "plan", BENCHMARK, "--share", str(SHARE), "--ledger"]
    numpy = [sys.executable, "-c", "import numpy, scipy.special"]
    pairs = [[seconds(run, [*plan, work / f"plan-{n}.db"]), seconds(run, numpy)] for n in range(STARTS)]
    ours, floor = map(statistics.median, zip(*pairs, strict=True))
    return {
        "plan_tenfold": round(large / small, 1),
        "plan_large_s": round(large, 2),
        "plan_start_over_numpy": round(ours / floor, 2),
        "plan_start_s": round(ours, 2),
    }
