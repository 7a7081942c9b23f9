"""Reads tables as spreadsheets save them: any usual separator, loose headers, empty rows, a title on top."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from earlycall.errors import InputError
from earlycall.trajectories.files import READ_ERRORS, read_whole

HEADER_WITHIN = 30
_SEPARATORS = ",;\t|"
_OTHER_NAMES = {"task_id": ("instance_id", "task", "task_name"), "rollout": ("epoch", "trial"), "cost_usd": ("cost",)}
_TRUE = ("true", "t", "yes", "y", "pass", "passed", "resolved")
_FALSE = ("false", "f", "no", "n", "fail", "failed", "unresolved")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.'\s])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+")
"""Thousands marks are unambiguous where another mark sets off the fraction."""
_EMPTY = ("", "null", "none", "na", "n/a", "#n/a", "nan", "-")


def parse_flag(column: str, text: str) -> bool | None:
    value = text.lower()
    if value in _TRUE or re.fullmatch(r"1([.,]0{1,2})?", value):
        return True
    if value in _FALSE or re.fullmatch(r"0([.,]0+)?", value):
        return False
    if value in _EMPTY:
        return None
    raise InputError(f"{column} is {text[:40]!r}: write true or false, 1 or 0, yes or no, or nothing")


@dataclass(frozen=True, slots=True)
class Row:
    """Cells by column name, stripped; an absent cell is empty. The methods raise InputError for a bad cell."""

    line: int
    cells: dict[str, str]
    fault: str = ""

    def __getitem__(self, column: str) -> str:
        if self.fault:
            raise InputError(self.fault)
        return self.cells[column]

    def text(self, column: str) -> str:
        if not self[column]:
            raise InputError(f"{column} is empty")
        return self[column]

    def flag(self, column: str) -> bool | None:
        return parse_flag(column, self[column])

    def amount(self, column: str) -> float | None:
        value = self[column].strip("$ \N{NO-BREAK SPACE}")
        if value.lower() in _EMPTY:
            return None
        if grouped := _GROUPED.fullmatch(value):
            value = value.replace(grouped["mark"], "")
        if re.fullmatch(r"[1-9]\d{0,2},\d{3}", value):
            raise InputError(f"{column} is {value!r}, which could be thousands or a fraction: write it with no comma")
        if not re.fullmatch(r"(\d{1,15}([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", value):
            raise InputError(f"{column} is {value[:40]!r}: write a plain number that is not negative, or nothing")
        return float(value.replace(",", "."))

    def count(self, column: str) -> int | None:
        if re.fullmatch(r"[1-9]\d{0,2}([, \N{NO-BREAK SPACE}]\d{3}){1,3}", self[column]):
            return int(re.sub(r"\D", "", self[column]))
        value = self.amount(column)
        if value is not None and (not value.is_integer() or re.fullmatch(r"[1-9]\d{0,2}\.000", self[column])):
            raise InputError(f"{column} is {self[column][:40]!r}: write a whole number in digits alone, or nothing")
        return None if value is None else int(value)


@dataclass(frozen=True, slots=True)
class Table:
    text: str
    header: str
    separator: str
    places: dict[str, int]
    """Where each wanted column that the header has stands."""
    width: int
    rows: list[Row]


def read_table(path: Path | str, required: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The rows below the first line that names every required column. Other columns are left out."""
    return open_table(path, required, optional).rows


def open_table(path: Path | str, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    try:
        text = read_whole(Path(path)).decode("utf-8-sig")
        for separator in _SEPARATORS:
            rows = _split(text, separator)
            for line, cells in islice(rows, HEADER_WITHIN):
                columns = _columns(cells, (*required, *optional))
                if all(name in columns for name in required):
                    places = {name: found[0] for name, found in columns.items()}
                    header = next(islice(io.StringIO(text, newline=""), line - 1, None)).rstrip("\r\n")
                    body = list(_body(rows, cells, columns, optional))
                    return Table(text, header, separator, places, len(cells), body)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text: save it as 'CSV UTF-8'") from error
    except (*READ_ERRORS, csv.Error, InputError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    raise InputError(f"{path} has no header with the columns {', '.join(required)} in its first {HEADER_WITHIN} rows")


def _split(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader, line = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True), 1
    for cells in reader:
        if any(stripped := [cell.strip() for cell in cells]):
            yield line, stripped
        line = reader.line_num + 1


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _columns(header: list[str], wanted: Sequence[str]) -> dict[str, list[int]]:
    found = {}
    for name in wanted:
        for spelling in (name, *_OTHER_NAMES.get(name, ())):
            if places := [place for place, cell in enumerate(header) if _plain(cell) == _plain(spelling)]:
                found[name] = places
                break
    return found


def _body(
    rows: Iterator[tuple[int, list[str]]], header: list[str], columns: dict[str, list[int]], optional: Sequence[str]
) -> Iterator[Row]:
    if repeated := [name for name, places in columns.items() if len(places) > 1]:
        raise InputError(f"the header has the column {repeated[0]} twice: remove one")
    for line, cells in rows:
        if cells == header:  # Tables that were joined end to end repeat it.
            continue
        values = {name: cells[place] if place < len(cells) else "" for name, (place,) in columns.items()}
        fault = ""
        if any(cells[len(header) :]):
            fault = f"the row has {len(cells)} cells and the header {len(header)}: quote a cell that has the separator"
        elif any("\n" in value for value in values.values()):
            fault = "a cell runs over several lines: close its quotation mark"
        yield Row(line, dict.fromkeys(optional, "") | values, fault)
