"""Inspect AI's logs, in JSON or `.eval` form. Each epoch of a sample is a rollout."""

import zipfile
from collections.abc import Iterator
from typing import Any

from earlycall.errors import InputError, MissingExtraError
from earlycall.trajectories import files
from earlycall.trajectories.dialects.chat import amount, as_text, dig, marks_halt, usage_of
from earlycall.trajectories.dialects.inspect import from_inspect
from earlycall.trajectories.importer.findings import NativeRun, Origin, PassRule, ReadGrade, agent_name, name_of
from earlycall.trajectories.importer.readers.each import each_run

_LETTERS = {"c": 1.0, "p": 0.5, "i": 0.0, "n": 0.0, "yes": 1.0, "true": 1.0, "no": 0.0, "false": 0.0}


def recognises(record: dict[str, Any]) -> bool:
    return dig(record, "eval", "task") is not None and "status" in record


def read(record: dict[str, Any], origin: Origin) -> Iterator[NativeRun]:
    if not record.get("samples"):
        raise InputError("the Inspect log has no samples")
    yield from each_run(record["samples"], lambda sample: _run(sample, record["eval"], origin.rule))


def read_eval(origin: Origin) -> Iterator[NativeRun]:
    """Inspect compresses these archives in a way that Python's zipfile cannot read before 3.14."""
    try:
        from inspect_ai.log import read_eval_log, read_eval_log_samples
    except ImportError as error:
        raise MissingExtraError("Reading .eval logs", "inspect") from error
    path = origin.file.absolute()
    try:
        with zipfile.ZipFile(path) as archive:
            if any(member.file_size > files.MAX_BYTES for member in archive.infolist()):
                raise files.too_large("a sample")
        spec = read_eval_log(path, header_only=True).eval.model_dump(mode="json")
        samples = read_eval_log_samples(path, all_samples_required=False)
        yield from each_run(samples, lambda sample: _run(sample.model_dump(mode="json"), spec, origin.rule))
    except Exception as error:  # A boundary: Inspect lets through whatever its zip, zstd and JSON libraries raise.
        raise InputError(f"the Inspect log cannot be read: {str(error)[:200]}") from error


def _run(sample: dict[str, Any], spec: dict[str, Any], rule: PassRule) -> NativeRun:
    usage = {
        dig(choice, "message", "id"): usage_of(dig(event, "output", "usage"))
        for event in sample.get("events") or ()
        if event.get("event") == "model"
        for choice in dig(event, "output", "choices") or ()
    }
    limit, error = sample.get("limit"), sample.get("error")
    notes = [dig(sample, place, "earlycall") for place in ("metadata", "store")]
    notes += [dig(limit, "reason"), dig(limit, "message"), dig(error, "message")]
    notes += [event.get("message") for event in sample.get("events") or () if event.get("event") == "sample_limit"]
    settings = {"messages": "message_limit", "tokens": "token_limit", "seconds": "time_limit", "cost_usd": "cost_limit"}
    return NativeRun(
        from_inspect(_attached(sample.get("messages") or [], sample.get("attachments") or {}), usage),
        task_id=name_of(sample["id"]),
        agent=agent_name(as_text(spec.get("solver")).rpartition("/")[2] or "inspect", spec.get("model")),
        rollout=name_of(sample.get("epoch")),
        verdict=ReadGrade(None, "the sample ended in an error") if error else rule.judge(_rewards(sample, rule)),
        halted=any(map(marks_halt, notes)),
        ended=f"{dig(limit, 'type')} limit" if limit else "error" if error else "",
        limits={name: amount(dig(spec, "config", key)) for name, key in settings.items()},
        suite=as_text(spec.get("task")),
    )


def _attached(value: Any, attachments: dict[str, str]) -> Any:
    if isinstance(value, str) and value.startswith("attachment://"):
        return attachments.get(value.removeprefix("attachment://"), value)
    if isinstance(value, dict):
        return {key: _attached(inner, attachments) for key, inner in value.items()}
    return [_attached(inner, attachments) for inner in value] if isinstance(value, list) else value


def _rewards(sample: dict[str, Any], rule: PassRule) -> dict[str, Any]:
    """By scorer, or by `scorer.key` where a scorer gives several values."""
    rewards: dict[str, Any] = {}
    for scorer, score in (sample.get("scores") or {}).items():
        value = dig(score, "value")
        if isinstance(value, dict):
            rewards |= {key if key == rule.reward_key else f"{scorer}.{key}": _number(v) for key, v in value.items()}
        else:
            rewards[scorer] = _number(value)
    return rewards


def _number(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return _LETTERS[value.lower()] if value.lower() in _LETTERS else float(value)
    except ValueError:
        return value
