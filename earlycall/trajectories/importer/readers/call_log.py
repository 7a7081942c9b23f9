"""Logs with a record for each model call, which holds its request and its response, as proxies write them."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from earlycall.errors import InputError
from earlycall.trajectories.dialects.chat import Chat, amount, dig, replies_in, reply, usage_of
from earlycall.trajectories.dialects.providers import from_request, from_response, is_message, is_response
from earlycall.trajectories.dialects.stitch import add_call, opening_of, starts_again
from earlycall.trajectories.documents import records
from earlycall.trajectories.importer.findings import NativeRun, Origin, Totals, name_of
from earlycall.trajectories.importer.naming import in_number_order
from earlycall.trajectories.importer.readers.message_list import described
from earlycall.trajectories.json_text import decoded

_REQUESTS = ("request", "request_body", "input", "kwargs")
_RESPONSES = ("response", "response_body", "original_response", "output", "completion")
_SESSIONS = ("session_id", "conversation_id", "run_id")


def recognises(record: dict[str, Any]) -> bool:
    request, response = _request(record), _response(record)
    if request is None or not (is_response(response) or (isinstance(response, str) and response)):
        return False
    last = (request.get("messages") or request["input"])[-1]
    return dig(last, "role") != "assistant"


def read(logs: list[Path], origin: Origin) -> Iterator[NativeRun]:
    """A file of several calls stands alone. Files of one call each are put together."""
    singles = []
    for file in in_number_order(logs):
        calls = _calls(file)
        first, second = next(calls), next(calls, None)
        if second:
            yield from _runs(chain([first, second], calls), origin)
        else:
            singles.append((amount(first[1].get("timestamp")) or 0, file))
    ordered = sorted(singles, key=lambda single: single[0])
    for run in _runs((call for _, file in ordered for call in _calls(file)), origin):
        if run.file and len(replies_in(run.messages)) - (run.inherited or 0) > 1:
            run.named_by = run.file.parent
        yield run


def _calls(file: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for record in records(file):
        if record.fault:
            raise InputError(f"only part of a run: at line {record.line} of {file.name}, {record.fault}")
        if isinstance(record.value, dict) and _request(record.value) and _response(record.value):  # Or the call failed.
            yield file, record.value


def _runs(calls: Iterator[tuple[Path, dict[str, Any]]], origin: Origin) -> Iterator[NativeRun]:
    latest: dict[Any, NativeRun] = {}
    runs = []
    for file, record in calls:
        body, response = _request(record) or {}, _response(record)
        request = from_request(body)
        known = described(
            [], {"model": dig(response, "model")} | body | record | {"id": None, "success": None}, origin.rule
        )
        session = name_of(*(dig(place, key) for place in (record, record.get("metadata")) for key in _SESSIONS))
        # A task's calls are one run, whichever model they went to. With no task, only the prompt ties them together.
        key = (
            known.task_id,
            known.rollout,
            session,
            name_of(record.get("agent")),
            (known.task_id or session) or opening_of(request),
        )
        if (run := latest.get(key)) is None or starts_again(run.messages, request):
            run = latest[key] = known
            run.file, run.inherited, run.stated = file, len(replies_in(request)), Totals()
            runs.append(run)
        else:
            run.examples = run.inherited or 0
            run.verdict, run.reward = (known.verdict, known.reward) if known.verdict else (run.verdict, run.reward)
        add_call(run.messages, request, _reply(record, response))
    yield from runs


def _request(record: dict[str, Any]) -> dict[str, Any] | None:
    for holder in (record, *map(record.get, _REQUESTS)):
        for body in (holder, dig(holder, "body")):
            messages = dig(body, "messages") or dig(body, "input")
            if isinstance(messages, list) and messages and is_message(messages[0]):
                return body
    return None


def _response(record: dict[str, Any]) -> Any:
    given = next((record[key] for key in _RESPONSES if record.get(key)), None)
    return next((body for body in map(decoded, (given, dig(given, "body"))) if is_response(body)), given)


def _reply(record: dict[str, Any], response: Any) -> Chat:
    message = from_response(response) if is_response(response) else reply(response)
    cost = next(filter(None, map(record.get, ("cost", "response_cost", "cost_usd"))), None)
    usage = (usage_of(record.get("usage") or record, cost) or {}) | message.get("usage", {})
    return message | {"usage": usage} if usage else message
