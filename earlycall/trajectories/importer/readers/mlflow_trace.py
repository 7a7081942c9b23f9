"""An MLflow trace in its JSON form. A trace is a run, its chat-model spans are the steps, and feedback is the grade."""

from collections.abc import Iterator
from typing import Any

from earlycall.errors import InputError
from earlycall.trajectories.dialects.chat import Chat, billed, dig, reply, said, tool_result, usage_of
from earlycall.trajectories.dialects.providers import from_messages, from_response, is_message
from earlycall.trajectories.dialects.stitch import add_call
from earlycall.trajectories.importer.findings import NativeRun, Origin, agent_name, name_of
from earlycall.trajectories.json_text import parse

_MODEL_SPANS = ("CHAT_MODEL", "LLM")


def recognises(record: dict[str, Any]) -> bool:
    is_row = "trace" in record and ("trace_id" in record or "request_id" in record)  # From search_traces.
    return is_row or (isinstance(dig(record, "data", "spans"), list) and "info" in record)


def read(record: dict[str, Any], origin: Origin) -> Iterator[NativeRun]:
    trace = _decoded(record.get("trace", record))
    info, spans = trace["info"], trace["data"]["spans"]
    spans = sorted(spans, key=lambda span: int(span.get("start_time_unix_nano") or span.get("start_time") or 0))
    root_inputs = _attribute(spans[0], "mlflow.spanInputs") if spans else None
    places = [info.get("tags"), info.get("trace_metadata") or info.get("request_metadata"), root_inputs]

    def tagged(*keys: str) -> str | None:
        return name_of(*(dig(place, key) for place in places for key in keys))

    calls = _model_calls(spans)
    model = next(filter(None, (dig(_attribute(span, "mlflow.spanInputs"), "model") for span in calls)), None)
    yield NativeRun(
        _messages(spans, calls),
        task_id=tagged("task_id", "instance_id", "sample_id"),
        agent=name_of(dig(places[0], "agent"), dig(places[1], "agent")) or agent_name(None, model),
        rollout=tagged("rollout"),
        verdict=origin.rule.judge(_feedback(info)),
        ended="" if info.get("state", info.get("status")) == "OK" else "trace did not end well",
        skip="" if tagged("task_id", "instance_id", "sample_id") else "the trace has no task: tag it with task_id",
    )


def _decoded(value: Any) -> Any:
    try:
        return parse(value.encode(errors="replace")) if isinstance(value, str) else value
    except InputError:
        return value


def _attribute(span: dict[str, Any], name: str) -> Any:
    return _decoded(dig(span, "attributes", name))


def _model_calls(spans: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A framework's span around the client's span is the same call."""
    calls = [span for span in spans if _attribute(span, "mlflow.spanType") in _MODEL_SPANS]
    wrappers = {span.get("parent_span_id") or span.get("parent_id") for span in calls} - {None}
    return [span for span in calls if (span.get("span_id") or dig(span, "context", "span_id")) not in wrappers]


def _messages(spans: list[dict[str, Any]], calls: list[dict[str, Any]]) -> list[Chat]:
    run: list[Chat] = []
    results: list[Chat] = []
    for span in spans:
        outputs = _attribute(span, "mlflow.spanOutputs")
        if _attribute(span, "mlflow.spanType") == "TOOL":
            results.append(tool_result(outputs))
        elif outputs is not None and any(span is call for call in calls):  # A call that failed has no outputs.
            request = _request(_attribute(span, "mlflow.spanInputs"))
            if run and not any(message["role"] == "assistant" for message in request):
                run += results  # The request does not carry the conversation, so the tools' own spans have to.
            add_call(run, request, _reply(span, outputs))
            results = []
    return run + results if run else []


def _request(inputs: Any) -> list[Chat]:
    if isinstance(inputs, dict):
        inputs = next((inputs[key] for key in ("messages", "input", "prompt") if inputs.get(key)), None)
    if isinstance(inputs, list) and len(inputs) == 1 and isinstance(inputs[0], list):  # LangChain's batch of one.
        inputs = inputs[0]
    return from_messages(inputs) if isinstance(inputs, list) else [said("user", inputs)] if inputs else []


def _reply(span: dict[str, Any], outputs: Any) -> Chat:
    if generations := dig(outputs, "generations"):  # LangChain.
        outputs = generations[0][0].get("message") or generations[0][0].get("text")
    is_response = is_message(outputs) or dig(outputs, "choices") or isinstance(dig(outputs, "output"), list)
    message = from_response(outputs) if is_response else reply(outputs)
    usage = message.get("usage") or usage_of(_attribute(span, "mlflow.chat.tokenUsage")) or {}
    usage |= billed(cost=dig(_attribute(span, "mlflow.llm.cost"), "total_cost")) or {}
    return message | {"usage": usage} if usage else message


def _feedback(info: dict[str, Any]) -> dict[str, Any]:
    rewards = {}
    for assessment in sorted(info.get("assessments") or (), key=lambda given: str(given.get("create_time"))):
        if "feedback" in assessment and assessment.get("valid", True):
            value = dig(assessment, "feedback", "value")
            name = assessment.get("assessment_name") or assessment["name"]
            rewards[name] = {"yes": True, "no": False}.get(value, value) if isinstance(value, str) else value
    return rewards
