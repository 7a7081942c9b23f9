"""OpenHands completion logs: a folder for each task, with a file for each model call, or only for the last."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from earlycall.trajectories.dialects.chat import Chat, amount, dig
from earlycall.trajectories.dialects.providers import from_messages, from_response
from earlycall.trajectories.dialects.stitch import add_call
from earlycall.trajectories.documents import load
from earlycall.trajectories.importer.findings import NativeRun, Origin, agent_name


def recognises(record: dict[str, Any]) -> bool:
    has_request = isinstance(record.get("messages", record.get("input")), list)
    return has_request and isinstance(record.get("response"), dict) and "kwargs" in record and "timestamp" in record


def read(logs: list[Path], origin: Origin) -> Iterator[NativeRun]:
    latest: dict[str, NativeRun] = {}
    runs: list[NativeRun] = []
    for file in sorted(logs, key=lambda file: amount(load(file)["timestamp"]) or 0):
        log = load(file)
        # Where tool calls were emulated in text, the `fncall_` fields have them parsed, and lack the worked example.
        request = from_messages(log.get("fncall_messages") or log.get("messages") or log.get("input") or [])
        response = from_response(log.get("fncall_response") or log["response"], log.get("cost") or None)
        if runs and len(request) == 1 and request[0]["role"] == "user" and runs[-1].messages[0]["role"] == "system":
            continue  # The condenser's call, which summarises the conversation and is no part of it.
        prompt = next((message["content"] for message in request if message["role"] == "user"), "")
        run = latest.get(prompt)
        if run is None or (_replies(request) == 0 and _replies(run.messages) > 1 and len(request) <= 2):
            agent = agent_name("openhands", dig(log, "response", "model") or file.stem.rpartition("-")[0])
            run = latest[prompt] = NativeRun([], agent=agent, file=file, named_by=file.parent)
            runs.append(run)
        add_call(run.messages, request, response)
    yield from runs


def _replies(messages: list[Chat]) -> int:
    return sum(message["role"] == "assistant" for message in messages)
