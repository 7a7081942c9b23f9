"""Inspect AI's chat messages."""

from collections.abc import Iterable, Mapping
from typing import Any

from earlycall.trajectories.dialects.chat import (
    Chat,
    as_example,
    as_text,
    dig,
    joined,
    reply,
    said,
    tool_call,
    tool_result,
)


def from_inspect(messages: Iterable[Any], usage: Mapping[Any, Chat | None] | None = None) -> list[Chat]:
    """Takes ChatMessage objects or their JSON form. Inspect keeps usage apart: give it by message id."""
    converted = []
    has_replied = False
    for given in messages:
        message = given if isinstance(given, dict) else given.model_dump(mode="json")
        role, content = message["role"], message.get("content")
        if role == "assistant" and message.get("source") == "input" and not has_replied:
            converted.append(as_example(_assistant(message, None)))
        elif role == "assistant":
            has_replied = True
            converted.append(_assistant(message, (usage or {}).get(message.get("id", ""))))
        elif role == "tool":
            text = joined([as_text(content), as_text(dig(message, "error", "message"))])
            converted.append(tool_result(text, message.get("tool_call_id")))
        else:
            converted.append(said(role, content))
    return converted


def _assistant(message: dict[str, Any], usage: Chat | None) -> Chat:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    reasoning = joined(
        as_text(part.get("summary") if part.get("redacted") else part.get("reasoning"))
        for part in parts
        if dig(part, "type") == "reasoning"
    )
    calls = [tool_call(c.get("function"), c.get("arguments"), c.get("id")) for c in message.get("tool_calls") or ()]
    return reply(content, calls, reasoning, usage)
