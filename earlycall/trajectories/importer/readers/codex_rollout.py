"""Codex's session rollouts: Responses items, with a token count after each model call."""

from collections.abc import Iterable, Iterator
from typing import Any

from earlycall.trajectories.dialects.chat import Chat, dig, extend_reply, usage_of
from earlycall.trajectories.dialects.providers import from_message, is_message
from earlycall.trajectories.importer.findings import Ignored, NativeRun, Origin, agent_name

_ENDINGS = {"task_started": "no end of turn", "task_complete": "", "turn_aborted": "turn aborted"}
_SCAFFOLD = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")


def recognises(record: dict[str, Any]) -> bool:
    return record.get("type") in ("session_meta", "response_item", "turn_context") and "payload" in record


def read(events: Iterable[dict[str, Any]], origin: Origin) -> Iterator[NativeRun | Ignored]:
    run = NativeRun([], agent="codex")
    latest: Chat | None = None
    is_open, counted = False, None
    for event in events:
        kind, payload = event.get("type"), event.get("payload") or {}
        if kind == "session_meta" and dig(payload, "source", "subagent"):
            yield Ignored("a subagent's own log, which is no run")
            return
        if kind == "turn_context":
            run.agent = agent_name("codex", payload.get("model"))
        elif kind == "response_item" and is_message(payload):
            for piece in from_message(payload):
                if piece["role"] == "assistant" and latest and is_open:
                    extend_reply(latest, piece)
                else:
                    is_scaffold = piece["role"] == "user" and piece["content"].startswith(_SCAFFOLD)
                    run.messages.append(piece | {"role": "system"} if is_scaffold else piece)
                    is_open = piece["role"] == "assistant"
                    latest = piece if is_open else latest
        elif kind == "event_msg" and payload.get("type") in _ENDINGS:
            run.ended = _ENDINGS[payload["type"]]
        elif kind == "event_msg" and payload.get("type") == "token_count":
            so_far, usage = (
                dig(payload, "info", "total_token_usage"),
                usage_of(dig(payload, "info", "last_token_usage")),
            )
            if latest and usage and so_far != counted:  # The same count may be sent again.
                latest.setdefault("usage", usage)
            counted, is_open = so_far or counted, False
    yield run
