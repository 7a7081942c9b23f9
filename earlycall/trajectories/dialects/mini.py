"""mini-swe-agent's messages, versions 1 and 2, in their text, tool-call and Responses forms."""

import re
from collections.abc import Iterable
from typing import Any

from earlycall.trajectories.dialects.chat import Chat, as_text, dig, reply, tool_call, tool_result, usage_of
from earlycall.trajectories.dialects.providers import from_message, from_response

# An unclosed block matches too, up to the end, so that the search never starts over.
_BLOCK = re.compile(r"```(?:bash|mswea_bash_command)[ \t\r]*\n(.*?)(\n```|\Z)", re.DOTALL)


def from_mini(messages: Iterable[dict[str, Any]]) -> list[Chat]:
    """Takes `agent.messages`, or the `messages` of a saved trajectory."""
    converted: list[Chat] = []
    for message in messages:
        extra = message.get("extra") or {}
        if message.get("role") == "exit":
            continue
        last = converted[-1] if converted else {}
        if extra.get("interrupt_type") == "FormatError" and last.get("role") != "assistant":
            last = _unparsed_reply(extra)
            converted.append(last)
        for piece in from_message(message):
            if piece["role"] == "assistant":
                _complete(piece, message, extra, len(converted))
            elif piece["role"] == "user" and last.get("tool_calls"):
                piece = tool_result(piece["content"], last["tool_calls"][0]["id"])
            converted.append(piece)
    return converted


def _unparsed_reply(extra: dict[str, Any]) -> Chat:
    """A reply that failed to parse was billed and is a step, though only the error message was kept."""
    response = from_response(extra.get("response"), extra.get("cost"))
    text = response["content"] or extra.get("model_response")
    return reply(text, reasoning=response.get("reasoning_content"), usage=response.get("usage"))


def _complete(piece: Chat, message: dict[str, Any], extra: dict[str, Any], position: int) -> None:
    if usage := usage_of(dig(extra, "response", "usage") or message.get("usage"), extra.get("cost")):
        piece["usage"] = usage
    if piece.get("tool_calls"):
        return
    blocks = [block for block in _BLOCK.finditer(piece["content"]) if block[2]]
    if "actions" in extra:
        commands = [as_text(action.get("command")) for action in extra["actions"] or ()]
    else:  # Version 1 runs a reply only if it has exactly one block.
        commands = [blocks[0][1].strip()] if len(blocks) == 1 else []
    if commands:
        calls = enumerate(commands)
        piece["tool_calls"] = [tool_call("bash", {"command": command}, f"call_{position}_{n}") for n, command in calls]
        if len(blocks) == 1:
            piece["content"] = (piece["content"][: blocks[0].start()] + piece["content"][blocks[0].end() :]).strip()
