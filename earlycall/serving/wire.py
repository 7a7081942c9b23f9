"""What crosses the wire, and its limits. Errors name a place and a cause, and never quote the request."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from earlycall.errors import InputError
from earlycall.stopping.decision import Action, Decision, Grade

MAX_ITEMS = 1_000
MAX_MESSAGES = 100_000
MAX_GRADES = 100_000
MAX_TASK_ID = 1_000
MAX_BYTES = 32 * 2**20
"""For all the items of a request together."""

KEYS = ("task_id", "messages", "grades")
GRADES = TypeAdapter(list[Grade])


@dataclass(frozen=True, slots=True)
class Item:
    """One question. Its messages and grades are still as they came, since a cached run needs only the newest."""

    task_id: str
    messages: list[Any]
    grades: list[Any]


def request_item(task_id: str, messages: Sequence[Any], grades: Sequence[Grade] = ()) -> dict[str, Any]:
    item: dict[str, Any] = {"task_id": task_id, "messages": messages}
    if grades:
        item["grades"] = GRADES.dump_python(list(grades), exclude_defaults=True)
    return item


def parse_item(raw: Any) -> Item:
    if not isinstance(raw, dict):
        raise InputError("each input must be an object with 'task_id' and 'messages'")
    if raw.keys() - KEYS:
        raise InputError("an input has a key other than 'task_id', 'messages' and 'grades'")
    task_id, messages, grades = map(raw.get, KEYS)
    # Benchmark folders accept numbered tasks, so requests do too.
    if type(task_id) is int:
        task_id = str(task_id)
    if not isinstance(task_id, str) or not 0 < len(task_id) <= MAX_TASK_ID:
        raise InputError(f"task_id must be text of 1 to {MAX_TASK_ID:,} characters")
    return Item(
        task_id,
        _bounded_list("messages", messages, MAX_MESSAGES),
        [] if grades is None else _bounded_list("grades", grades, MAX_GRADES),
    )


def parse_grades(raw: list[Any]) -> list[Grade]:
    try:
        return GRADES.validate_python(raw)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        index, *path = first["loc"]
        field = f".{path[0]}" if path and path[0] in Grade.model_fields else ""
        raise InputError(f"grades[{index}]{field}: {first['msg']}") from error


def reply_item(decision: Decision) -> dict[str, Any]:
    return decision.model_dump(mode="json")


def parse_reply(body: Any) -> Decision:
    """The decision in the reply to a request of one item."""
    predictions = body.get("predictions") if isinstance(body, dict) else None
    if not (isinstance(predictions, list) and len(predictions) == 1):
        raise InputError("it has no list of one prediction")
    try:
        decision = Decision.model_validate(predictions[0])
    except ValidationError as error:
        raise InputError("its prediction is not a decision") from error
    if "action" not in decision.model_fields_set or decision.action == Action.SUBMIT:
        raise InputError("its action is neither continue nor halt")
    if decision.action == Action.HALT and (decision.predicted is None or decision.error):
        raise InputError("it halts without a sound prediction")
    return decision


def _bounded_list(name: str, value: Any, limit: int) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{name} must be a list")
    if len(value) > limit:
        raise InputError(f"there are {len(value):,} {name}, and the limit is {limit:,}")
    return value
