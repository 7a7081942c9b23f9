"""One model call, read as far as it takes to place it in a run. A request repeats the whole run, so most is skipped."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from earlycall.harnesses.proxy.apis import MESSAGES, RESPONSES, Api, Json
from earlycall.harnesses.proxy.request_body import read_request
from earlycall.trajectories.dialects.chat import Chat, as_text, dig, extend_reply, joined, reply
from earlycall.trajectories.dialects.providers import from_messages, from_response, is_message

KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
SHORTEST_KEY = 8
"""Anything shorter is a placeholder, and could be an ordinary word of the run."""
SIDE_HEADERS = ("x-earlycall-side", "x-claude-code-agent-id", "x-openai-subagent")

# What Claude Code and Codex add to the user's words. Their own logs, which a model is trained on, keep it apart.
_REMINDER = re.compile(r"<system-reminder>.*?(?:</system-reminder>\s*|\Z)", re.DOTALL)
_SCAFFOLD = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")


class ApiCall:
    def __init__(self, api: Api, body: bytes, headers: Mapping[str, str], *, aside: bool = False) -> None:
        request, self._items = read_request(body, api.conversation_key)
        self.api, self.model, self.streams = api, as_text(request.get("model")), bool(request.get("stream"))
        self.aside = aside or any(name in headers for name in SIDE_HEADERS)
        """Whether the agent itself says that this is not its main conversation."""
        self._keys = [key for name in KEY_HEADERS for key in headers.get(name, "").split() if len(key) >= SHORTEST_KEY]
        if api is MESSAGES and self._items and _is_reply(self._items[-1]):
            self._items = self._items[:-1]  # The start of the reply that is being asked for.
        self.size = len(self._items)
        tools = request.get("tools") or request.get("functions") or ()
        self.tools = frozenset(
            as_text(dig(each, "function", "name") or dig(each, "name") or dig(each, "type")) for each in tools
        )
        self._instructions = request.get("system") or request.get("instructions")
        self.previous = as_text(request.get("previous_response_id"))
        self._thread = as_text(dig(request, "conversation", "id") or request.get("conversation"))

        end = next((place for place in range(self.size, 0, -1) if _is_reply(self._items[place - 1])), 0)
        start = max(end - 1, 0)
        while api is RESPONSES and start and _is_reply(self._items[start - 1]):
            start -= 1
        self.fresh = not end and not self.previous
        """Whether it begins a conversation."""
        self.feedback = self._chat(self._items[end:])
        """What follows the last reply."""
        last = reply()
        for piece in self._chat(self._items[start:end]):
            extend_reply(last, piece)
        results = {f"call {each['tool_call_id']}" for each in self.feedback if each.get("tool_call_id")}
        self.follows = {self.previous or self._thread} - {""} or (marks_of(last) | results if end else set())
        """Marks of the reply that this call goes on from."""

    @cached_property
    def prompt(self) -> str:
        first = next((place for place, item in enumerate(self._items) if _is_reply(item)), self.size)
        return prompt_of(self._chat(self._items[:first]))

    @cached_property
    def speaker(self) -> frozenset[str] | str:
        """What tells one of a program's agents from another: its tools, or else how its instructions begin."""
        first = self._items[0] if self._items else None
        given = dig(first, "content") if dig(first, "role") in ("system", "developer") else self._instructions
        return self.tools or as_text(given)[:200]

    @property
    def compacted(self) -> bool:
        """Whether the API's own, unreadable summary stands for earlier steps."""
        return any(dig(item, "type") in ("compaction", "compaction_summary") for item in self._items)

    def messages(self) -> list[Chat]:
        return self._chat(self._items)

    def reply_in(self, response: Json) -> tuple[Chat, set[str]]:
        """The reply, and the marks by which a later call can follow it."""
        message = self._without_keys(from_response(response))
        return message, marks_of(message) | ({as_text(response.get("id")), self._thread} - {""})

    def _chat(self, items: Iterable[Any]) -> list[Chat]:
        messages = []
        for message in from_messages(filter(is_message, items)):
            if message["role"] in ("user", "tool") and "<system-reminder>" in message["content"]:
                message["content"] = _REMINDER.sub("", message["content"]).strip()
                if message["role"] == "user" and not message["content"]:
                    continue
            if message["role"] == "user" and message["content"].startswith(_SCAFFOLD):
                message["role"] = "system"
            messages.append(self._without_keys(message))
        return messages

    def _without_keys(self, value: Any) -> Any:
        """An agent that prints its environment puts its key into the run."""
        if not self._keys:
            return value
        if isinstance(value, dict):
            return {name: self._without_keys(each) for name, each in value.items()}
        if isinstance(value, list):
            return [self._without_keys(each) for each in value]
        for key in self._keys if isinstance(value, str) else ():
            value = value.replace(key, "[key]")
        return value


def marks_of(message: Chat) -> set[str]:
    """Agents reformat the arguments of tool calls and may drop the text beside them, but they keep the ids."""
    calls = message.get("tool_calls") or ()
    ids = {f"call {call['id']}" for call in calls if call.get("id")}
    words = [as_text(message.get("content")), *(call["function"]["name"] for call in calls)]
    return ids or {"text " + "".join("".join(words).split())}


def prompt_of(opening: Iterable[Chat]) -> str:
    return joined(as_text(message.get("content")) for message in opening if message["role"] == "user")


def _is_reply(item: Any) -> bool:
    kind = as_text(dig(item, "type"))
    return dig(item, "role") == "assistant" or kind in ("reasoning", "item_reference") or kind.endswith("_call")
