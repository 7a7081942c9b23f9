"""The outcome table: results of runs whose trajectories are not at hand."""

import csv
import io
from pathlib import Path

from earlycall.errors import InputError
from earlycall.trajectories.tables import Table, open_table, read_table
from earlycall.trajectories.types import Outcome, Problem

COLUMNS = ("agent", "task_id", "resolved", "steps", "cost_usd")


def read_outcomes(file: Path) -> tuple[list[Outcome], list[Problem]]:
    """One outcome for each agent and task. A repeated row counts once; rows that disagree are all left out."""
    first: dict[tuple[str, str], tuple[int, Outcome]] = {}
    disputed, problems = set(), []
    for row in read_table(file, COLUMNS[:3], COLUMNS[3:]):
        try:
            key, resolved = (row.text("agent"), row.text("task_id")), row.flag("resolved")
            if resolved is None:
                raise InputError("resolved is empty, so the row is no outcome")
            outcome = Outcome(*key, resolved, row.count("steps"), row.amount("cost_usd"))
            line, earlier = first.setdefault(key, (row.line, outcome))
            if earlier.resolved != resolved:
                disputed.add(key)
                raise InputError(f"disagrees with line {line} about {key[0]} on {key[1]}: both are left out")
            if line != row.line:
                raise InputError(f"repeats line {line} ({key[0]} on {key[1]}): it counts once")
        except InputError as error:
            problems.append(Problem(file.name, row.line, str(error)))
    return [outcome for key, (_, outcome) in first.items() if key not in disputed], problems


class OutcomeTable:
    """An outcome table to add to. Rows go at the end in the table's own layout, so nothing in it is lost."""

    def __init__(self, file: Path) -> None:
        header = ",".join(COLUMNS)
        self._table = Table(header, header, ",", {name: n for n, name in enumerate(COLUMNS)}, len(COLUMNS), [])
        self._known: dict[tuple[str, str], Outcome] = {}
        self._added: list[Outcome] = []
        if file.exists():
            self._table = open_table(file, COLUMNS[:3], COLUMNS[3:])
            self._known = {(outcome.agent, outcome.task_id): outcome for outcome in read_outcomes(file)[0]}
        self._written = {(row.cells["agent"], row.cells["task_id"], row.cells["resolved"]) for row in self._table.rows}

    @property
    def changed(self) -> bool:
        return bool(self._added)

    def find(self, outcome: Outcome) -> Outcome | None:
        if (outcome.agent, outcome.task_id, str(int(outcome.resolved))) in self._written:
            return outcome  # Even if another row disputes it.
        return self._known.get((outcome.agent, outcome.task_id))

    def add(self, outcome: Outcome) -> None:
        for name in (outcome.agent, outcome.task_id):
            if name.startswith(("=", "+", "-", "@")) or not name.isprintable() or name != name.strip():
                raise InputError(f"a spreadsheet would not keep the name {name[:40]!r} as text: rename it")
        self._known[outcome.agent, outcome.task_id] = outcome
        self._added.append(outcome)

    def to_csv(self) -> bytes:
        table, stream = self._table, io.StringIO()
        writer = csv.writer(stream, delimiter=table.separator, lineterminator="\n")
        text, places = table.text.rstrip("\r\n"), dict(table.places)
        missing = [name for name in COLUMNS[3:] if name not in places]
        if missing := [name for name in missing if any(getattr(new, name) is not None for new in self._added)]:
            text = text.replace(table.header, table.separator.join([table.header, *missing]))
            places |= {name: table.width + n for n, name in enumerate(missing)}
        for outcome in self._added:
            cells = {place: getattr(outcome, name) for name, place in places.items()}
            cells[places["resolved"]] = int(outcome.resolved)
            writer.writerow(cells.get(place) for place in range(table.width + len(missing)))
        return f"{text}\n{stream.getvalue()}".encode()
