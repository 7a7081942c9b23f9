"""The three model APIs: where a request keeps its conversation, how a reply is streamed, and how one is written."""

import json
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson

from earlycall.errors import InputError
from earlycall.trajectories import json_text
from earlycall.trajectories.dialects.chat import as_text, dig

Json = dict[str, Any]

_DONE: Json = {"type": "[DONE]"}


@dataclass(frozen=True)
class Api:
    conversation_key: str
    last_event: re.Pattern[bytes]
    """Finds the end of a stream. Inside a JSON string, its quotes or its line break would be escaped."""
    assemble: Callable[[Iterable[Json]], Json | None]
    """The whole response in a stream's events, or None if it did not come to an end."""
    final: Callable[[str, str], Json]
    """A response from a model, with a text and no tool call."""
    final_events: Callable[[Json], Iterable[Json]]
    names_events: bool = True

    def stream(self, response: Json) -> bytes:
        events = self.final_events(response)
        if self.names_events:
            return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, events), "[DONE]")).encode()


def api_at(path: str) -> Api | None:
    """None for all that is no model call, such as counting tokens or listing models."""
    endings = {"/chat/completions": CHAT, "/responses": RESPONSES, "/responses/compact": RESPONSES}
    if path.rstrip("/").endswith("/messages") and "/threads/" not in path:
        return MESSAGES
    return next((api for ending, api in endings.items() if path.rstrip("/").endswith(ending)), None)


def parsed(body: bytes) -> Json:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:  # A tool's output can hold half a character, which only the slower parser takes.
        return json_text.parse(body)


def events_in(stream: bytes) -> Iterator[Json]:
    """The objects in server-sent events. One that was cut short is left out."""
    for event in stream.replace(b"\r\n", b"\n").split(b"\n\n"):
        data = b"\n".join([line[5:] for line in event.split(b"\n") if line.startswith(b"data:")]).strip()
        if data == b"[DONE]":
            yield _DONE
        elif data.startswith(b"{"):
            with suppress(InputError):
                yield parsed(data)


def _new_id(prefix: str) -> str:
    return f"{prefix}earlycall{uuid.uuid4().hex}"


def _append(whole: Json, piece: Json, *keys: str) -> None:
    for key in keys:
        if isinstance(piece.get(key), str):
            whole[key] = (whole.get(key) or "") + piece[key]


def _assemble_chat(events: Iterable[Json]) -> Json | None:
    message: Json = {"content": ""}
    calls: dict[Any, Json] = {}
    usage, ended = None, False
    for event in events:
        if event.get("error"):
            return None
        usage, ended = event.get("usage") or usage, ended or event is _DONE
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            delta, ended = choice.get("delta") or {}, ended or bool(choice.get("finish_reason"))
            _append(message, delta, "content", "reasoning_content", "reasoning")
            for piece in delta.get("tool_calls") or ():
                call = calls.setdefault(piece.get("index", piece.get("id")), {"function": {}})
                call["id"] = piece.get("id") or call.get("id")
                _append(call["function"], piece.get("function") or {}, "name", "arguments")
    choice = {"message": message | {"tool_calls": list(calls.values())}}
    return {"choices": [choice], "usage": usage} if ended else None


def _final_chat(model: str, text: str) -> Json:
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
    head = {"id": _new_id("chatcmpl-"), "object": "chat.completion", "created": int(time.time()), "model": model}
    return head | {"choices": [choice], "usage": usage}


def _chat_events(response: Json) -> Iterator[Json]:
    head = response | {"object": "chat.completion.chunk"}
    yield head | {"usage": None, "choices": [{"index": 0, "delta": response["choices"][0]["message"]}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}


def _assemble_responses(events: Iterable[Json]) -> Json | None:
    items = []
    for event in events:
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
        elif event.get("type") in ("response.completed", "response.incomplete"):
            # Some servers do not repeat the items at the end.
            return event["response"] | {"output": event["response"].get("output") or items}
    return None


def _final_responses(model: str, text: str) -> Json:
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": _new_id("msg_"), "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    details = {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    return {
        **{"id": _new_id("resp_"), "object": "response", "created_at": int(time.time()), "model": model},
        **{"status": "completed", "output": [item], "parallel_tool_calls": True, "tool_choice": "auto", "tools": []},
        "usage": {"input_tokens": 0, "output_tokens": 0, "total_tokens": 0, **details},
    }


def _responses_events(response: Json) -> Iterator[Json]:
    (item,) = response["output"]
    (part,) = item["content"]
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: Json = {
        "created": {"response": response | {"status": "in_progress", "output": [], "usage": None}},
        "output_item.added": {"output_index": 0, "item": item | {"status": "in_progress", "content": []}},
        "content_part.added": place | {"part": part | {"text": ""}},
        "output_text.delta": place | {"delta": part["text"], "logprobs": []},
        "output_text.done": place | {"text": part["text"], "logprobs": []},
        "content_part.done": place | {"part": part},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": response},
    }
    for number, (kind, fields) in enumerate(events.items()):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _assemble_messages(events: Iterable[Json]) -> Json | None:
    blocks: dict[int, Json] = {}
    usage: Json = {}
    for event in events:
        counts = dig(event, "message", "usage") or event.get("usage") or {}
        usage |= {key: count for key, count in counts.items() if count is not None}
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event.get("type") == "content_block_delta":
            _append(blocks[event["index"]], event["delta"], "text", "thinking", "partial_json")
        elif event.get("type") == "message_stop":
            for block in blocks.values():
                if arguments := as_text(block.pop("partial_json", None)):
                    block["input"] = json_text.decoded(arguments)
            return {"role": "assistant", "content": list(blocks.values()), "usage": usage}
    return None


def _final_messages(model: str, text: str) -> Json:
    return {
        **{"id": _new_id("msg_"), "type": "message", "role": "assistant", "model": model},
        **{"content": [{"type": "text", "text": text}], "stop_reason": "end_turn", "stop_sequence": None},
        "usage": {"input_tokens": 0, "output_tokens": 0},
    }


def _messages_events(response: Json) -> Iterator[Json]:
    text, ending = response["content"][0]["text"], {"stop_reason": "end_turn", "stop_sequence": None}
    yield {"type": "message_start", "message": response | {"content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": 0}}
    yield {"type": "message_stop"}


CHAT = Api("messages", re.compile(rb"(?m)^data: ?\[DONE\]"), _assemble_chat, _final_chat, _chat_events, False)
RESPONSES = Api(
    "input",
    re.compile(rb'"type": ?"response\.(?:completed|incomplete)"'),
    _assemble_responses,
    _final_responses,
    _responses_events,
)
MESSAGES = Api(
    "messages", re.compile(rb'"type": ?"message_stop"'), _assemble_messages, _final_messages, _messages_events
)
