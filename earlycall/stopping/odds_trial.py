"""Tries fitted odds in real plans, on the training agents.

The variance that chose the odds knows nothing of what a plan does with history, of its unpriced first batch, or of how
it estimates the full cost. On known tasks those can take away the whole gain.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from earlycall.planning import History, Plan
from earlycall.planning.pacing import least_runs
from earlycall.stopping.odds import HaltOdds
from earlycall.stopping.odds_fit import AgentLooks, is_worthwhile
from earlycall.stopping.played_plans import WatchedRuns, play_to_end

_PLANS = 30


@dataclass(frozen=True)
class TrialAgent:
    runs: list[tuple[str, str]]
    recorded: AgentLooks
    history: History
    """Without this agent."""


def tried_in_plans(odds: HaltOdds, agents: Sequence[TrialAgent], share: float) -> HaltOdds:
    """Judged by the interval's width, which few plans settle. The error itself would take thousands."""
    ratios = np.array([_width(agent, odds, share) / _width(agent, None, share) for agent in agents])
    return odds.model_copy(update={"error_ratio": float(ratios.mean()), "pays": is_worthwhile(1 - ratios)})


def _width(agent: TrialAgent, odds: HaltOdds | None, share: float) -> float:
    recorded, count = agent.recorded, len(agent.runs)
    watched = [WatchedRuns(np.arange(count), odds, recorded.looks)] if odds else []
    total = 1e-9
    for seed in range(_PLANS):
        plan = Plan(agent.history, agent.runs, share=max(share, least_runs(count) / count), seed=seed)
        play_to_end(plan, recorded.resolved.astype(float), recorded.cost_usd, watched)
        total += plan.score().half_width
    return total
