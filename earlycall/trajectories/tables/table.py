"""Opens a table of any kind, finds its header, and keeps the wanted cells of the rows below."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from earlycall.errors import InputError
from earlycall.trajectories import files
from earlycall.trajectories.documents import Record, is_document, records
from earlycall.trajectories.tables import cells, workbook
from earlycall.trajectories.tables.delimited import SEPARATORS, Line, long_cells, split_rows, text_lines
from earlycall.trajectories.tables.header import Required, described, places_in

HEADER_WITHIN = 30
MAX_ROWS = 1_000_000
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
_GRADES = ("resolved", "reward", "score")


class NoHeaderError(InputError):
    """The file is no table with the wanted columns."""


@dataclass(slots=True)
class Row:
    """Cells by column name, stripped; an absent cell is empty. The methods raise InputError for a bad cell."""

    line: int
    cells: dict[str, str]
    fault: str = ""

    def __getitem__(self, column: str) -> str:
        if self.fault:
            raise InputError(self.fault)
        return self.cells.get(column, "")

    def text(self, column: str) -> str:
        if not (text := self[column]):
            raise InputError(f"{column} is empty")
        return text

    def flag(self, column: str) -> bool | None:
        return cells.parse_flag(column, self[column])

    def amount(self, column: str) -> float | None:
        return cells.parse_amount(column, self[column])

    def count(self, column: str) -> int | None:
        return cells.parse_count(column, self[column])


@dataclass(slots=True)
class Table:
    places: dict[str, int] = field(default_factory=dict)
    """Where each wanted column that the header has stands."""
    header: Line = field(default_factory=lambda: Line(0, []))
    separator: str = ""
    """Of delimited text."""
    sheets: int = 1
    """How many sheets of a workbook have such a table."""
    rows: list[Row] = field(default_factory=list)
    is_stored: bool = False
    """A benchmark folder's own table grows with each import, so it has no limit on rows."""

    def has_row(self, texts: list[str]) -> bool:
        """Whether these cells look like one of its rows."""
        grades = [texts[place].strip() for name, place in self.places.items() if name in _GRADES and place < len(texts)]
        if len(texts) <= max(self.places.values(), default=len(texts)):
            return False
        is_graded = any(cells.is_grade(text) or not text for text in grades)
        return is_graded if grades else len(texts) == len(self.header.cells) > 1

    def add(self, row: Row) -> None:
        if len(self.rows) == MAX_ROWS and not self.is_stored:
            raise InputError(f"it is over the limit of {MAX_ROWS:,} rows")
        self.rows.append(row)


def read_table(path: Path | str, required: Required, optional: Sequence[str] = ()) -> list[Row]:
    """The rows below the first line that names every required column. Other columns are left out."""
    return open_table(path, required, optional).rows


def open_table(path: Path | str, required: Required, optional: Sequence[str] = (), *, is_stored: bool = False) -> Table:
    file = Path(path)
    if file.suffix.lower() in OTHER_WORKBOOKS:
        raise InputError(f"{path} is a kind of workbook that is not read: save it as .xlsx or 'CSV UTF-8'")
    try:
        if file.suffix.lower() in WORKBOOKS:
            table = _from_workbook(file, required, optional)
        elif is_document(file):
            table = _from_records(records(file), required, optional)
        else:
            table = _from_text(file, required, optional, is_stored)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    except (*files.READ_ERRORS, InputError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from error
    if table is None:
        where = f"in its first {HEADER_WITHIN} rows"
        raise NoHeaderError(f"{path} has no header with the columns {described(required)} {where}")
    return table


def _from_text(file: Path, required: Required, optional: Sequence[str], is_stored: bool) -> Table | None:
    with long_cells():
        for separator in SEPARATORS:
            table = Table(separator=separator, is_stored=is_stored)
            if _fill(table, split_rows(text_lines(file), separator, table.has_row), required, optional):
                return table
    return None


def _from_workbook(file: Path, required: Required, optional: Sequence[str]) -> Table | None:
    table, places = Table(sheets=0), dict[str, int]()
    for lines in workbook.sheets(file):
        table.sheets += _fill(table, lines, required, optional)
        places |= table.places
    table.places = places
    return table if table.sheets else None


def _fill(table: Table, lines: Iterator[Line], required: Required, optional: Sequence[str]) -> bool:
    """False if there is no header."""
    filled = (line for line in lines if any(map(str.strip, line.cells)))
    for line in islice(filled, HEADER_WITHIN):
        if places := places_in(line.cells, required, optional):
            table.header, table.places = line, places
            break
    else:
        return False
    header, columns = table.header.cells, tuple(places.items())
    for number, texts, unclosed in filled:
        if texts == header or texts == [f"\ufeff{header[0]}", *header[1:]]:  # Tables joined end to end repeat it.
            continue
        values = {name: sys.intern(texts[place].strip()) for name, place in columns if place < len(texts)}
        fault = ""
        if unclosed in places.values():
            fault = "a cell runs on: close its quotation mark"
        elif "\n" in "".join(values.values()):
            fault = "a cell runs over several lines: put it on one, or close its quotation mark"
        elif table.separator and any(map(str.strip, texts[len(header) :])) and (unclosed or 0) <= max(places.values()):
            fault = f"the row has {len(texts)} cells and the header {len(header)}: quote a cell that has the separator"
        table.add(Row(number, values, fault))
    return True


def _from_records(found: Iterable[Record], required: Required, optional: Sequence[str]) -> Table | None:
    """Each record's keys are its header."""
    table, layouts = Table(), dict[tuple[str, ...], dict[str, int] | None]()
    for number, (line, value, fault) in enumerate(_unwrapped(found), 1):
        keys = tuple(value) if isinstance(value, dict) else ()
        if keys not in layouts:
            layouts[keys] = places_in(
                keys, [names for names in required if isinstance(names, str)], _all(required, optional)
            )
            table.places = (layouts[keys] or {}) | table.places
        if places := layouts[keys]:
            table.add(Row(line or number, {name: _text(value[keys[place]]) for name, place in places.items()}))
        else:
            table.add(Row(line or number, {}, fault or f"the record lacks one of {described(required)}"))
    return table if places_in(list(table.places), required) else None


def rows_within(value: Any) -> list[dict[str, Any]]:
    """The rows under a document's `results`, with the agent that the document names."""
    rows = value.get("results") if isinstance(value, dict) else None
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)) or places_in(
        list(value), ["task_id"]
    ):
        return []
    keys = list(value)
    naming = [keys[place] for place in (places_in(keys, (), ("agent", "model", "reasoning_effort")) or {}).values()]
    return [{key: value[key] for key in naming} | row for row in rows]


def _unwrapped(found: Iterable[Record]) -> Iterator[Record]:
    for record in found:
        yield from [Record(record.line, row) for row in rows_within(record.value)] or [record]


def _all(required: Required, optional: Sequence[str]) -> list[str]:
    return [*(name for names in required if not isinstance(names, str) for name in names), *optional]


def _text(value: Any) -> str:
    return "" if value is None else sys.intern(str(value).strip())
