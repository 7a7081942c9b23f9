"""What the gate keeps on a version, as JSON in its tags."""

from typing import TypeVar

import orjson
from pydantic import BaseModel

from earlycall.errors import StoredFormatError, require_format
from earlycall.registry.figures import AnyFigures, Gain
from earlycall.registry.limits import Limits


class TagRecord(BaseModel):
    format: int


class GateRecord(TagRecord):
    """What the gate saw. Format 1 lacks the margins and the gain."""

    format: int = 2
    limits: Limits
    figures: AnyFigures
    champion: int | None
    champion_figures: AnyFigures | None
    gain: Gain | None = None


class LimitsRecord(TagRecord):
    """The name's limits. Each champion carries them, so that moving the alias changes both in one write."""

    format: int = 1
    limits: Limits | None


Record = TypeVar("Record", bound=TagRecord)


def read_record(kind: type[Record], text: str, what: str) -> Record:
    """In any format up to the one that `kind` writes."""
    try:
        record = orjson.loads(text)
        require_format(what, record["format"], newest := kind.model_fields["format"].default)
        return kind.model_validate(record | {"format": newest})
    except (ValueError, KeyError, TypeError) as error:
        raise StoredFormatError(f"{what} is damaged: correct it or delete it") from error
