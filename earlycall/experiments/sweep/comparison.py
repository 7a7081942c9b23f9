"""Methods side by side on the same held-out runs: for the terminal, as files, and on an MLflow run."""

import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlflow
import orjson
from rich import box
from rich.table import Table
from rich.text import Text

from earlycall.errors import InputError
from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.tracking.plots import draw_savings, new_plot
from earlycall.experiments.tracking.tables import HEADLINE, cell, markdown_table

FORMAT = 1
_MAX_DESCRIPTION = 5000
_COLUMNS = {key: key.replace("_", " ") for key in HEADLINE} | {
    "overhead_p50_ms": "overhead (ms)",
    "search_steps_saved": "saved in search",
}


@dataclass
class MethodComparison:
    title: str
    held_out: str
    target: float
    settings: dict[str, Any]
    rows: dict[str, Metrics] = field(default_factory=dict)
    curves: dict[str, list[Metrics]] = field(default_factory=dict)
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    winner: str | None = None
    notes: list[str] = field(default_factory=list)

    def summary(self) -> list[Table | Text]:
        header, rows = self._cells()
        table = Table(title=Text(self.title), box=box.SIMPLE_HEAD, padding=0, show_edge=False)
        for name in header:
            table.add_column(name.replace(" ", "\n", 1), justify="left" if name == "method" else "right")
        for row in rows:
            table.add_row(*map(Text, row))
        return [table, *map(Text, self._remarks())]

    def markdown(self, gap: str = "") -> str:
        header, rows = self._cells()
        table = markdown_table([name + gap for name in header], [[_plain(name), *cells] for name, *cells in rows])
        return "\n\n".join([f"**{_plain(self.title)}**", table, *map(_plain, self._remarks())]) + "\n"

    def write(self, folder: Path) -> None:
        (folder / "comparison.md").write_text(self.markdown(), "utf-8")
        options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY
        (folder / "comparison.json").write_bytes(orjson.dumps({"format": FORMAT, **vars(self)}, option=options))
        figure, axes = new_plot("Savings against accuracy, on held-out runs")
        draw_savings(axes, self.curves, self.rows, self.target)
        figure.savefig(folder / "comparison.png")

    def log(self, run_id: str) -> None:
        client = mlflow.MlflowClient()
        # MLflow's page puts no space between a table's columns.
        client.set_tag(
            run_id,
            "mlflow.note.content",
            self.markdown(gap="\N{EM SPACE}" * 2 + "\N{ZERO WIDTH SPACE}")[:_MAX_DESCRIPTION],
        )
        with tempfile.TemporaryDirectory() as folder:
            self.write(Path(folder))
            client.log_artifacts(run_id, folder)

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        keys = [key for key in _COLUMNS if any(key in figures for figures in self.rows.values())]
        rows = [
            [f"{name} (winner)" if name == self.winner else name, *(cell(key, figures.get(key)) for key in keys)]
            for name, figures in self.rows.items()
        ]
        return ["method", *(_COLUMNS[key] for key in keys)], rows

    def _remarks(self) -> list[str]:
        return [f"Held out: {self.held_out}. The target accuracy is {self.target:.1%}.", *self.notes]


def prepare_output(folder: Path | None) -> None:
    """A wrong path should fail now, not after minutes of work."""
    if folder is not None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}") from error


def _plain(text: str) -> str:
    """Names of agents and folders stay text in Markdown."""
    return re.sub(r"([\\`*\[\]<>&~#!]|\b_|_\b)", r"\\\1", " ".join(text.split()))
