"""Methods side by side on the same held-out runs: for the terminal, as files, and on an MLflow run."""

import re
import shutil
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mlflow
import orjson
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from earlycall.errors import InputError
from earlycall.experiments.replay.metrics import Metrics
from earlycall.experiments.sweep.comparison_plot import draw_comparison
from earlycall.experiments.tracking.tables import BUDGET_HEADLINE, HEADLINE, cell, column_title, markdown_table
from earlycall.registry.limits import HELD

FORMAT = 1
_MAX_DESCRIPTION = 7000
_COLUMNS = {key: column_title(key) for key in (*HEADLINE, *BUDGET_HEADLINE)} | {
    "overhead_p50_ms": "overhead (ms)",
    "search_steps_saved": "saved in search",
    "search_over_history_ratio": "over history in search",
}


@dataclass
class MethodComparison:
    title: str
    held_out: str
    target: float | None
    """The accuracy of halts. A comparison under a budget has none."""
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
            table.add_column("\n".join(name.rsplit(" ", 1)), justify="left" if name == "method" else "right")
        for row in rows:
            table.add_row(*map(Text, row))
        return [table, *map(Text, self._remarks())]

    def show(self) -> None:
        table, *remarks = self.summary()
        console = Console()
        # A log file has no width, and a command that was wrapped cannot be pasted.
        (console if console.is_terminal else Console(width=200)).print(table)
        console.print(*remarks, sep="\n", soft_wrap=True)

    def markdown(self, gap: str = "") -> str:
        header, rows = self._cells()
        table = markdown_table([name + gap for name in header], [[_plain(name), *cells] for name, *cells in rows])
        # MLflow's page shows only the first lines until it is asked for more, so the figures come first.
        parts = [*self._headline(), f"**{_plain(self.title)}**", table, *map(_plain, self._remarks())]
        return "\n\n".join(parts) + "\n"

    def write(self, folder: Path) -> None:
        (folder / "comparison.md").write_text(self.markdown(), "utf-8")
        options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY
        (folder / "comparison.json").write_bytes(orjson.dumps({"format": FORMAT, **vars(self)}, option=options))
        targets = {"held": HELD} if self.target is None else {"accuracy": self.target}
        draw_comparison(self.title, self.rows, self.curves, self.winner, targets).savefig(folder / "comparison.png")

    def publish(self, run_id: str, out: Path | None, lead: str = "") -> None:
        """On the run, and in `out`. `lead` is Markdown, for the start of the run's description."""
        client = mlflow.MlflowClient()
        with tempfile.TemporaryDirectory() as folder:
            self.write(Path(folder))
            if out:
                for file in Path(folder).iterdir():
                    shutil.copyfile(file, out / file.name)
            client.log_artifacts(run_id, folder)
        # MLflow's page puts no space between a table's columns.
        text = self.markdown(gap="\N{EM SPACE}" * 2 + "\N{ZERO WIDTH SPACE}")
        client.set_tag(run_id, MLFLOW_RUN_NOTE, (lead + text)[:_MAX_DESCRIPTION])

    def _cells(self) -> tuple[list[str], list[list[str]]]:
        keys = [key for key in _COLUMNS if any(key in figures for figures in self.rows.values())]
        rows = [
            [f"{name} (winner)" if name == self.winner else name, *(cell(key, figures.get(key)) for key in keys)]
            for name, figures in self.rows.items()
        ]
        return ["method", *(_COLUMNS[key] for key in keys)], rows

    def _remarks(self) -> list[str]:
        target = "" if self.target is None else f" The target accuracy is {self.target:.1%}."
        return [f"Held out: {self.held_out}.{target}", *(line for note in self.notes for line in note.splitlines())]

    def _headline(self) -> list[str]:
        if (name := self.winner or next(iter(self.rows), None)) is None:
            return []
        figures = self.rows[name]
        shown = (key for key in _COLUMNS if figures.get(key) is not None and not key.startswith(("search", "overhead")))
        return [f"**{_plain(name)}**: " + ", ".join(f"{_COLUMNS[key]} {cell(key, figures[key])}" for key in shown)]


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
