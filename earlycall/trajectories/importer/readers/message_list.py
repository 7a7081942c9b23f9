"""A record with a list of OpenAI or Anthropic messages, or the bare list. A benchmark folder's lines are such."""

from collections.abc import Iterator
from typing import Any

from earlycall.trajectories.dialects.chat import amount, as_text, dig, marks_halt, said
from earlycall.trajectories.dialects.mini import from_mini
from earlycall.trajectories.dialects.providers import from_messages, is_message
from earlycall.trajectories.importer.findings import NativeRun, Origin, PassRule, ReadGrade, agent_name, name_of
from earlycall.trajectories.json_text import parse
from earlycall.trajectories.tables import parse_flag

_LISTS = ("messages", "trajectory", "traj", "conversation", "conversations", "history")
_FLAGS = ("resolved", "passed", "pass", "success", "label")


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(map(is_message, value[:3]))


def recognises(record: dict[str, Any]) -> bool:
    return _list_key(record) is not None or ("messages" in record and "task_id" in record)


def read(record: Any, origin: Origin) -> Iterator[NativeRun]:
    fields = record if isinstance(record, dict) else {"messages": record}
    given = fields[_list_key(fields) or "messages"]
    given = (parse(given.encode(errors="replace")) if isinstance(given, str) else given) or []
    is_mini = any(dig(message, "extra", "response") or dig(message, "extra", "actions") for message in given)
    messages = from_mini(given) if is_mini else from_messages(given)
    if fields.get("system"):
        messages.insert(0, said("system", fields["system"]))
    places = (fields, fields.get("metadata"))
    limits = fields.get("limits")
    yield NativeRun(
        messages,
        task_id=name_of(
            *(dig(place, key) for key in ("task_id", "instance_id", "task_name", "sample_id") for place in places),
            fields.get("id"),
        ),
        agent=name_of(fields.get("agent")) or agent_name(None, fields.get("model") or fields.get("model_name")),
        rollout=name_of(*(fields.get(key) for key in ("rollout", "epoch", "trial"))),
        verdict=_verdict(fields, origin.rule),
        halted=fields.get("halted") is True or marks_halt(fields.get("exit_status")),
        ended=as_text(fields.get("ended")),
        limits={name: amount(limit) for name, limit in limits.items()} if isinstance(limits, dict) else {},
        suite=as_text(fields.get("suite")),
    )


def _list_key(record: dict[str, Any]) -> str | None:
    for key in _LISTS:
        value = record.get(key)
        # Parquet files often hold the list as JSON text.
        if is_chat(value) or (isinstance(value, str) and value.startswith("[") and '"role"' in value):
            return key
    return None


def _verdict(fields: dict[str, Any], rule: PassRule) -> ReadGrade | None:
    if isinstance(fields.get("rewards"), dict):
        return rule.judge(fields["rewards"])
    if rule.reward_key in fields:
        return rule.judge({str(rule.reward_key): fields[str(rule.reward_key)]})
    for key in _FLAGS:
        value = fields.get(key)
        if value is not None and (key == "resolved" or value in (True, False)):
            resolved = parse_flag(key, str(value))
            return None if resolved is None else ReadGrade(resolved)
    return rule.judge({"reward": fields["reward"]}) if "reward" in fields else None
