"""The experience base: a folder with a manifest and one record a line."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from earlycall.errors import InputError, StoredFormatError, require_format

FORMAT_VERSION = 1
MANIFEST = "experience.json"
RECORDS = "records.jsonl"


class Experience(BaseModel):
    """What one resolved run teaches."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    task_id: str
    agent: str
    rollout: str
    issue_digest: str
    """Recognises the task when it comes back under another id."""
    abstract: str = Field(min_length=1)
    summary: str = Field(min_length=1)
    result: Literal["pass"] = "pass"
    confidence: float = Field(ge=0, le=100)
    reason: str
    distiller: str

    @property
    def key(self) -> tuple[str, str, str]:
        return self.task_id, self.agent, self.rollout

    def render(self) -> str:
        """The text for a prompt."""
        return (
            "<experience>\n"
            "A similar issue was resolved before. Use what applies; it is not the issue that you are working on.\n"
            f"Issue: {self.abstract}\n"
            f"What was done:\n{self.summary}\n"
            f"Result: {self.result}, rated {self.confidence:.0f} of 100. {self.reason}\n"
            "</experience>"
        )


class ExperienceBase:
    def __init__(self, records: Iterable[Experience]) -> None:
        self.records = tuple(sorted(records, key=lambda record: record.key))

    @property
    def version(self) -> str:
        """A hash of the content, whatever the order in which it was distilled."""
        content = orjson.dumps([record.model_dump() for record in self.records], option=orjson.OPT_SORT_KEYS)
        return hashlib.sha256(content).hexdigest()[:12]

    @classmethod
    def load(cls, folder: Path | str) -> "ExperienceBase":
        folder = Path(folder)
        _check_manifest(folder)
        records = []
        for number, line in enumerate((folder / RECORDS).read_bytes().splitlines(keepends=True), 1):
            if line.isspace():
                continue
            try:
                records.append(Experience.model_validate_json(line.removeprefix(b"\xef\xbb\xbf")))
            except ValidationError as error:
                cause = error.errors()[0]
                if cause["type"] == "json_invalid" and not line.endswith(b"\n"):
                    break  # A build was killed in mid-write. The next build distils that run again.
                where = "".join(f"{name}: " for name in cause["loc"])
                raise StoredFormatError(
                    f"{folder / RECORDS} is damaged at line {number} ({where}{cause['msg']}): mend or delete that line"
                ) from error
        return cls(records)

    def save(self, folder: Path | str) -> None:
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        # The manifest comes last, so a folder that has one is whole.
        _replace(folder / RECORDS, b"".join(map(to_line, self.records)))
        _replace(folder / MANIFEST, orjson.dumps({"format_version": FORMAT_VERSION}) + b"\n")


def to_line(record: Experience) -> bytes:
    return record.model_dump_json().encode() + b"\n"


def digest_issue(issue: str) -> str:
    return hashlib.sha256(" ".join(issue.casefold().split()).encode(errors="replace")).hexdigest()[:16]


def _replace(file: Path, content: bytes) -> None:
    partial = file.with_name(f".{file.name}.partial")
    partial.write_bytes(content)
    partial.replace(file)


def _check_manifest(folder: Path) -> None:
    manifest = folder / MANIFEST
    if not manifest.is_file():
        raise InputError(f"{folder} is not an experience base, as it has no {MANIFEST}: run `earlycall eet build`")
    try:
        version = orjson.loads(manifest.read_bytes())["format_version"]
    except (orjson.JSONDecodeError, KeyError, TypeError) as error:
        raise StoredFormatError(f"{manifest} is damaged: it should hold a format_version") from error
    require_format(str(manifest), version, FORMAT_VERSION)
    if not (folder / RECORDS).is_file():
        raise StoredFormatError(f"{folder} is damaged: {RECORDS} is missing")
