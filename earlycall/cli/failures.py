"""Puts a failure that is not a bug of ours into one line."""

import sqlite3

from earlycall.errors import EarlycallError


def cause_of(error: BaseException) -> str | None:
    """None for a bug, which deserves its traceback."""
    from pydantic import ValidationError

    if isinstance(error, EarlycallError):
        return str(error)
    if isinstance(error, ValidationError):
        return "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
    found: BaseException | None = error
    while found:  # MLflow and SQLAlchemy wrap what the system told them.
        if isinstance(found, OSError):
            where = f"{found.filename}: " if found.filename else ""
            return where + (found.strerror or _one_line(found))
        if isinstance(found, sqlite3.OperationalError):
            return f"a SQLite database cannot be used: {found}"
        if isinstance(found, MemoryError):
            return "out of memory"
        found = found.__cause__
    return None


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__
