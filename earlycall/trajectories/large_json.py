"""Reads a JSON document that is too large to parse at once, one run at a time."""

import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from earlycall.errors import InputError
from earlycall.trajectories import files
from earlycall.trajectories.json_text import check_size, too_deep

RUN_LISTS = ("samples", "simulations")
"""Where Inspect and tau2-bench keep a job's runs, after what they have in common."""

_PIECE = 1 << 20
_SPACE = re.compile(r"\s*")
_DECODER = json.JSONDecoder()


def values(file: Path) -> Iterator[Any]:
    """The items of an array. An object comes once for each item of its list of runs, with only that item in it."""
    with io.TextIOWrapper(files.open_binary(file), encoding="utf-8-sig", errors="replace") as stream:
        text = _Text(stream)
        while mark := text.peek():
            if mark == "[":
                yield from text.items()
            else:
                yield from _split(text)


def _split(text: "_Text") -> Iterator[dict[str, Any]]:
    common: dict[str, Any] = {}
    start, has_runs = text.place, False
    for _ in text.members("{", "}"):
        key = str(text.value())
        text.take(":")
        if key in RUN_LISTS and text.peek() == "[":
            has_runs = True
            yield from (common | {key: [item]} for item in text.items())
        elif has_runs:
            text.value()
        else:
            common[key] = text.value(text.place - start)
    if not has_runs:
        yield common


class _Text:
    def __init__(self, stream: IO[str]) -> None:
        self._stream, self._text, self._at, self._dropped = stream, "", 0, 0

    @property
    def place(self) -> int:
        return self._dropped + self._at

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._at = _SPACE.match(self._text, self._at).end()  # type: ignore[union-attr]
            if self._at < len(self._text) or not self._read(_PIECE):
                return self._text[self._at : self._at + 1]

    def take(self, mark: str) -> None:
        if (found := self.peek()) != mark:
            raise InputError(
                f"the JSON is not valid at character {self.place + 1:,}" if found else "the JSON is cut short"
            )
        self._at += 1

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member, for the caller to read it."""
        self.take(opening)
        while self.peek() != closing:
            yield
            if self.peek() != closing:
                self.take(",")
        self.take(closing)

    def items(self) -> Iterator[Any]:
        return (self.value() for _ in self.members("[", "]"))

    def value(self, used: int = 0) -> Any:
        """`used` characters of the limit are taken already."""
        self.peek()
        while True:
            value, size = self._parsed()
            held = len(self._text) - self._at
            if (size or held) + used > files.MAX_BYTES:
                raise files.too_large("a run in the file")
            if size and (size < held or not self._read(_PIECE)):  # A number may go on in the next piece.
                check_size(self._text[self._at : self._at + size].encode(errors="replace"))
                self._at += size
                return value
            if not size and not self._read(min(max(_PIECE, 3 * held), files.MAX_BYTES + 1 - held)):
                raise InputError(f"the JSON is cut short, or not valid after character {self.place:,}")

    def _parsed(self) -> tuple[Any, int]:
        """A value and its length, which is 0 if the text so far holds none."""
        if self._at == 0 and len(self._text) > 8 * _PIECE:  # Before the parser spends memory on it.
            check_size(self._text.encode(errors="replace"))
        try:
            value, end = _DECODER.raw_decode(self._text, self._at)
        except ValueError:
            return None, 0
        except RecursionError as error:
            raise too_deep() from error
        return value, end - self._at

    def _read(self, size: int) -> bool:
        more = self._stream.read(size)
        self._dropped, self._text, self._at = self.place, self._text[self._at :] + more, 0
        if self._dropped > files.MAX_STREAM_BYTES:
            raise files.too_large("the file", files.MAX_STREAM_BYTES)
        return bool(more)
