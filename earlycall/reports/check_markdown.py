"""A check as GitHub's Markdown. Users' text goes in code spans, where no link, mention or markup is live."""

import re
from collections.abc import Sequence

from earlycall.planning import Flip
from earlycall.reports.check import CheckReport, describe_drop

_ROWS = 100
_LONGEST_NAME = 120
"""Together these keep the page within the 65,536 characters of a pull request's comment."""


def as_markdown(report: CheckReport) -> str:
    found = report.findings
    named = {"Agent": report.agent, "Benchmark": report.benchmark, "Baseline": report.baseline}
    parts = [
        f"## earlycall check: {report.headline}",
        "\n".join(
            [*(f"- {_plain(line)}" for line in report.figures), *(f"- {k}: {_code(v)}" for k, v in named.items() if v)]
        ),
    ]
    if found.categories:
        drops = (f"- {_code(drop.category)}: {_plain(describe_drop(drop))}" for drop in found.categories[:20])
        parts += ["### Categories that dropped beyond chance", "\n".join(drops)]
    parts += _flips("Tasks that broke", found.broke) + _flips("Tasks that were fixed", found.fixed)
    if found.broke or found.fixed:
        parts.append("Only the tasks that were run are listed. Some flip by luck in any rerun.")
    parts += [_plain(note) for note in found.notes if report.has_results]
    if report.ungraded:
        parts += [
            "### Runs with no grade",
            "\n".join(f"    {_printable(line)[:1000]}" for line in report.ungraded[:10]),
        ]
    return "\n\n".join([*filter(None, parts), report.terms]) + "\n"


def _flips(heading: str, flips: Sequence[Flip]) -> list[str]:
    if not flips:
        return []
    rows = ["| Task | Category | Baseline | Now |", "| --- | --- | ---: | ---: |"]
    for flip in flips[:_ROWS]:
        cells = _code(flip.task_id), _code(flip.category or ""), f"{flip.before:.2g}", f"{flip.after:.2g}"
        rows.append(f"| {' | '.join(cell.replace('|', chr(92) + '|') for cell in cells)} |")
    rest = f"And {len(flips) - _ROWS:,} more, which `--json` lists." if flips[_ROWS:] else ""
    return [f"### {heading} ({len(flips):,})", "\n".join(rows), rest]


def _code(text: str) -> str:
    text = _printable(text if len(text) <= _LONGEST_NAME else f"{text[:_LONGEST_NAME]}...").strip()
    text = text.replace("\\|", "\\ |")  # Or the backslash would undo a table's escape of the bar.
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text else ""


def _plain(sentence: str) -> str:
    """Ours, but two dollar signs would make a formula."""
    return re.sub(r"([$<*_\[`\\])", r"\\\1", _printable(sentence))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
