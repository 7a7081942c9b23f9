"""Writes a run out as text of bounded length, for a prompt or a record."""

from collections.abc import Sequence

import orjson

from earlycall.features.actions import is_edit, is_test, read_actions
from earlycall.features.types import WRITING_MODES, Edit
from earlycall.trajectories.types import Step, ToolCall


def clip(text: str, limit: int) -> str:
    """At most about `limit` characters: the start and the end, where a test run has its verdict."""
    text = text.strip()
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-(limit // 2) :]}"
    return text.encode(errors="replace").decode()  # A lone surrogate cannot be sent or stored.


def call_text(call: ToolCall) -> str:
    """The arguments' text without JSON's keys and escapes."""
    try:
        arguments = orjson.loads(call.arguments)
    except orjson.JSONDecodeError:
        return call.arguments
    texts = [value for value in arguments.values() if isinstance(value, str)] if isinstance(arguments, dict) else []
    return "\n".join(texts) or call.arguments


def action_text(step: Step) -> str:
    """An agent without tool calls writes its command into its reply."""
    return "\n".join(map(call_text, step.calls)) if step.calls else step.thought


def is_milestone(step: Step) -> bool:
    return is_edit(step) or is_test(step)


def written_by(step: Step) -> list[Edit]:
    return [edit for action in read_actions(step) for edit in action.edits if edit.mode in WRITING_MODES]


def transcribe(steps: Sequence[Step], limit: int) -> str:
    """The edits, the test runs and the last three steps, keeping the latest that fit."""
    entries: list[str] = []
    for number in range(len(steps), 0, -1):
        step = steps[number - 1]
        if number <= len(steps) - 3 and not is_milestone(step):
            continue
        parts = {
            "said": clip(step.thought, 400),
            "ran": clip("\n".join(map(call_text, step.calls)), 800),
            "saw": clip("\n".join(step.feedback), 600),
        }
        entry = "\n".join([f"Step {number}", *(f"{name}: {text}" for name, text in parts.items() if text)])
        limit -= len(entry)
        if entries and limit < 0:
            break
        entries.append(entry)
    return "\n\n".join(reversed(entries))
