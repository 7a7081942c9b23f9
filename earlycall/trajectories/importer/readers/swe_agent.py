"""SWE-agent's `.traj`. Its `trajectory` has every step in full, while its `history` may have been shortened."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from earlycall.errors import InputError
from earlycall.trajectories.dialects.chat import Chat, amount, as_text, dig, reply, said, tool_call, tool_result
from earlycall.trajectories.importer.findings import NativeRun, Origin, agent_name, name_of
from earlycall.trajectories.json_text import parse


def recognises(record: dict[str, Any]) -> bool:
    steps = record.get("trajectory")
    if not isinstance(steps, list):
        return False
    return "history" in record or (bool(steps) and isinstance(steps[0], dict) and "observation" in steps[0])


def read(record: dict[str, Any], origin: Origin) -> Iterator[NativeRun]:
    messages = _opening(record.get("history") or dig(next(iter(record["trajectory"]), None), "query") or [])
    for number, step in enumerate(record["trajectory"]):
        action, thought = as_text(step.get("action")).strip(), as_text(step.get("thought"))
        calls = [tool_call("bash", {"command": action}, f"call_{number}")] if action else []
        messages.append(reply(thought if action else thought or step.get("response"), calls))
        feedback = step.get("observation")
        messages.append(tool_result(feedback, f"call_{number}") if action else said("user", feedback))
    config, status = record.get("replay_config"), as_text(dig(record, "info", "exit_status"))
    if isinstance(config, str):
        with suppress(InputError):
            config = parse(config.encode(errors="replace"))
    model = dig(config, "agent", "model")
    yield NativeRun(
        messages,
        task_id=name_of(record.get("instance_id"), dig(config, "problem_statement", "id")),
        agent=agent_name("swe-agent", dig(model, "name")),
        ended="" if status == "submitted" else status or "no exit status",
        limits={
            "steps": amount(dig(model, "per_instance_call_limit")),
            "cost_usd": amount(dig(model, "per_instance_cost_limit")),
        },
    )


def _opening(history: list[dict[str, Any]]) -> list[Chat]:
    messages = []
    for message in history:
        if message.get("is_demo"):
            continue
        if message["role"] == "assistant":
            break
        messages.append(said("system" if message["role"] == "system" else "user", message.get("content")))
    return messages
