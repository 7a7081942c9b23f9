"""Steps in Harbor's Agent Trajectory Interchange Format (ATIF), versions 1.0 to 1.8."""

from collections.abc import Callable, Iterable
from typing import Any

from earlycall.trajectories.dialects.chat import (
    Chat,
    add_usage,
    amount,
    as_text,
    billed,
    dig,
    reply,
    said,
    tool_call,
    tool_result,
    total,
)

_MODEL_FIELDS = ("model_name", "metrics", "tool_calls", "reasoning_content")


def from_atif(steps: Iterable[Any], subagent_usage: Callable[[Any], Chat | None] | None = None) -> list[Chat]:
    """Takes Harbor's Step objects or their JSON form, in order, across continuation files.

    A subagent's calls are not steps of this run. `subagent_usage` prices a reference to one, for the step that waited.
    """
    converted: list[Chat] = []
    latest: Chat | None = None
    for given in steps:
        step = given if isinstance(given, dict) else given.model_dump(mode="json")
        if step.get("is_copied_context"):
            continue
        results, text = dig(step, "observation", "results") or [], as_text(step.get("message"))
        feedback = [tool_result(r["content"], r.get("source_call_id")) for r in results if r.get("content") is not None]
        if step["source"] != "agent":
            converted.append(said("system" if step["source"] == "system" else "user", text))
        elif _is_model_call(step, text, feedback, latest):
            calls = step.get("tool_calls") or ()
            made = [tool_call(c.get("function_name"), c.get("arguments"), c.get("tool_call_id")) for c in calls]
            latest = reply(text, made, step.get("reasoning_content"), atif_usage(step))
            converted.append(latest)
        elif text and not feedback:
            feedback = [tool_result(text)]
        converted.extend(feedback)
        references = [reference for result in results for reference in result.get("subagent_trajectory_ref") or ()]
        if latest and subagent_usage and (usage := add_usage(latest.get("usage"), *map(subagent_usage, references))):
            latest["usage"] = usage
    return converted


def _is_model_call(step: dict[str, Any], text: str, feedback: list[Chat], latest: Chat | None) -> bool:
    if step.get("llm_call_count") is not None:
        return step["llm_call_count"] != 0
    if any(step.get(field) for field in _MODEL_FIELDS):
        return True
    # Before ATIF 1.7, some agents log a tool's result as an agent step of its own, with nothing from a model in it.
    is_result = feedback or dig(step, "extra", "tool_call_id")
    only_repeats = not text or not feedback or any(text == result["content"] for result in feedback)
    return not (latest and is_result and only_repeats)


def atif_usage(step: dict[str, Any]) -> Chat | None:
    metrics = step.get("metrics")
    prompt, cached, completion = (amount(dig(metrics, f"{kind}_tokens")) for kind in ("prompt", "cached", "completion"))
    # ATIF says that the prompt tokens include the cached ones. An agent's own figures show when they do not.
    if prompt is not None and cached:
        apart = total(prompt, cached, completion, dig(metrics, "extra", "cache_creation_tokens"))
        if cached > prompt or dig(metrics, "extra", "total_tokens") == apart:
            prompt = apart - (completion or 0)
    return billed(prompt, cached, completion, dig(metrics, "cost_usd"))
