"""EET's figures as tables for a terminal."""

from collections.abc import Mapping

from rich import box
from rich.markup import escape
from rich.table import Table

from earlycall.experience.tuning.traces import Figures

_SHARE, _CHANGE, _POINTS = "{:.1%}", "{:+.1%}", "{:+.1f} pt"
_SPEND = {
    "calls_change": ("calls", _CHANGE),
    "input_tokens_change": ("input tokens", _CHANGE),
    "output_tokens_change": ("output tokens", _CHANGE),
    "cost_usd_change": ("dollars", _CHANGE),
}
MILESTONE = {
    "runs": ("runs", "{:,}"),
    "stopped": ("stopped early", _SHARE),
    "grade_unknown": ("stopped before the last edit", _SHARE),
    "resolve_rate_change_worst": ("resolve rate, worst case", _POINTS),
    "resolve_rate_change_best": ("resolve rate, best case", _POINTS),
    **_SPEND,
}
SELECTION = {
    "tasks": ("agent and task pairs", "{:,}"),
    "candidates_offered": ("candidates recorded", "{:.2f}"),
    "candidates": ("candidates made", "{:.2f}"),
    "candidates_saved": ("candidates saved", _SHARE),
    "resolve_rate": ("resolve rate", _SHARE),
    "resolve_rate_change": ("  against making all", _POINTS),
    "resolve_rate_one": ("making one", _SHARE),
    "resolve_rate_blind": ("making as many, blindly", _SHARE),
    "resolve_rate_all": ("making all", _SHARE),
    "resolve_rate_oracle": ("oracle", _SHARE),
    **_SPEND,
}
LIVE = {
    "tasks": ("tasks", "{:,}"),
    "stopped": ("stopped early", _SHARE),
    "resolve_rate": ("resolve rate", _SHARE),
    "resolve_rate_change": ("  against the first", _POINTS),
    "p_value": ("  p (McNemar)", "{:.2f}"),
    **_SPEND,
}


def figure_table(
    title: str, rows: Mapping[str, tuple[str, str]], arms: Mapping[str, Figures], prefix: str = ""
) -> Table:
    table = Table("", title=escape(title), title_justify="left", box=box.SIMPLE_HEAD)
    for name in arms:
        table.add_column(escape(name), justify="right", overflow="fold")
    for key, (label, form) in rows.items():
        values = [figures[prefix + key] for figures in arms.values()]
        scale = 100 if form == _POINTS else 1
        table.add_row(label, *("unknown" if value is None else form.format(scale * value) for value in values))
    return table
