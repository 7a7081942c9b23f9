"""A list of tasks to score, as people write one."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from earlycall.errors import InputError
from earlycall.trajectories import files
from earlycall.trajectories.documents import is_document, load, records
from earlycall.trajectories.tables import NoHeaderError, read_table, workbook
from earlycall.trajectories.tables.delimited import Line, long_cells, split_rows, text_lines
from earlycall.trajectories.tables.results import rollout_name
from earlycall.trajectories.tables.table import WORKBOOKS

__all__ = ["ListedTask", "read_task_list"]


class ListedTask(NamedTuple):
    task_id: str
    rollout: str | None = None
    category: str | None = None


def read_task_list(path: Path | str) -> list[ListedTask]:
    """Any table with a task column, a JSON list of ids, or an id on each line and perhaps a tab and its rollout.

    A repeat counts once. A row that cannot be read raises InputError, as the score would be of other tasks without it.
    """
    file, found = Path(path), None
    with suppress(NoHeaderError):
        found = _from_table(file)
    try:
        found = _from_list(file) if found is None else found
    except files.READ_ERRORS as error:
        raise InputError(f"{file} cannot be read: {error}") from error
    if not found:
        raise InputError(f"{file} lists no task")
    return list({task[:2]: task for task in found}.values())


def _from_table(file: Path) -> list[ListedTask]:
    tasks = []
    for row in read_table(file, ("task_id",), ("rollout", "category")):
        try:
            tasks.append(ListedTask(row.text("task_id"), rollout_name(row["rollout"]), row["category"] or None))
        except InputError as error:
            raise InputError(f"{file}:{row.line}: {error}") from error
    return tasks


def _from_list(file: Path) -> list[ListedTask]:
    if is_document(file) or file.suffix.lower() == ".json":
        ids = [record.value for record in records(file)] if is_document(file) else load(file)
        if not isinstance(ids, list) or not all(type(task_id) in (str, int) for task_id in ids):
            raise InputError(f"{file} is neither a list of task ids nor records with a task_id")
        return [ListedTask(str(task_id)) for task_id in ids]
    if file.suffix.lower() in WORKBOOKS:
        lines = [line for sheet in workbook.sheets(file) for line in sheet]
    else:
        with long_cells():
            lines = list(split_rows(text_lines(file), "\t", lambda cells: True))
    return [task for line in lines if (task := _from_line(file, line))]


def _from_line(file: Path, line: Line) -> ListedTask | None:
    cells = [text for cell in line.cells if (text := cell.strip().rstrip(",;"))]
    if not cells or cells[0].startswith("#"):
        return None
    if len(cells) > 2 or "," in cells[0] or ";" in cells[0]:
        raise InputError(f"{file}:{line.number}: write one task id on each line, or give the table a task_id header")
    return ListedTask(cells[0], rollout_name("".join(cells[1:])))
