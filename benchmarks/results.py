"""Regenerates docs/results.md and its plot from real runs.

    python benchmarks/results.py ../shared/data [--keep DIR]

With --keep, each evaluation's files stay in DIR, and those already there are not run again.
"""

import argparse
import json
import tempfile
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import polars as pl
from matplotlib.figure import Figure

from earlycall.experiments.progress import Narrator
from earlycall.experiments.replay.evaluation import Experiment, evaluate
from earlycall.experiments.replay.given_scores import measure_scores
from earlycall.experiments.tracking.files import write_evaluation
from earlycall.experiments.tracking.plots import draw_savings
from earlycall.experiments.tracking.results import MetricsFile, Target, figures_table, sources_table, targets_table
from earlycall.stopping.dataset import Dataset
from earlycall.stopping.settings import Recipe
from earlycall.trajectories.folder import BenchmarkFolder

DOCS = Path(__file__).parents[1] / "docs"
SWE, TERMINAL, TOOLS = "swe-bench-verified", "terminal-bench", "toolathlon"
RUN_KEY = ["agent", "task_id", "rollout"]
ROWS = {
    "SWE-bench, outcome table alone (17 models)": (SWE, "outcomes", "new-agent", Target(0.45, 0.95, 1.0)),
    "SWE-bench, whole folder": (SWE, "whole", "new-agent", Target(0.55, 0.95, 1.1)),
    "SWE-bench, runs alone": (SWE, "runs", "new-agent", Target(0.45, 0.95, 1.1)),
    "Terminal-Bench": (TERMINAL, "whole", "new-agent", Target(0.35, 0.92, 1.5)),
    "Toolathlon": (TOOLS, "whole", "new-agent", Target(0.30, 0.94, 1.0)),
    "SWE-bench, runs alone, new tasks": (SWE, "runs", "new-task", Target(0.12, 0.95)),
}
CHEAP_BASELINES = ("history", "step-cap", "repeated-action", "random-subset")


class Bench:
    def __init__(self, data: Path, keep: Path) -> None:
        self.data, self.keep, self.narrate = data, keep, Narrator()
        self.whole = cache(lambda name: self.narrate.load(data / name, text=True))

    def authors_scores(self, name: str) -> pl.DataFrame:
        return pl.read_parquet(self.data / "reference-scores" / f"{name}.parquet")

    def dataset(self, name: str, part: str) -> Dataset:
        if part == "outcomes":
            return Dataset.of(BenchmarkFolder(self.data / name), [], text=False)
        whole = self.whole(name)
        if part == "authors":
            scored = self.authors_scores(name).select(RUN_KEY)
            return replace(whole, runs=whole.runs.join(scored, on=RUN_KEY, how="semi", maintain_order="left"))
        return whole.without_outcomes() if part == "runs" else whole

    def run(self, name: str, part: str, protocol: str, baselines: tuple[str, ...] = (), **recipe: Any) -> MetricsFile:
        folder = self.keep / "_".join([name, part, protocol, *map(str, recipe.values())])
        if not (folder / "metrics.json").is_file():
            self.narrate(folder.name)
            settings = Recipe(**{key.removeprefix("recipe_"): value for key, value in recipe.items()})
            orders = 1 if settings.name == "paper" else 20
            experiment = Experiment(recipe=settings, protocol=protocol, baselines=baselines, orders=orders)
            write_evaluation(evaluate(self.dataset(name, part), experiment), experiment.model_dump(), folder)
        return json.loads((folder / "metrics.json").read_text())

    def paper(self, name: str, protocol: str = "new-agent", part: str = "whole") -> MetricsFile:
        return self.run(name, part, protocol, recipe_name="paper")

    def authors_table(self, name: str) -> list[Any]:
        runs = pl.read_csv(self.data / "index.csv", schema_overrides={"rollout": pl.String, "task_id": pl.String})
        runs = runs.filter(benchmark=name).with_columns(pl.col("resolved").cast(pl.Boolean))
        return measure_scores(self.authors_scores(name), runs)


def by_threshold(curve: list[Any]) -> dict[str, MetricsFile]:
    return {f"{row['threshold']:.2f}": row for row in curve}


def measure(bench: Bench) -> dict[str, Any]:
    rows, comparisons = {}, {}
    for label, (name, part, protocol, target) in ROWS.items():
        metrics = bench.run(name, part, protocol, CHEAP_BASELINES, accuracy=target.accuracy)
        accuracies = [agent["accuracy"] for agent in metrics["agents"].values() if agent["accuracy"] is not None]
        rows[label] = {**metrics, "lowest_agent_accuracy": min(accuracies, default=None)}
        paper = {} if part == "outcomes" else {"paper recipe": bench.paper(name, protocol)}
        comparisons[label] = {"default recipe": metrics, **paper, **metrics["baselines"]}
    arrivals = {"8 runs late": next(iter(rows.values()))} | {
        label: bench.run(SWE, "outcomes", "new-agent", grades=grades)
        for label, grades in (("after a pilot of 50", "pilot"), ("at the end", "end"))
    }
    new_tasks = {}
    for name, accuracy in ((TERMINAL, 0.92), (TOOLS, 0.94)):
        new_tasks[f"{name}, default recipe at {accuracy}"] = bench.run(name, "whole", "new-task", accuracy=accuracy)
        new_tasks[f"{name}, paper recipe"] = bench.paper(name, "new-task")
    return {
        "rows": rows,
        "comparisons": comparisons,
        "arrivals": arrivals,
        "new_tasks": new_tasks,
        "paper": {name: by_threshold(bench.paper(name)["curve"]) for name in (SWE, TERMINAL, TOOLS)},
        "ours_on_authors_runs": by_threshold(bench.paper(SWE, part="authors")["curve"]),
        "another_seed": by_threshold(bench.run(SWE, "authors", "new-agent", recipe_name="paper", seed=1)["curve"]),
        "authors": {name: by_threshold(bench.authors_table(name)) for name in (SWE, TOOLS)},
    }


def draw(comparisons: dict[str, dict[str, MetricsFile]], file: Path) -> None:
    figure = Figure(figsize=(12, 4), dpi=100, layout="constrained")
    for axes, label in zip(
        figure.subplots(1, 3), ("SWE-bench, whole folder", "Terminal-Bench", "Toolathlon"), strict=True
    ):
        methods = comparisons[label]
        default, paper = methods["default recipe"], methods["paper recipe"]
        curves = {"default recipe": default["curve"], "paper recipe": paper["curve"], **default["baseline_curves"]}
        draw_savings(axes, curves, {name: dict(methods[name]) for name in curves}, default["target_accuracy"])
        axes.set_title(label)
    figure.savefig(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(Bench(arguments.data, arguments.keep or Path(scratch)))
    template = jinja2.Template(Path(__file__).with_name("results.md.jinja").read_text(), keep_trailing_newline=True)
    targets = targets_table({label: (ROWS[label][3], metrics) for label, metrics in found["rows"].items()})
    page = template.render(**found, targets=targets, sources=sources_table(found["rows"]), table=figures_table)
    (DOCS / "results.md").write_text(page)
    (DOCS / "images").mkdir(exist_ok=True)
    draw(found["comparisons"], DOCS / "images" / "savings.png")
    print(targets)


if __name__ == "__main__":
    main()
