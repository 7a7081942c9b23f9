"""Claude Code's `stream-json` output and its session files. One model call is logged as several events."""

from collections.abc import Iterable, Iterator
from typing import Any

from earlycall.trajectories.dialects.chat import Chat, as_text, dig, extend_reply
from earlycall.trajectories.dialects.providers import from_message
from earlycall.trajectories.importer.findings import Ignored, NativeRun, Origin, agent_name
from earlycall.trajectories.importer.readers.prompt_file import with_prompt


def recognises(record: dict[str, Any]) -> bool:
    kind = record.get("type")
    if kind == "system":
        return record.get("subtype") == "init" or "sessionId" in record
    return kind in ("user", "assistant") and dig(record, "message", "role") == kind


def read(events: Iterable[dict[str, Any]], origin: Origin) -> Iterator[NativeRun | Ignored]:
    run = NativeRun([])
    calls: dict[str, Chat] = {}
    seen, has_main_agent = set(), False
    for event in events:
        kind, message = event.get("type"), event.get("message")
        if kind == "system" and event.get("subtype") == "init":
            run.ended = "no result event"
        elif kind == "result":
            subtype = as_text(event.get("subtype"))
            run.ended = subtype if subtype != "success" else "error" if event.get("is_error") else ""
        if kind not in ("user", "assistant") or event.get("isMeta") or event.get("uuid") in seen:
            continue
        if event.get("uuid"):  # A resumed session repeats events.
            seen.add(event["uuid"])
        in_subagent = event.get("parent_tool_use_id") or event.get("isSidechain")
        has_main_agent = has_main_agent or not in_subagent
        pieces = from_message(message)
        if kind == "user":  # A subagent's prompt is already there, in the call that started it.
            run.messages += [piece for piece in pieces if piece["role"] == "tool" or not in_subagent]
        elif dig(message, "model") == "<synthetic>":
            continue  # The program's own notice of an error.
        elif earlier := calls.get(dig(message, "id")):
            # Behind some proxies, every event lists all of the model call's tool calls.
            made = {call["id"] for call in earlier.get("tool_calls", ())} - {""}
            new = [call for call in pieces[0].get("tool_calls", ()) if call["id"] not in made]
            extend_reply(earlier, pieces[0] | {"tool_calls": new})
        else:
            run.messages += pieces
            run.agent = run.agent or agent_name("claude-code", dig(message, "model"))
            if call_id := dig(message, "id"):
                calls[call_id] = pieces[0]
    run.messages = with_prompt(run.messages, origin.file)
    yield run if has_main_agent or not run.messages else Ignored("a subagent's own log, which is no run")
