"""Builds the OpenAI chat messages that a benchmark folder stores."""

import json
from collections.abc import Iterable
from typing import Any

Chat = dict[str, Any]

HALT_MARK = "EarlycallHalt"
"""What the live adapters write into a harness's own log when they halt a run."""


def dig(value: Any, *keys: str) -> Any:
    """A nested field, or None where any level is absent or null."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def as_text(content: Any) -> str:
    """Text of a string or of a list of parts. Null has none, and structured output is kept as JSON."""
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(isinstance(part, str) or dig(part, "type") for part in content):
        return joined(part if isinstance(part, str) else as_text(part.get("text")) for part in content)
    return json.dumps(content, ensure_ascii=False, default=str)


def joined(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def said(role: str, content: Any) -> Chat:
    return {"role": role, "content": as_text(content)}


def tool_result(content: Any, call_id: Any = None) -> Chat:
    return {"role": "tool", "tool_call_id": as_text(call_id), "content": as_text(content)}


def tool_call(name: Any, arguments: Any, call_id: Any = None) -> Chat:
    if not isinstance(arguments, str | None):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    function = {"name": as_text(name), "arguments": arguments or ""}
    return {"id": as_text(call_id), "type": "function", "function": function}


def reply(content: Any = None, calls: Iterable[Chat] = (), reasoning: Any = None, usage: Chat | None = None) -> Chat:
    """The assistant message of one model call."""
    optional = {"reasoning_content": as_text(reasoning), "tool_calls": list(calls), "usage": usage}
    return said("assistant", content) | {key: value for key, value in optional.items() if value}


def extend_reply(message: Chat, more: Chat) -> None:
    """Add a further piece of the same model call."""
    for key in ("content", "reasoning_content"):
        if more.get(key):
            message[key] = joined([message.get(key, ""), more[key]])
    if more.get("tool_calls"):
        message.setdefault("tool_calls", []).extend(more["tool_calls"])
    if more.get("usage"):
        message["usage"] = more["usage"]


def amount(value: Any) -> Any:
    """The value if it can be a count or a price, or else None."""
    usable = isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15
    return value if usable else None


def billed(prompt: Any = None, cached: Any = None, completion: Any = None, cost: Any = None) -> Chat | None:
    """Usage in OpenAI's terms, in which the prompt tokens include the cached ones."""
    fields = {"prompt_tokens": amount(prompt), "completion_tokens": amount(completion), "cost": amount(cost)}
    if amount(cached) is not None:
        fields["prompt_tokens_details"] = {"cached_tokens": cached}
    return {key: value for key, value in fields.items() if value is not None} or None


def total(*values: Any) -> Any:
    known = [value for value in values if amount(value) is not None]
    return sum(known) if known else None


def usage_of(raw: Any, cost: Any = None) -> Chat | None:
    """Usage as OpenAI (chat or Responses), Anthropic, Codex or Inspect record it."""
    if not isinstance(raw, dict):
        return billed(cost=cost)
    cost = next((price for price in (cost, raw.get("cost"), raw.get("total_cost")) if price is not None), None)
    # Anthropic and Inspect count cache reads and writes apart from the input. The others include them.
    read = total(raw.get("cache_read_input_tokens"), raw.get("input_tokens_cache_read"))
    written = total(raw.get("cache_creation_input_tokens"), raw.get("input_tokens_cache_write"))
    cached = total(
        dig(raw, "prompt_tokens_details", "cached_tokens"),
        dig(raw, "input_tokens_details", "cached_tokens"),
        raw.get("cached_input_tokens"),
    )
    return billed(
        raw["prompt_tokens"] if "prompt_tokens" in raw else total(raw.get("input_tokens"), read, written),
        read if cached is None else cached,
        raw.get("completion_tokens", raw.get("output_tokens")),
        cost,
    )


def add_usage(*usages: Chat | None) -> Chat | None:
    fields = (("prompt_tokens",), ("prompt_tokens_details", "cached_tokens"), ("completion_tokens",), ("cost",))
    return billed(*(total(*(dig(usage, *field) for usage in usages)) for field in fields))


def marks_halt(note: Any) -> bool:
    """Whether an adapter's note says that earlycall halted the run. An audited run has a note too, and ran on."""
    if isinstance(note, dict) and "halted" in note:
        return bool(note["halted"])
    return HALT_MARK in as_text(note)
