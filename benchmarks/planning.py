"""The planner's figures, from real agents replayed in date order. Each job prints a Markdown table.

    python benchmarks/planning.py JOB ../shared/data/histories [--tables NAME ...] [--plans 400]

score      error and half-width at a quarter of the cost, beside a random subset
held       how often the interval held, under each drift and at each share
shapes     the same with little or no history, few tasks, unequal rollouts, or a precision
sharpness  what a sample with known chances costs in error, and what it buys
checks     verdicts on real pairs of agents, on real reruns, and in the hardest cases
related    what an earlier pass of the same agent adds to history
refit      write the built-in histories again
"""

import argparse
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from planning_cases import LEAST_HISTORY, Case, Rewards, cases, history_of, mean_and_reach, play
from scipy.optimize import brentq
from scipy.special import expit

from earlycall.experiments.replay.drifts import DRIFTS, Drift
from earlycall.experiments.replay.sampling import random_subset
from earlycall.history.catalogue import BUILT_IN, FOLDER
from earlycall.planning import History, Plan
from earlycall.trajectories.types import Outcome

SWE_BENCH, RERUNS = "swe-bench-verified-openhands", "mcpmark"
SHARES = (0.1, 0.25, 0.5)
Rows = Iterator[list[Any]]
Reshape = Callable[[Case, np.random.Generator], tuple[History | None, Rewards]]


class Played(NamedTuple):
    """One entry a plan in each."""

    error: np.ndarray
    unbiased_error: np.ndarray
    random_error: np.ndarray
    half_width: np.ndarray
    held: np.ndarray
    spent: np.ndarray
    batches: np.ndarray

    def cells(self) -> list[str]:
        spent = f"{self.spent.mean():.1%} ({np.quantile(self.spent, 0.95):.1%})"
        errors = [f"{100 * self.random_error.mean():.2f}", mean_and_reach(self.error)]
        return [*errors, f"{100 * self.half_width.mean():.2f}", f"{self.held.mean():.1%}", spent]


FIGURES = ["Random subset", "Error", "Half-width", "Held", "Spent (95th percentile)"]


def trials(folder: Path, plans: int, *salt: object) -> Iterator[tuple[Case, np.random.Generator]]:
    found = cases(folder)
    for number in range(plans):
        yield found[number % len(found)], np.random.default_rng([number, *f"{folder.name}{salt}".encode()])


def drifted(drift: Drift | None) -> Reshape:
    def reshape(case: Case, rng: np.random.Generator) -> tuple[History, Rewards]:
        rewards = case.layout.drifted(np.array(list(case.agent.rewards.values())), drift, rng)
        return case.history, dict(zip(case.agent.rewards, rewards.tolist(), strict=True))

    return reshape


def replay(folder: Path, plans: int, name: object, reshape: Reshape, **limit: float) -> Played:
    rows = []
    for case, rng in trials(folder, plans, name, limit):
        history, rewards = reshape(case, rng)
        costs = case.agent.costs
        plan = Plan(history, rewards, seed=int(rng.integers(2**31)), **limit)
        spent, score, values = play(plan, rewards, costs), plan.score(), np.array(list(rewards.values()))
        prices = np.array([costs[run] for run in rewards]) if costs else np.ones(len(values))
        guesses = np.array([random_subset(case.frame, values, prices, spent, rng) for _ in range(5)])
        errors = (np.abs(guess - values.mean()).mean() for guess in (score.estimate, score.unbiased, guesses))
        held = score.low - 1e-9 <= values.mean() <= score.high + 1e-9
        rows.append((*errors, score.half_width, held, spent, plan.batches))
    return Played(*np.array(rows, float).T)


def score(data: Path, tables: list[str], plans: int) -> Rows:
    yield ["Table", *FIGURES, "Most batches"]
    for table in tables:
        played = replay(data / table, plans, None, drifted(None), share=0.25)
        yield [table, *played.cells(), int(played.batches.max())]


def held(data: Path, tables: list[str], plans: int) -> Rows:
    yield [
        "Table",
        *(drift or "no drift" for drift in (None, *DRIFTS)),
        "Over all",
        "Worst error over a random subset's",
    ]

    def row(name: str, cells: list[list[Played]]) -> list[Any]:
        worst = max(cell.error.mean() / cell.random_error.mean() for by_share in cells for cell in by_share)
        shares = (" / ".join(f"{100 * cell.held.mean():.1f}" for cell in by_share) for by_share in cells)
        return [
            name,
            *shares,
            f"{100 * np.mean([[cell.held for cell in by_share] for by_share in cells]):.1f}",
            f"{worst:.2f}",
        ]

    every = []
    for table in tables:
        every.append([[replay(data / table, plans, d, drifted(d), share=s) for s in SHARES] for d in (None, *DRIFTS)])
        yield row(table, every[-1])
    pooled = np.concatenate(every, axis=-1)
    yield row("All", [[Played(*cell) for cell in by_share] for by_share in pooled])


def shapes(data: Path, tables: list[str], plans: int) -> Rows:
    def few_tasks(case: Case, rng: np.random.Generator) -> tuple[History, Rewards]:
        runs = list(case.agent.rewards)
        return case.history, {runs[at]: case.agent.rewards[runs[at]] for at in rng.choice(len(runs), 20, replace=False)}

    def half_unknown(case: Case, rng: np.random.Generator) -> tuple[History, Rewards]:
        known = set(case.history.tasks[::2])
        return History.of(
            o for agent in case.earlier[-8:] for o in agent.outcomes if o.task_id in known
        ), case.agent.rewards

    def unequal(case: Case, rng: np.random.Generator) -> tuple[History, Rewards]:
        return case.history, {run: reward for run, reward in case.agent.rewards.items() if rng.random() < 0.6}

    def moved(towards: float) -> Reshape:
        return lambda case, rng: (
            case.history,
            {run: towards if rng.random() < 0.8 else reward for run, reward in case.agent.rewards.items()},
        )

    quarter = {"share": 0.25}
    yield ["Case", *FIGURES]
    for name, table, reshape, limit in (
        ("No history", SWE_BENCH, lambda case, _: (None, case.agent.rewards), quarter),
        ("One earlier agent", SWE_BENCH, lambda case, _: (history_of(case.earlier[-1:]), case.agent.rewards), quarter),
        (
            "Parameters only, as built in",
            SWE_BENCH,
            lambda case, _: (case.history.summary(), case.agent.rewards),
            quarter,
        ),
        ("Half the tasks unknown", SWE_BENCH, half_unknown, quarter),
        ("20 tasks, at half the cost", SWE_BENCH, few_tasks, {"share": 0.5}),
        ("80% of runs made to pass", SWE_BENCH, moved(1.0), quarter),
        ("80% of runs made to fail", SWE_BENCH, moved(0.0), quarter),
        ("Unequal rollouts (mcpmark)", RERUNS, unequal, quarter),
        ("A precision of 3 points", SWE_BENCH, drifted(None), {"precision": 0.03}),
        ("The same, with easy tasks regressed", SWE_BENCH, drifted("easy-regress"), {"precision": 0.03}),
    ):
        yield [name, *replay(data / table, plans, name, reshape, **limit).cells()]


def sharpness(data: Path, tables: list[str], plans: int) -> Rows:
    """The first column makes the most doubtful runs for the money, and takes the model's word for the rest."""
    yield ["Agents", "Doubtful runs only, model's total", "Plan, `estimate`", "Plan, `unbiased`"]
    for drift in (None, "easy-regress", "hard-solved"):
        errors = []
        for case, rng in trials(data / SWE_BENCH, plans // 4, drift):
            history, rewards = drifted(drift)(case, rng)
            errors.append(abs(_doubtful_only(history, rewards, case.agent.costs) - np.mean(list(rewards.values()))))
        played = replay(data / SWE_BENCH, plans, drift, drifted(drift), share=0.25)
        agents = np.arange(len(errors)) % len(cases(data / SWE_BENCH))
        yield [drift or "as they are", mean_and_reach(errors, agents), *map(mean_and_reach, played[:2])]


def _doubtful_only(history: History, rewards: Rewards, costs: Rewards | None) -> float:
    past, columns = history.fitted.profiles, history.columns(task for task, _ in rewards)
    values, prices = np.array(list(rewards.values())), np.array([costs[run] if costs else 1 for run in rewards])
    made, predicted = np.zeros(len(values), bool), expit(-past.difficulty[columns])
    for share in (0.05, 0.11, 0.18, 0.25):
        order = np.argsort(np.where(made, -np.inf, -predicted * (1 - predicted) / past.relative_cost[columns]))
        made[order[: np.searchsorted(np.cumsum(prices[order]), share * prices.sum())]] = True

        def at(ability: float) -> np.ndarray:
            return expit(past.discrimination[columns] * ability - past.difficulty[columns])

        slopes = past.discrimination[columns] * made
        predicted = at(brentq(lambda ability, slopes=slopes: slopes @ (values - at(ability)) - ability, -50, 50))
    return float(np.where(made, values, predicted).mean())


def checks(data: Path, tables: list[str], plans: int) -> Rows:
    groups = defaultdict(list)

    def check(name: str, history: History, old: Rewards, new: Rewards, costs: Rewards | None, margin: float) -> None:
        plan = Plan(history, new, baseline=old, margin=margin, seed=sum(map(len, groups.values())))
        spent = play(plan, new, costs)
        groups[name].append((plan.verdict() == "fail", spent, plan.batches, bool(plan.findings().categories)))

    names = ["10 points worse, or more", "5 to 10 worse", "Under 5 worse", "Level, to 2.5 better", "Better still"]
    groups.update({name: [] for name in names})
    for case in cases(data / SWE_BENCH):
        half = max(LEAST_HISTORY, len(case.earlier) // 2)  # The partners are kept out of history.
        history = history_of(case.earlier[:half])
        for old, new in (pair for other in case.earlier[half:] for pair in permutations((case.agent, other))):
            before, after = _on_shared_runs(old.rewards, new.rewards)
            change = (sum(after.values()) - sum(before.values())) / len(after)
            name = names[sum(change > edge for edge in (-0.1, -0.05, -1e-9, 0.025))]
            check(name, history, before, after, new.costs, 0.05)
    for case, rng in trials(data / SWE_BENCH, plans):
        old, new = case.earlier[-1].rewards, case.agent.rewards
        if old.keys() != new.keys() or abs(sum(old.values()) - sum(new.values())) > 0.08 * len(new):
            continue
        rate, easy = case.frame.pass_rates[:, 0], case.layout.task_of >= 0.6 * len(new)
        doubt, margin = rate * (1 - rate) + 0.01, 0.05 * len(new)
        for name, drop, where in (
            ("Exactly none", 0, doubt),
            ("Exactly the margin", margin, doubt),
            ("Exactly the margin, all among easy tasks", margin, easy),
        ):
            moved = _with_total(_with_total(new, sum(old.values()), doubt, rng), sum(old.values()) - drop, where, rng)
            check(name, case.history_but_the_last, old, moved, case.agent.costs, 0.05)
    for case in cases(data / RERUNS):
        for old, new in permutations(case.agent.passes, 2):
            if old.keys() == new.keys():
                check("Real reruns on mcpmark, margin 10", case.history, old, new, None, 0.1)
    yield ["True change", "Checks", "Failed, %", "Spent", "Batches", "A category named"]
    for name, rows in groups.items():
        failed, spent, batches, named = np.array(rows, float).T
        yield [
            name,
            len(rows),
            mean_and_reach(failed),
            f"{spent.mean():.1%}",
            f"{batches.mean():.1f}",
            f"{named.mean():.1%}",
        ]


def _on_shared_runs(old: Rewards, new: Rewards) -> tuple[Rewards, Rewards]:
    return {run: old[run] for run in new if run in old}, {run: new[run] for run in new if run in old}


def _with_total(rewards: Rewards, total: float, weights: np.ndarray, rng: np.random.Generator) -> Rewards:
    """Flip runs, all one way and each with odds by its weight, until this many pass."""
    values = np.array(list(rewards.values()))
    short = round(total - values.sum())
    odds = 1.0 * weights * (values == (short < 0))
    values[rng.choice(len(values), abs(short), replace=False, p=odds / odds.sum())] = short > 0
    return dict(zip(rewards, values.tolist(), strict=True))


def related(data: Path, tables: list[str], plans: int) -> Rows:
    """An agent's second pass on mcpmark is scored, with its first pass on top of history or without it."""

    def reshape(others: int, own: bool) -> Reshape:
        def reshaped(case: Case, rng: np.random.Generator) -> tuple[History, Rewards]:
            passes = case.agent.passes
            history = case.history if others > len(case.earlier) else history_of(case.earlier[:others])
            first = [Outcome("own", task, reward == 1) for (task, _), reward in passes[0].items()]
            return history.with_outcomes(first) if own and len(passes) > 1 else history, passes[-1]

        return reshaped

    yield ["History", *FIGURES]
    for name, others in (("All other agents", 100), ("Three other agents", 3), ("None", 0)):
        for own in (False, True):
            played = replay(data / RERUNS, plans, name, reshape(others, own), share=0.25)
            yield [name + ", and the agent's last pass" * own, *played.cells()]


def refit(data: Path, tables: list[str], plans: int) -> Rows:
    yield ["Name", "Tasks", "Agents"]
    for name, credit in BUILT_IN.items():
        history = replace(History.load(data / credit.table).summary(), name=name)
        history.save(FOLDER / f"{name}.json", digits=3)
        yield [name, len(history.tasks), history.agent_count]


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (score, held, shapes, sharpness, checks, related, refit)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", type=Path, help="A folder of benchmark folders.")
    parser.add_argument("--tables", nargs="+", help="For `score` and `held`. By default all.")
    parser.add_argument("--plans", type=int, default=400, help="For each figure.")
    given = parser.parse_args()
    chosen = given.tables or sorted(folder.name for folder in given.data.iterdir() if folder.is_dir())
    for number, row in enumerate(jobs[given.job](given.data, chosen, given.plans)):
        print("|", " | ".join(map(str, row)), "|" + ("\n|" + " --- |" * len(row)) * (number == 0), flush=True)
