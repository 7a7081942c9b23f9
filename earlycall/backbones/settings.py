"""A backbone's parameters: checked when they are given, and stored beside its weights."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from earlycall.errors import InputError, StoredFormatError, require_format

FORMAT = 1
HEADER = "backbone.json"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, parameters: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(parameters)
        except ValidationError as error:
            causes = "; ".join(f"{'.'.join(map(str, item['loc']))}: {item['msg']}" for item in error.errors())
            raise InputError(f"bad backbone parameters ({causes}). It takes {', '.join(cls.model_fields)}") from error


def write_header(folder: Path, header: Mapping[str, Any]) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    (folder / HEADER).write_bytes(orjson.dumps({"format": FORMAT, **header}, option=options))


@contextmanager
def stored_header(folder: Path) -> Iterator[dict[str, Any]]:
    with reading(folder / HEADER) as file:
        header = orjson.loads(file.read_bytes())
        require_format(str(file), header["format"], FORMAT)
        yield header


@contextmanager
def reading(file: Path, *library_errors: type[Exception]) -> Iterator[Path]:
    """Names the file when it turns out to be missing or damaged."""
    faults: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile)
    try:
        yield file
    except faults + library_errors as error:
        raise StoredFormatError(f"{file} is missing or damaged ({error}): restore it, or train again") from error
