"""Figures as rows of text, for the terminal and for Markdown."""

from collections.abc import Mapping, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from earlycall.experiments.budget.evaluation import BudgetEvaluation
from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.replay.methods import method_name
from earlycall.experiments.replay.metrics import Metrics

HEADLINE = ("coverage", "accuracy", "steps_saved", "distortion")
BUDGET_HEADLINE = ("spent_share", "error", "half_width", "held")
_IN_POINTS = ("distortion", "half_width", "error", "bias")
_PLAIN_NUMBERS = (*_IN_POINTS, "_ms", "_usd", "_ratio", "rank_agreement", "batches")
_COUNTS = ("halts", "runs", "plans")
_TITLES = {
    "interval_coverage": "held",
    "spent_share": "spent",
    "half_width": "half-width (points)",
    "interval_half_width": "half-width (points)",
}


def cell(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    if key.endswith(_COUNTS):
        return f"{value:,.0f}"
    return f"{value:.2f}" if key.endswith(_PLAIN_NUMBERS) else f"{value:.1%}"


def column_title(key: str) -> str:
    return _TITLES.get(key) or key.replace("_", " ") + (" (points)" if key.endswith(_IN_POINTS) else "")


def figure_table(first: str, rows: Mapping[str, Metrics], keys: Sequence[str] = HEADLINE, title: str = "") -> Table:
    table = Table(title=Text(title), box=box.SIMPLE_HEAD)
    table.add_column(first, overflow="fold")
    for key in keys:
        table.add_column(column_title(key).replace(" (", "\n("), justify="right")
    for name, figures in rows.items():
        table.add_row(Text(name), *(cell(key, figures.get(key)) for key in keys))
    return table


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(text.replace("|", "\\|") for text in line) + " |" for line in lines)


def evaluation_summary(evaluation: Evaluation | BudgetEvaluation) -> list[Table | Text]:
    budget = isinstance(evaluation, BudgetEvaluation)
    recipe, drift = evaluation.recipe, f", with the drift {evaluation.drift}" if evaluation.drift else ""
    agent_keys = ("true", "error", "half_width", "held") if budget else ("true", "estimate", "accuracy", "steps_saved")
    tables = [figure_table("agent", evaluation.by_agent(), agent_keys, f"Held-out agents{drift}")]
    if recipe.name == "paper":
        rows = {f"{row['threshold']:.2f}": row for row in evaluation.curve}
        tables.append(figure_table("threshold", rows, title="The paper's thresholds"))
    others = {key: row for key, row in evaluation.baselines.items() if key != evaluation.method}
    methods = {method_name(key): row for key, row in ({evaluation.method: evaluation.figures} | others).items()}
    tables.append(figure_table("method", methods, BUDGET_HEADLINE if budget else HEADLINE, f"Results{drift}"))
    lines = _budget_lines(evaluation) if isinstance(evaluation, BudgetEvaluation) else _halting_lines(evaluation)
    return [*tables, *map(Text, lines + evaluation.notes)]


def _halting_lines(evaluation: Evaluation) -> list[str]:
    shown = {key: cell(key, value) for key, value in evaluation.figures.items()}
    return [
        f"Accuracy {shown['accuracy']} against a target of {evaluation.recipe.accuracy:.1%}. "
        f"{shown['skipped']} of runs were skipped at step 0, and {shown['audited']} audited.",
        f"The 95% interval held the true rate {shown['held']} of the time, "
        f"with a mean half-width of {shown['interval_half_width']} points.",
        f"A decision took {shown['overhead_p50_ms']} ms (p50) and {shown['overhead_p99_ms']} ms (p99).",
    ]


def _budget_lines(evaluation: BudgetEvaluation) -> list[str]:
    figures, spread = evaluation.figures, evaluation.over_agents()
    shown = {key: cell(key, value) for key, value in figures.items()}
    lines = [f"The 95% interval held the true score in {shown['held']} of {shown['plans']} plans."]
    if figures["halted"]:
        lines.append(f"{shown['halted']} of the runs that were started were halted.")
    gaps = {key: found["error"] for key, found in spread["differences"].items() if found["error"]}
    if gaps:
        key, gap = max(gaps.items(), key=lambda item: item[1]["difference"])
        interval = "" if gap["low"] is None else f" ({gap['low']:+.2f} to {gap['high']:+.2f} over agents)"
        lines.append(
            f"The error differs from the strongest baseline's ({method_name(key)}) "
            f"by {gap['difference']:+.2f} points{interval}."
        )
    return lines
