"""Figures as rows of text, for the terminal and for Markdown."""

from collections.abc import Mapping, Sequence

from rich.table import Table
from rich.text import Text

from earlycall.experiments.replay.evaluation import Evaluation
from earlycall.experiments.replay.metrics import Metrics

HEADLINE = ("coverage", "accuracy", "steps_saved", "distortion")
_IN_POINTS = ("distortion", "half_width", "_ms", "rank_agreement")


def cell(key: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.2f}" if key.endswith(_IN_POINTS) else f"{value:.1%}"


def figure_table(first: str, rows: Mapping[str, Metrics], keys: Sequence[str] = HEADLINE, title: str = "") -> Table:
    table = Table(title=Text(title))
    table.add_column(first, overflow="fold")
    for key in keys:
        table.add_column(key.replace("_", " "), justify="right")
    for name, figures in rows.items():
        table.add_row(Text(name), *(cell(key, figures.get(key)) for key in keys))
    return table


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(text.replace("|", "\\|") for text in line) + " |" for line in lines)


def evaluation_summary(evaluation: Evaluation) -> list[Table | Text]:
    recipe, figures = evaluation.recipe, evaluation.figures
    others = {name: row for name, row in evaluation.baselines.items() if row is not figures}
    agent_keys = ("true", "estimate", "accuracy", "steps_saved")
    parts: list[Table | Text] = [figure_table("agent", evaluation.by_agent(), agent_keys, "Held-out agents")]
    if recipe.name == "paper":
        rows = {f"{row['threshold']:.2f}": row for row in evaluation.curve}
        parts.append(figure_table("threshold", rows, title="The paper's thresholds"))
    parts.append(figure_table("method", {f"{recipe.name} recipe": figures, **others}, title="Results"))

    def show(key: str) -> str:
        return cell(key, figures[key])

    lines = [
        f"Accuracy {show('accuracy')} against a target of {recipe.accuracy:.1%}. "
        f"{show('skipped')} of runs were skipped at step 0, and {show('audited')} audited.",
        f"The 95% interval held the true rate {show('interval_coverage')} of the time, "
        f"with a mean half-width of {show('interval_half_width')} points.",
        f"A decision took {show('overhead_p50_ms')} ms (p50) and {show('overhead_p99_ms')} ms (p99).",
    ]
    return [*parts, *map(Text, lines + evaluation.notes)]
