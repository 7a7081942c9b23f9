"""Reads tables as people save and type them: delimited text, workbooks, JSON and Parquet."""

from earlycall.trajectories.tables.cells import parse_flag
from earlycall.trajectories.tables.table import NoHeaderError, Row, Table, open_table, read_table

__all__ = ["NoHeaderError", "Row", "Table", "open_table", "parse_flag", "read_table"]
