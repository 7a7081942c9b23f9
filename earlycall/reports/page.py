"""A report as one HTML page that needs no other file."""

import base64
import io
from importlib.resources import files
from pathlib import Path

import numpy as np
from jinja2 import Environment, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from earlycall.errors import InputError
from earlycall.harnesses.marks import in_sentences
from earlycall.ledger.entry import Status
from earlycall.reports import text as report_text
from earlycall.reports.report import AgentReport, Report
from earlycall.stopping.decision import Action

_PASS, _FAIL, _PLAIN, _GREY = "#0072b2", "#d55e00", "#222222", "#b8b8b8"


def write_page(report: Report, file: Path) -> None:
    if file.exists() and file.suffix.lower() not in (".html", ".htm"):  # A slip here could overwrite the ledger.
        raise InputError(f"{file} exists and is not a page: give a name that ends in .html")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(render_page(report), encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error


def render_page(report: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.globals |= {"text": report_text, "in_sentences": in_sentences}
    template = environment.from_string(files("earlycall.reports").joinpath("page.html").read_text("utf-8"))
    names = report_text.distinct_names(report)
    sections = [
        (name, agent, _stops(agent), _progress(agent)) for name, agent in zip(names, report.agents, strict=True)
    ]
    return template.render(report=report, sections=sections, scores=_scores(report))


def _scores(report: Report) -> str | None:
    rows = []
    for name, agent in zip(report_text.distinct_names(report), report.agents, strict=True):
        if agent.score.graded or agent.score.halted:
            rows.append((name if len(name) < 45 else f"{name[:42]}...", agent.score, _PASS))
            if agent.shadow:
                rows.append(("had it been halted", agent.shadow.score, "#777777"))
    if not rows:
        return None
    axes = _axes("Resolve rate and its 95% interval", 10, 0.9 + 0.5 * len(rows))
    for place, (_, score, colour) in enumerate(rows):
        axes.plot([score.low, score.high], [place, place], color=colour, linewidth=3)
        axes.plot(score.estimate, place, "o", color=colour, markersize=8, clip_on=False)
        axes.annotate(f"{score.estimate:.1%}", (score.estimate, place), (0, 7), textcoords="offset points", ha="center")
    axes.set_yticks(range(len(rows)), [row[0] for row in rows], parse_math=False)
    low, high = min(row[1].low for row in rows), max(row[1].high for row in rows)
    axes.set(xlim=(max(low - 0.1, 0), min(high + 0.1, 1)), ylim=(len(rows) - 0.5, -0.8))
    axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return _data_uri(axes)


def _stops(agent: AgentReport) -> str | None:
    called = [run for run in agent.runs if run.action is Action.HALT]
    if not called:
        return None
    axes = _axes("Where the model called a halt", 5, 3.2)
    sides = [[run.stop_step or 0 for run in called if run.predicted is side] for side in (True, False)]
    last = max(*sides[0], *sides[1], 4)
    width = last // 40 + 1
    edges = [-0.5, *np.arange(0.5, last + width, width)]  # Step 0 has a bar of its own.
    axes.hist(sides, edges, stacked=True, rwidth=0.85, color=[_PASS, _FAIL], label=["to pass", "to fail"])
    axes.set(xlabel="Steps taken (0: the task is skipped)", ylabel="Runs")
    axes.legend(title="Predicted", frameon=False)
    return _counted(axes)


def _progress(agent: AgentReport) -> str:
    axes = _axes("Runs, in the order they started", 5, 3.2)
    kinds = [
        "predicted to pass" if run.status is Status.HALTED and run.predicted
        else "predicted to fail" if run.status is Status.HALTED
        else {True: "passed", False: "failed", None: "no grade"}[run.resolved]
        for run in agent.runs
    ]  # fmt: skip
    colours = {
        "passed": _PASS,
        "predicted to pass": "#9ccbe6",
        "no grade": _GREY,
        "predicted to fail": "#f2bd94",
        "failed": _FAIL,
    }
    shown = [kind for kind in colours if kind in kinds]
    counts = [np.cumsum([0, *(kind == wanted for kind in kinds)]) for wanted in shown]
    axes.stackplot(range(len(kinds) + 1), counts, labels=shown, colors=[colours[kind] for kind in shown])
    axes.set(xlabel="Runs started", ylabel="Runs", xlim=(0, len(kinds)))
    axes.legend(loc="upper left", frameon=False, reverse=True)
    return _counted(axes)


def _axes(title: str, width: float, height: float) -> Axes:
    axes = Figure(figsize=(width, height), layout="constrained").subplots()
    axes.set_title(title, loc="left", color=_PLAIN, fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _counted(axes: Axes) -> str:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(nbins=6, integer=True, steps=[1, 2, 5, 10]))
    return _data_uri(axes)


def _data_uri(axes: Axes) -> str:
    image = io.BytesIO()
    axes.figure.savefig(image, format="svg", metadata={"Date": None})  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
