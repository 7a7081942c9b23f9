"""Plays plans against held-out agents, beside the baselines."""

import zlib
from collections.abc import Collection, Sequence

import numpy as np
import polars as pl

from earlycall.errors import InputError
from earlycall.experiments.budget.held import HeldAgent
from earlycall.experiments.replay.drifts import Drift
from earlycall.experiments.replay.sampling import SAMPLERS
from earlycall.planning import Plan
from earlycall.stopping.played_plans import play_to_end
from earlycall.stopping.settings import Recipe

ERROR_COLUMNS = {"random-subset": "random_error", "regression": "regression_error", "stratified": "stratified_error"}
_SAMPLES_A_PLAN = 5


def replay_plans(
    held: Sequence[HeldAgent],
    recipe: Recipe,
    orders: int,
    seed: int | None = None,
    drift: Drift | None = None,
    samplers: Collection[str] = ("random-subset",),
) -> pl.DataFrame:
    """One row a plan, in fractions, with the error of each of `samplers` at the cost that the plan really had.

    The limits, the planner's settings and `mid_run_halts` are the given recipe's. The draws depend only on the seed,
    the order and the agent's name, so two recipes or models get the same ones.
    """
    rows = []
    for order in range(orders):
        for agent in held:
            key = [recipe.seed if seed is None else seed, order, zlib.crc32(agent.agent.encode(errors="replace"))]
            rng = np.random.default_rng(key)
            plan_seed, rewards = int(rng.integers(2**31)), agent.layout.drifted(agent.rewards, drift, rng)
            plan, spent = play_plan(agent, rewards, recipe, plan_seed)
            score, true = plan.score(), float(rewards.mean())
            row = {
                "order": order,
                "agent": agent.agent,
                "estimate": score.estimate,
                "low": score.low,
                "high": score.high,
            }
            row |= {"true": true, "spent_share": spent, "runs": score.graded + score.halted, "halted": score.halted}
            row |= {
                "batches": plan.batches,
                "spent_usd": None if agent.costs_usd is None else spent * agent.costs.sum(),
            }
            for name in samplers:
                rng = np.random.default_rng([*key, 1])
                guesses = [
                    SAMPLERS[name](agent.frame, rewards, agent.costs, spent, rng) for _ in range(_SAMPLES_A_PLAN)
                ]
                row[ERROR_COLUMNS[name]] = np.abs(np.array(guesses) - true).mean()
            rows.append(row)
    return pl.DataFrame(rows, schema_overrides={"spent_usd": pl.Float64})


def halts_any(held: Sequence[HeldAgent], recipe: Recipe) -> bool:
    return any(part.odds.serves(recipe) for agent in held for part in agent.watched)


def play_plan(agent: HeldAgent, rewards: np.ndarray, recipe: Recipe, seed: int) -> tuple[Plan, float]:
    """The finished plan, and the share of the full pass's cost that it spent."""
    if recipe.budget_usd and agent.costs_usd is None:
        raise InputError(
            f"a budget in dollars needs costs, and {agent.agent} has none: use a share, or hold out others"
        )
    try:
        plan = Plan(agent.history, agent.runs, seed=seed, settings=recipe.planner, **recipe.limits)
    except InputError as error:
        raise InputError(f"{agent.agent}: {error}") from error
    watched = [part for part in agent.watched if part.odds.serves(recipe)]
    return plan, play_to_end(plan, rewards, agent.costs_usd, watched)
