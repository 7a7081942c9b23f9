"""Reads a message list that grows, so that each look costs only what has changed since the last."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from earlycall.errors import InputError
from earlycall.trajectories.messages import check_length, reply_places, split_messages, to_step
from earlycall.trajectories.types import Step

Convert = Callable[[Sequence[Any]], list[dict[str, Any]]]

_BILLS = ("usage", "response")
"""No decision reads these, and they are the deepest parts of a message, so an edit inside one is not looked for."""


def plain_messages(messages: Sequence[Any]) -> list[dict[str, Any]]:
    """Loops often append the OpenAI SDK's reply object as it is."""
    return [m.model_dump(mode="json", exclude_none=True) if isinstance(m, BaseModel) else m for m in messages]


class Transcript:
    """After `read(messages)`, `prompt` and `steps` are those of `split_messages(convert(messages))`.

    That holds when earlier messages were replaced, dropped, or edited in place outside their usage. `convert`
    turns a harness's own messages into OpenAI chat messages; it is given a reply and what follows it, up to the
    next reply. One thread at a time.
    """

    def __init__(self, convert: Convert = plain_messages) -> None:
        self._convert = convert
        self.messages: list[dict[str, Any]] = []
        self.prompt = ""
        self.steps: list[Step] = []
        self.starts: list[int] = []
        """Where in `messages` each step starts."""
        self.revision = 0
        """Rises when the prompt or a step that had been read changes. While it stays, steps were only added."""
        self._given = _Snapshot()
        # Where each turn starts, in what was given and in `messages`. The first is the opening, before any reply.
        self._turns, self._turn_starts = [0], [0]

    def read(self, messages: Sequence[Any]) -> int:
        """Returns how many of the earlier steps still stand. After an InputError, nothing has changed."""
        if not isinstance(messages, list):
            if isinstance(messages, str | bytes) or not isinstance(messages, Sequence):
                raise InputError("messages must be a list")
            messages = list(messages)
        same = self._given.shared_with(messages)
        if 0 < same == len(self._given) < len(messages) and _is_reply(messages[same]):
            turn, first, offset = len(self._turns), same, len(self.messages)
        else:  # The turn before the first change is read again, since what follows may add to its feedback.
            turn = max(bisect_left(self._turns, same) - 1, 0)
            first, offset = self._turns[turn], self._turn_starts[turn]
        turns = [first, *(place for place in range(first + 1, len(messages)) if _is_reply(messages[place]))]
        new: list[dict[str, Any]] = []
        turn_starts = []
        for start, end in pairwise([*turns, len(messages)]):
            turn_starts.append(offset + len(new))
            new += self._convert(messages[start:end])
        places, kept = reply_places(new, offset), bisect_left(self.starts, offset)
        check_length(kept + len(places))
        bounds = [*places, len(new)]
        prompt = self.prompt if turn else split_messages(new[: bounds[0]])[0]
        steps = [to_step(new[start:end]) for start, end in pairwise(bounds)]

        self._given.take(messages, same)
        standing = kept + _shared(self.steps[kept:], steps) if prompt == self.prompt else 0
        self.revision += standing < len(self.steps) or prompt != self.prompt
        self.prompt, self.steps[kept:], self.messages[offset:] = prompt, steps, new
        self.starts[kept:] = [offset + place for place in places]
        self._turns[turn:], self._turn_starts[turn:] = turns, turn_starts
        return standing

    def messages_after(self, steps: int) -> list[dict[str, Any]]:
        return self.messages[self.starts[steps] :] if steps < len(self.starts) else []


class _Snapshot:
    """Copies of the containers, which share their text with the originals: comparing the two reads no text."""

    def __init__(self) -> None:
        self._copies: list[Any] = []
        # A pydantic object's own `==` is slow, so the object is kept, and its fields are compared with a copy.
        self._objects: list[BaseModel] = []
        self._fields: list[Any] = []
        self._owners: list[int] = []

    def __len__(self) -> int:
        return len(self._copies)

    def shared_with(self, messages: list[Any]) -> int:
        """How many messages at the start are as they were."""
        same = _shared(self._copies, messages)
        intact = _shared(self._fields, list(map(vars, self._objects)))
        return min(same, self._owners[intact]) if intact < len(self._owners) else same

    def take(self, messages: list[Any], same: int) -> None:
        objects = bisect_left(self._owners, same)
        del self._copies[same:], self._objects[objects:], self._fields[objects:], self._owners[objects:]
        for message in messages[same:]:
            try:
                self._copies.append(self._copy(message))
            except RecursionError:
                self._copies.append(object())  # Equal to nothing, so it is read again each time.

    def _copy(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if type(v) is str or k in _BILLS else self._copy(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self._copy(each) for each in value]
        if isinstance(value, tuple):
            return tuple(self._copy(each) for each in value)
        if isinstance(value, BaseModel):
            fields = self._copy(vars(value))
            self._objects.append(value)
            self._fields.append(fields)
            self._owners.append(len(self._copies))
        return value


def _shared(old: list[Any], new: list[Any]) -> int:
    """The length of the start that two lists have in common."""
    try:
        if old == new[: len(old)]:
            return len(old)
        return next((place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))
    except (ValueError, RecursionError):  # An array in a message has no plain `==`.
        return 0


def _is_reply(message: Any) -> bool:
    if isinstance(message, dict):
        return message.get("role") == "assistant" or message.get("object") == "response"
    return getattr(message, "role", None) == "assistant"
