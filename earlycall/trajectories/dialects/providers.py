"""Messages as the model APIs have them: OpenAI chat, OpenAI Responses and Anthropic, and LangChain's wrapping."""

from collections.abc import Iterable
from typing import Any

from earlycall.errors import InputError
from earlycall.trajectories.dialects.chat import (
    Chat,
    as_text,
    dig,
    extend_reply,
    joined,
    reply,
    said,
    tool_call,
    tool_result,
    usage_of,
)

_ROLES = {"human": "user", "ai": "assistant", "gpt": "assistant", "model": "assistant", "function": "tool"}
_CALL_BLOCKS = ("tool_use", "server_tool_use", "mcp_tool_use")


def from_messages(messages: Iterable[Any]) -> list[Chat]:
    """A conversation in any of the forms. Responses spreads one model call over adjacent items, which are joined."""
    converted: list[Chat] = []
    in_items = False
    for message in messages:
        is_item = is_response_item(message)
        for piece in from_message(message):
            if (is_item or in_items) and converted and piece["role"] == converted[-1]["role"] == "assistant":
                extend_reply(converted[-1], piece)
            else:
                converted.append(piece)
        in_items = is_item
    return converted


def is_response_item(message: Any) -> bool:
    kind = dig(message, "type")
    return isinstance(kind, str) and (kind == "reasoning" or kind.endswith(("_call", "_call_output")))


def is_message(message: Any) -> bool:
    if not isinstance(message, dict):
        return False
    has_text = any(key in message for key in ("content", "tool_calls", "value"))
    return is_response_item(message) or (has_text and _role(message) in ("system", "developer", *_ROLES.values()))


def from_message(message: Any) -> list[Chat]:
    """One message or item. An Anthropic user message can hold several tool results, so it gives a list."""
    if not isinstance(message, dict):
        raise InputError("each message must be an object")
    if message.get("object") == "response" or "choices" in message:
        return [from_response(message)]
    if is_response_item(message):
        return [_from_item(message)]
    role, content = _role(message), message.get("content", message.get("value"))
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    if role == "assistant":
        return [_assistant(message, content, blocks)]
    if role == "tool":
        return [tool_result(content, message.get("tool_call_id"))]
    if role not in ("system", "developer", "user"):
        raise InputError(f"a message has the role {as_text(message.get('role'))[:40]!r}, which no model API defines")
    results = [tool_result(b.get("content"), b.get("tool_use_id")) for b in blocks if b.get("type") == "tool_result"]
    return [*results, said(role, content)] if as_text(content) or not results else results


def from_response(response: Any, cost: Any = None) -> Chat:
    """The assistant message in an API's whole response, with its usage."""
    message = reply()
    if dig(response, "choices"):
        pieces = from_message({**response["choices"][0]["message"], "role": "assistant"})
    elif isinstance(dig(response, "output"), list):
        pieces = [piece for item in response["output"] for piece in from_message({"role": "assistant", **item})]
    elif is_message(response):
        pieces = from_message(response)
    else:
        pieces = []
    for piece in (*pieces, reply(usage=usage_of(dig(response, "usage"), cost))):
        if piece["role"] == "assistant":
            extend_reply(message, piece)
    return message


def _role(message: dict[str, Any]) -> str:
    role = as_text(message.get("role") or message.get("from") or message.get("type")).lower()
    return _ROLES.get(role, role)


def _assistant(message: dict[str, Any], content: Any, blocks: list[dict[str, Any]]) -> Chat:
    calls = [tool_call(b.get("name"), b.get("input"), b.get("id")) for b in blocks if b.get("type") in _CALL_BLOCKS]
    listed = message.get("tool_calls") or ([message["function_call"]] if message.get("function_call") else [])
    thinking = joined(as_text(block.get("thinking")) for block in blocks)
    reasoning = message.get("reasoning_content") or thinking or message.get("reasoning")
    usage = usage_of(message.get("usage"), message.get("cost"))
    return reply(content, calls or map(_call, listed), reasoning, usage)  # Some proxies give each call in both places.


def _call(call: dict[str, Any]) -> Chat:
    function = call.get("function") or call.get("custom") or call
    arguments = next((function[key] for key in ("arguments", "args", "input") if function.get(key) is not None), None)
    return tool_call(function.get("name"), arguments, call.get("id"))


def _from_item(item: dict[str, Any]) -> Chat:
    kind = item["type"]
    if kind == "reasoning":
        return reply(reasoning=as_text(item.get("content")) or item.get("summary"))
    if kind.endswith("_output"):
        return tool_result(item.get("output"), item.get("call_id"))
    free_text = {"input": item["input"]} if "input" in item else None
    arguments = next((item[key] for key in ("arguments", "action", "operation") if key in item), free_text)
    return reply(calls=[tool_call(item.get("name") or kind.removesuffix("_call"), arguments, item.get("call_id"))])
