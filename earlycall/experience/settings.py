"""EET's thresholds."""

from pathlib import Path
from typing import Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from earlycall.errors import InputError, require_format

FORMAT_VERSION = 1


class Ranking(BaseModel):
    """Weights for choosing among the candidates of one issue. By default the highest confidence wins."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    confidence: float = 1
    length: float = 0
    edit_agreement: float = 0
    output_agreement: float = 0


class Thresholds(BaseModel):
    """The defaults are the paper's, for an LLM's scores. Every test is strict, so 100 and 0 switch a stop off."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    tau_sim: float = Field(0.15, ge=0, le=1)
    tau_gen: float = Field(90, ge=0, le=100)
    tau_upper: float = Field(90, ge=0, le=100)
    tau_lower: float = Field(40, ge=0, le=100)
    agreement: float = Field(0, ge=0, le=100)
    """The log odds that a candidate gains towards tau_upper when an earlier one is just like it."""
    ranking: Ranking = Ranking()

    @field_validator("tau_gen", "tau_upper")
    @classmethod
    def _is_a_score(cls, value: float) -> float:
        if 0 < value < 1:
            raise ValueError(f"scores run from 0 to 100, so write {100 * value:g} and not {value:g}")
        return value

    @model_validator(mode="after")
    def _is_ordered(self) -> Self:
        if self.tau_lower > self.tau_upper:
            raise ValueError("tau_lower must not be above tau_upper")
        return self

    def without_stops(self) -> "Thresholds":
        return self.model_copy(update={"tau_gen": 100, "tau_upper": 100, "tau_lower": 0})

    def save(self, file: Path | str) -> None:
        content = {"format_version": FORMAT_VERSION, **self.model_dump()}
        Path(file).write_bytes(orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))

    @classmethod
    def load(cls, file: Path | str) -> "Thresholds":
        try:
            content = orjson.loads(Path(file).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read thresholds from {file}: {error}") from error
        if not isinstance(content, dict):
            raise InputError(f'{file} must hold a JSON object, such as {{"tau_gen": 90}}')
        require_format(str(file), content.pop("format_version", 1), FORMAT_VERSION)
        return cls.model_validate(content)
