"""Applies the paper's rule to probabilities that some other code produced, so that it can be measured as ours is."""

import numpy as np
import polars as pl
from scipy.special import logit

from earlycall.experiments.evaluation import threshold_table
from earlycall.experiments.metrics import Figures
from earlycall.experiments.replay import HeldOut
from earlycall.stopping.cohort import Cohort
from earlycall.stopping.rule import Thresholds
from earlycall.stopping.settings import Recipe


def measure_scores(scores: pl.DataFrame, runs: pl.DataFrame) -> list[Figures]:
    """`scores` has agent, task_id, rollout, step, p_success and p_failure; `runs` adds resolved and steps."""
    key = ["agent", "task_id", "rollout"]
    by_run, held = scores.partition_by(key, as_dict=True), []
    for part in runs.join(scores.select(key).unique(), on=key).partition_by("agent"):
        looks = []
        for run in part.iter_rows(named=True):
            given = by_run[tuple(run[name] for name in key)].filter(pl.col("step") < run["steps"])
            chances = np.zeros((run["steps"], 2))
            chances[given["step"].to_numpy()] = given.select("p_success", "p_failure").to_numpy()
            looks.append(logit(np.clip(chances, 1e-9, 1 - 1e-9)))
        cohort = Cohort.of(part["resolved"].to_numpy(), part["steps"].to_numpy(), looks)
        held.append(HeldOut(part, cohort, np.tile(Thresholds(), (len(part), 1))))
    return threshold_table(held, Recipe(name="paper"))
