"""A report in words, the same in the terminal and on the page."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from earlycall.reports.halted_score import Score
from earlycall.reports.report import AgentReport, Calls, Report
from earlycall.reports.savings import Amounts

Rows = list[tuple[str, ...]]
_KINDS = {
    "steps": "Steps",
    "input_tokens": "Input tokens",
    "cached_tokens": "of which cached",
    "output_tokens": "Output tokens",
    "cost_usd": "Dollars",
}


def interval(score: Score) -> str:
    if not score.halted and not score.pending:
        return "every run graded"
    return f"95% interval {score.low:.1%} to {score.high:.1%}"


def headline(agent: AgentReport) -> str:
    if not agent.score.graded and not agent.score.halted:
        return "No score yet: no run is graded or halted"
    mode = "" if not agent.shadow else ", partly in shadow mode" if agent.halts.runs else ", in shadow mode"
    return f"{agent.score.estimate:.1%} resolved ({interval(agent.score)}){mode}"


def verdict(report: Report) -> str | None:
    if report.comparison is None:
        return None
    gap, names = report.comparison.difference, distinct_names(report)
    said = {"first": f"{names[0]} is better", "second": f"{names[1]} is better"}
    return (
        f"{said.get(report.comparison.better or '', 'Neither is shown to be better')}. "
        f"On {gap.shared_tasks} shared tasks, {names[0]} minus {names[1]} is {100 * gap.estimate:+.1f} points "
        f"(95% interval {100 * gap.low:+.1f} to {100 * gap.high:+.1f})."
    )


def distinct_names(report: Report) -> list[str]:
    for names in ([agent.name for agent in report.agents], [agent.ledger for agent in report.agents]):
        if len(set(names)) == len(names):
            return names
    return [f"{agent.name} ({number})" for number, agent in enumerate(report.agents, 1)]


def run_rows(agent: AgentReport) -> Rows:
    score, halts = agent.score, agent.halts
    rows = [
        ("Graded", score.graded, f"{agent.resolved} resolved"),
        ("Halted", halts.runs, _sides(halts)),
        ("of which skipped", halts.skipped, "halted at step 0" if halts.skipped else ""),
        ("Ended, not graded", agent.ungraded, ""),
        ("Unfinished", agent.unfinished, "still going, or killed" if agent.unfinished else ""),
        ("All", len(agent.runs), f"of {agent.planned} planned" if agent.planned else ""),
    ]
    return [(label, str(count), note) for label, count, note in rows]


def fact_rows(agent: AgentReport) -> Rows:
    rows: Rows = []
    if agent.halts.runs:
        rows.append(("Plain rate", f"{agent.score.plain:.1%}, counting each prediction as real"))
    if agent.halts.runs or agent.audits.runs:
        rows.append(("Audits", f"{agent.audits.runs} drawn; {_checked(agent.audits)}"))
    if shadow := agent.shadow:
        detail = f": {_sides(shadow.halts)}; {shadow.halts.skipped} skipped at step 0" if shadow.halts.runs else ""
        rows.append(("Would have halted", f"{shadow.halts.runs}{detail}"))
        rows.append(("Would-be halts", _checked(shadow.halts)))
        rows.append(("Would have reported", f"{shadow.score.estimate:.1%} ({interval(shadow.score)})"))
        if shadow.submits:
            rows.append(("Would have submitted", f"{shadow.submits} early, by EET"))
    if agent.endings:
        rows.append(("Endings", "; ".join(f"{ending}: {count}" for ending, count in agent.endings.items())))
    if agent.crashed:
        rows.append(("Crashed", str(agent.crashed)))
    rows.append(("Stopping model", ", ".join(agent.models) or "never answered"))
    return rows


def cost_rows(agent: AgentReport) -> Rows:
    """The first row is the header. Each share is of what the evaluation would have cost with no halts."""
    columns: dict[str, Amounts] = {}
    if agent.halts.runs or not agent.shadow:
        columns["Saved (estimate)"] = agent.saved
    if agent.halts.skipped:
        columns["of which by skipping"] = agent.saved_by_skipping
    if agent.shadow:
        columns["Would have saved"] = agent.shadow.saved
    rows: Rows = [("", "Spent", *columns)]
    for kind, label in _KINDS.items():
        used = getattr(agent.spent, kind)
        whole = (used or 0) + (getattr(agent.saved, kind) or 0)
        cells = (_amount(kind, getattr(amounts, kind), whole) for amounts in columns.values())
        rows.append(
            (label, *(["not recorded"] + [""] * len(columns) if used is None else [_amount(kind, used), *cells]))
        )
    return rows


def for_terminal(report: Report) -> Iterator[RenderableType]:
    for name, agent in zip(distinct_names(report), report.agents, strict=True):
        yield _text(f"{name}: {headline(agent)}", "bold")
        yield _table([("Runs", "", ""), *run_rows(agent)], "left", "right", "left")
        yield _table(cost_rows(agent), "left", "right", "right", "right", "right")
        yield _table([("", ""), *fact_rows(agent)], "left", "left")
        yield from (_text(f"Warning: {warning}", "yellow") for warning in agent.warnings)
    if said := verdict(report):
        yield _text(said, "bold")


def printable(text: str) -> str:
    """Names and errors come from outside, and could hold a terminal's control codes."""
    return "".join(character if character.isprintable() else " " for character in text)


def _text(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


def _table(rows: Rows, *alignments: str) -> Table:
    table = Table(box=None, show_header=any(rows[0]))
    for header, alignment in zip(rows[0], alignments, strict=False):
        table.add_column(header, justify=alignment, overflow="fold")  # type: ignore[arg-type]
    for row in rows[1:]:
        table.add_row(*map(_text, row))
    table.add_row()
    return table


def _sides(calls: Calls) -> str:
    return f"{calls.predicted_pass} predicted to pass, {calls.predicted_fail} to fail" if calls.runs else ""


def _checked(calls: Calls) -> str:
    wrong = calls.wrong_pass + calls.wrong_fail
    which = f" ({calls.wrong_pass} predicted to pass, {calls.wrong_fail} to fail)" if wrong else ""
    return f"{calls.graded} graded, {wrong} wrong{which}"


def _amount(kind: str, amount: float | None, whole: float = 0) -> str:
    if amount is None:
        return "unknown"
    return (f"${amount:,.2f}" if kind == "cost_usd" else f"{amount:,.0f}") + (
        f" ({amount / whole:.0%})" if whole else ""
    )
