"""Turns OpenAI-format chat messages into steps. Stored runs, REST requests and live adapters all come through here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import orjson

from earlycall.errors import InputError
from earlycall.trajectories.types import Step, ToolCall, Usage

MAX_STEPS = 20_000
ROLES = ("system", "developer", "user", "assistant", "tool", "function")

Message = Mapping[str, Any]


def split_messages(messages: Any) -> tuple[str, tuple[Step, ...]]:
    """The task prompt and the steps. System messages describe the scaffold, not the task, and are left out."""
    bounds = step_bounds(messages)
    return "\n".join(_feedback(messages[: bounds[0]])), tuple(
        to_step(messages[start:end]) for start, end in pairwise(bounds)
    )


def step_bounds(messages: Any) -> list[int]:
    """Where each step starts, and then the end: `messages[:bounds[k]]` is the prefix of k steps."""
    if not isinstance(messages, list | tuple):
        raise InputError("messages must be a list")
    places = reply_places(messages)
    check_length(len(places))
    return [*places, len(messages)]


def reply_places(messages: Sequence[Any], earlier: int = 0) -> list[int]:
    """Where the assistant's messages are. `earlier` messages came before these, and count in an error's place."""
    places = []
    for index, message in enumerate(messages):
        role = message.get("role") if isinstance(message, dict) else None
        if role == "assistant":
            places.append(index)
        elif role not in ROLES:
            raise InputError(f"message {earlier + index} must be an object whose role is one of {', '.join(ROLES)}")
    return places


def check_length(steps: int) -> None:
    if steps > MAX_STEPS:
        raise InputError(f"the run has {steps:,} steps, and the limit is {MAX_STEPS:,}")


def to_step(messages: Sequence[Message]) -> Step:
    """One assistant message and the messages that answer it."""
    reply = messages[0]
    calls = reply.get("tool_calls") or ()
    if not isinstance(calls, list | tuple):
        raise InputError("tool_calls must be a list")
    thought = (text_of(reply.get("reasoning_content")), text_of(reply.get("content")))
    return Step(
        thought="\n".join(filter(None, thought)),
        calls=tuple(_tool_call(call) for call in calls),
        feedback=_feedback(messages[1:]),
        usage=_usage(reply.get("usage")),
    )


def text_of(content: Any) -> str:
    """The text of a content field: a string, a list of parts, or null. Images and the like have none."""
    if content is None:
        return ""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, dict) else part for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    raise InputError("content must be text, a list of parts or null")


def _feedback(messages: Sequence[Message]) -> tuple[str, ...]:
    return tuple(text_of(m.get("content")) for m in messages if m["role"] not in ("system", "developer"))


def _tool_call(call: Any) -> ToolCall:
    function = call.get("function") if isinstance(call, dict) else None
    if not isinstance(function, dict):
        raise InputError("each tool call must be an object with a 'function' object")
    arguments = function.get("arguments")
    if not isinstance(arguments, str | None):
        try:
            arguments = orjson.dumps(arguments).decode()
        except orjson.JSONEncodeError as error:
            raise InputError(f"a tool call's arguments are not plain JSON: {error}") from error
    return ToolCall(text_of(function.get("name")), arguments or "")


def _usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    details = usage.get("prompt_tokens_details")
    counts = (
        usage.get("prompt_tokens"),
        details.get("cached_tokens") if isinstance(details, dict) else None,
        usage.get("completion_tokens"),
    )
    tokens = Usage(*(int(count) if _is_amount(count) else None for count in counts))  # type: ignore[arg-type]
    return replace(tokens, cost_usd=float(usage["cost"])) if _is_amount(usage.get("cost")) else tokens


def _is_amount(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value < math.inf
