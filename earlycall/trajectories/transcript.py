"""Reads a message list that grows, so that each look costs only what has changed since the last."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from gc import get_referents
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

    That holds when earlier messages were replaced, dropped, or had values outside their usage edited. `convert`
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
    """Notes which objects each dict and list held. Text cannot change, so finding an edit only compares addresses.

    `get_referents` lists what they hold in one pass, three times as fast as comparing them with copies.
    """

    def __init__(self) -> None:
        self._messages: list[Any] = []
        self._containers: list[Any] = []
        self._held: list[Any] = []
        # Where each message's part of those two lists starts, and then their ends.
        self._container_bounds, self._held_bounds = [0], [0]

    def __len__(self) -> int:
        return len(self._messages)

    def shared_with(self, messages: list[Any]) -> int:
        """How many messages at the start are as they were."""
        same, held = _shared(self._messages, messages), get_referents(*self._containers)
        if (intact := _shared(self._held, held)) == len(self._held) == len(held):
            return same
        # A change where a message starts may be an item that was added to the one before.
        return min(same, max(bisect_left(self._held_bounds, intact) - 1, 0))

    def take(self, messages: list[Any], same: int) -> None:
        del self._containers[self._container_bounds[same] :], self._container_bounds[same + 1 :]
        del self._held[self._held_bounds[same] :], self._held_bounds[same + 1 :]
        self._messages[same:] = added = messages[same:]
        for message in added:
            containers = _containers(message)
            self._containers += containers
            self._held += get_referents(*containers)
            self._container_bounds.append(len(self._containers))
            self._held_bounds.append(len(self._held))


def _containers(message: Any) -> Iterable[Any]:
    found: dict[int, Any] = {}
    waiting = [message]
    for value in waiting:
        if id(value) in found:
            continue
        if isinstance(value, dict):
            waiting += [each for key, each in value.items() if type(each) is not str and key not in _BILLS]
        elif isinstance(value, list | tuple):
            waiting += value
        elif isinstance(value, BaseModel):
            waiting.append(vars(value))
        else:
            continue
        found[id(value)] = value
    return found.values()


def _shared(old: list[Any], new: list[Any]) -> int:
    """The length of the start that two lists have in common."""
    try:
        if old == (new if len(new) == len(old) else new[: len(old)]):
            return len(old)
        return next(
            (place for place, (a, b) in enumerate(zip(old, new, strict=False)) if a is not b and a != b), len(new)
        )
    except (ValueError, RecursionError):  # An array in a message has no plain `==`.
        return 0


def _is_reply(message: Any) -> bool:
    if isinstance(message, dict):
        return message.get("role") == "assistant" or message.get("object") == "response"
    return getattr(message, "role", None) == "assistant"
