"""Content blocks of Bedrock's Converse API, Vercel's AI SDK and their kin, put in Anthropic's terms."""

from typing import Any

from earlycall.trajectories.dialects.chat import dig

_CALLS = ("tool-call", "toolCall", "tool_call")


def as_anthropic(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    kind = block.get("type")
    if call := block if kind in _CALLS else block.get("toolUse"):
        name, arguments = _first(call, "toolName", "name"), _first(call, "input", "args", "arguments")
        return {"type": "tool_use", "id": _id(call), "name": name, "input": arguments} if name else block
    if result := block if kind == "tool-result" else block.get("toolResult"):
        content = dig(result, "output", "value") or _first(result, "content", "output", "result")
        content = list(map(as_anthropic, content)) if isinstance(content, list) else content
        return {"type": "tool_result", "tool_use_id": _id(result), "content": content}
    if "reasoningContent" in block:
        return {"type": "thinking", "thinking": dig(block, "reasoningContent", "reasoningText", "text")}
    return {"type": "text"} | block if block.keys() == {"text"} else block


def _id(block: dict[str, Any]) -> Any:
    return _first(block, "toolCallId", "toolUseId", "id")


def _first(block: dict[str, Any], *keys: str) -> Any:
    return next((block[key] for key in keys if block.get(key) is not None), None)
