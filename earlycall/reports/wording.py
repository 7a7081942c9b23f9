"""A report's sentences, the same in the terminal and on the page."""

from earlycall.reports.contents import AgentComparison, AgentReport, Report, Score
from earlycall.reports.estimate import Estimate


def distinct_names(report: Report) -> list[str]:
    for names in ([agent.name for agent in report.agents], [agent.ledger for agent in report.agents]):
        if len(set(names)) == len(names):
            return names
    return [f"{agent.name} ({number})" for number, agent in enumerate(report.agents, 1)]


def span(figure: Estimate | Score) -> str:
    return "exact" if figure.high - figure.low < 1e-9 else f"{figure.low:.1%} to {figure.high:.1%}"


def points(change: float) -> str:
    return f"{round(100 * change, 1) or 0.0:+.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.01 or not amount else f"${amount:.4f}"


def guessed(spent_usd: float, reported_usd: float | None) -> str:
    """A plan charges runs with no reported cost at what it expected of them."""
    if not reported_usd or spent_usd - reported_usd < 0.005:
        return ""
    return f" Reported costs are {dollars(reported_usd)}, and the rest is a guess for runs with none."


def measure_name(agent: AgentReport) -> str:
    return "mean reward" if agent.measure == "reward" else "resolved"


def interval(score: Score) -> str:
    return "every run graded" if span(score) == "exact" else f"95% interval {span(score)}"


def headline(agent: AgentReport) -> str:
    if not agent.has_score:
        return "No score yet: no run is graded or halted"
    mode = "" if not agent.shadow else ", partly in shadow mode" if agent.halts.runs else ", in shadow mode"
    part = f" of the {counted(len(agent.runs), 'run')} that started" if agent.whole_benchmark else ""
    return f"{agent.score.estimate:.1%} {measure_name(agent)}{part} ({interval(agent.score)}){mode}"


def setting(agent: AgentReport) -> str:
    """Which benchmark, when, and from which file."""
    days = dict.fromkeys(f"{moment:%Y-%m-%d}" for moment in (agent.started, agent.ended) if moment)
    return ", ".join(filter(None, (agent.benchmark or "Benchmark not named", " to ".join(days), agent.ledger)))


def how_scored(agent: AgentReport) -> str | None:
    """Why the score is not the share of passes among the graded runs."""
    score, runs = agent.score, len(agent.runs)
    if not agent.has_score or span(score) == "exact":
        return None
    if agent.plan:
        mean = f", so it can differ from the mean of the {score.graded:,} graded ones ({score.plain:.1%})"
        return (
            f"The score is an estimate for all {counted(agent.plan.runs, 'run')} of a full pass. It allows for each "
            f"run's chance of being picked{mean if score.graded else ''}."
        )
    earned = sum((run.reward if agent.measure == "reward" else run.resolved) or 0 for run in agent.runs) / runs
    unseen = " and ".join(f"{n:,} {kind}" for n, kind in ((score.halted, "halted"), (score.pending, "ungraded")) if n)
    as_called = agent.measure == "resolved" and not score.pending and abs(score.estimate - score.plain) < 1e-9
    return (
        f"Of {counted(runs, 'run')}, the {score.graded:,} graded give {100 * earned:.1f} points. The {unseen} add "
        f"{100 * (score.estimate - earned):.1f}: each counts as "
        f"{'its prediction' if as_called else 'its chance of passing, not as a whole pass or failure'}."
    )


def spending(agent: AgentReport) -> str | None:
    if not (plan := agent.plan) or not agent.runs:
        return None
    if plan.spent_usd is None or not (full := plan.full_cost_usd):
        paid = "" if plan.spent_usd is None else f" for {dollars(plan.spent_usd)}"
        return f"Made {agent.score.graded + agent.score.halted:,} of {counted(plan.runs, 'run')}{paid}."
    doubt = "" if full.exact else f" (95% interval {dollars(full.low)} to {dollars(full.high)})"
    return (
        f"Spent {dollars(plan.spent_usd)}: {plan.spent_share:.0%} of a full pass, "
        f"which would have cost {'' if full.exact else 'about '}{dollars(full.estimate)}{doubt}."
        f"{guessed(plan.spent_usd, agent.spent.cost_usd)}"
    )


def verdict(report: Report) -> str | None:
    if len(report.agents) > 2 and not report.ranking:
        return "There is nothing to compare until two have a score."
    if report.ranking:
        real = sum(bool(pair.better) for pair in report.pairs)
        unranked = [name for name, one in zip(distinct_names(report), report.agents, strict=True) if not one.has_score]
        return (
            f"{real} of the {counted(len(report.pairs), 'difference')} {'is' if real == 1 else 'are'} real, allowing "
            f"for their number. All agents are scored on the {report.pairs[0].difference.shared_tasks:,} tasks that "
            "they share."
        ) + (f" Left out, with no score yet: {', '.join(unranked)}." if unranked else "")
    if not (pair := report.comparison):
        return None
    if not all(agent.has_score for agent in report.agents):
        return "There is nothing to compare until both have a score."
    gap, names = pair.difference, distinct_names(report)
    said = {"first": f"{names[0]} is better", "second": f"{names[1]} is better"}
    return (
        f"{said.get(pair.better or '', 'Neither is shown to be better')}. "
        f"On {gap.shared_tasks:,} shared tasks, {names[0]} ({gap.first_score:.1%}) minus {names[1]} "
        f"({gap.second_score:.1%}) is {points(gap.estimate)} points "
        f"(95% interval {points(gap.low)} to {points(gap.high)})."
    )


def differing(pair: AgentComparison) -> str:
    ahead = sum(task.first > task.second for task in pair.differing_tasks)
    if not pair.graded_in_both:
        return "No task was graded for both, so none can be named where they differ."
    both = f"the {counted(pair.graded_in_both, 'task')} graded for both"
    if not pair.differing_tasks:
        return f"They agree on {both}."
    return (
        f"They differ on {len(pair.differing_tasks):,} of {both}: "
        f"the first is ahead on {ahead:,}, and the second on {len(pair.differing_tasks) - ahead:,}."
    )


def result(reward: float | None) -> str:
    return "" if reward is None else {0: "fail", 1: "pass"}.get(reward, f"{reward:.2f}")  # type: ignore[call-overload]
