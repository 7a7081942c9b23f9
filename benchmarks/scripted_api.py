"""A model's API on loopback that says what it is told to, as OpenAI chat, OpenAI Responses or Anthropic messages."""

import json
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]


@dataclass
class Asked:
    path: str
    headers: dict[str, str]
    content: bytes

    @cached_property
    def body(self) -> Json:
        return json.loads(self.content or "{}")


@dataclass
class Say:
    text: str = ""
    calls: list[tuple[str, str, str]] = field(default_factory=list)
    """Each one's id, name and arguments."""
    thinking: str = ""
    tokens: tuple[int, int, int] = (100, 40, 10)
    """Input, of which cached, and output."""
    breaks_off: bool = False
    midway: Callable[[], object] = lambda: None
    """Called between the two halves of a reply."""


@dataclass
class Raw:
    status: int
    content: bytes = b"{}"
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "application/json"})


@contextmanager
def scripted_api(answer: Callable[[Asked], Say | Raw]) -> Iterator[str]:
    """Yields its URL."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self) -> None:
            content = self.rfile.read(int(self.headers["content-length"] or 0))
            asked = Asked(self.path, {name.lower(): value for name, value in self.headers.items()}, content)
            said = answer(asked)
            reply = said if isinstance(said, Raw) else written(said, asked.path, bool(asked.body.get("stream")))
            half = len(reply.content) // 2
            with suppress(ConnectionError):
                self.send_response(reply.status)
                for name, value in {**reply.headers, "content-length": str(len(reply.content))}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command == "HEAD":
                    return
                self.wfile.write(reply.content[:half])
                if isinstance(said, Say):
                    said.midway()
                    self.close_connection = said.breaks_off
                if not (isinstance(said, Say) and said.breaks_off):
                    self.wfile.write(reply.content[half:])

        do_GET = do_HEAD = do_POST

        def log_message(self, *_: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size, block_on_close = 128, False

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def written(say: Say, path: str, stream: bool) -> Raw:
    ending = path.partition("?")[0].rpartition("/")[2]
    whole, events = {"completions": _chat, "responses": _responses, "messages": _messages}[ending](say)
    if not stream:
        return Raw(200, json.dumps(whole).encode())
    lines = [(f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events]
    content = "".join(lines) + ("data: [DONE]\n\n" if ending == "completions" else "")
    return Raw(200, content.encode(), {"content-type": "text/event-stream"})


def _halves(text: str) -> list[str]:
    return [text[: len(text) // 2], text[len(text) // 2 :]] if text else []


def _chat(say: Say) -> tuple[Json, list[Json]]:
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": "scripted"}
    given, cached, output = say.tokens
    usage = {"prompt_tokens": given, "completion_tokens": output, "total_tokens": given + output}
    usage |= {"prompt_tokens_details": {"cached_tokens": cached}}
    calls = [{"id": id, "type": "function", "function": {"name": name, "arguments": a}} for id, name, a in say.calls]
    optional = {"tool_calls": calls, "reasoning_content": say.thinking}
    message = {"role": "assistant", "content": say.text or None} | {k: v for k, v in optional.items() if v}
    end = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    deltas: list[Json] = [{"role": "assistant"}]
    deltas += [{"reasoning_content": part} for part in _halves(say.thinking)]
    deltas += [{"content": part} for part in _halves(say.text)]
    for index, (call, (_, name, arguments)) in enumerate(zip(calls, say.calls, strict=True)):
        deltas.append({"tool_calls": [call | {"index": index, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in _halves(arguments)]
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks += [{"choices": [end | {"delta": {}}]}, {"choices": [], "usage": usage}]
    whole = head | {"object": "chat.completion", "choices": [end | {"message": message}], "usage": usage}
    return whole, [head | {"object": "chat.completion.chunk"} | chunk for chunk in chunks]


def _responses(say: Say) -> tuple[Json, list[Json]]:
    items: list[Json] = []
    if say.thinking:
        items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": say.thinking}]})
    if say.text:
        content = [{"type": "output_text", "text": say.text, "annotations": []}]
        items.append({"type": "message", "role": "assistant", "status": "completed", "content": content})
    items += [{"type": "function_call", "call_id": id, "name": name, "arguments": a} for id, name, a in say.calls]
    items = [item | {"id": f"item_{uuid.uuid4().hex}"} for item in items]
    given, cached, output = say.tokens
    usage = {"input_tokens": given, "output_tokens": output, "total_tokens": given + output}
    usage |= {"input_tokens_details": {"cached_tokens": cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    whole = {"id": f"resp_{uuid.uuid4().hex}", "object": "response", "status": "completed", "model": "scripted"}
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        for stage in ("added", "done"):
            events.append({"type": f"response.output_item.{stage}", "output_index": index, "item": item})
    whole |= {"output": items, "usage": usage}
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _messages(say: Say) -> tuple[Json, list[Json]]:
    # Each block whole, as it starts in a stream, and its deltas' type, key and text.
    blocks: list[tuple[Json, Json, str, str, str]] = []
    if say.thinking:
        block = {"type": "thinking", "thinking": say.thinking, "signature": "signed"}
        blocks.append((block, block | {"thinking": ""}, "thinking_delta", "thinking", say.thinking))
    if say.text:
        blocks.append(
            ({"type": "text", "text": say.text}, {"type": "text", "text": ""}, "text_delta", "text", say.text)
        )
    for id, name, arguments in say.calls:
        block = {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
        blocks.append((block, block | {"input": {}}, "input_json_delta", "partial_json", arguments))
    given, cached, output = say.tokens
    usage = {"input_tokens": given - cached, "cache_read_input_tokens": cached, "output_tokens": output}
    head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": "scripted"}
    end = {"stop_reason": "tool_use" if say.calls else "end_turn", "stop_sequence": None}
    events = [{"type": "message_start", "message": head | {"content": [], "usage": usage | {"output_tokens": 1}}}]
    for index, (_, start, kind, key, text) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {"type": kind, key: p}} for p in _halves(text)
        ]
        events.append({"type": "content_block_stop", "index": index})
    events += [{"type": "message_delta", "delta": end, "usage": {"output_tokens": output}}, {"type": "message_stop"}]
    return head | end | {"content": [block[0] for block in blocks], "usage": usage}, events
