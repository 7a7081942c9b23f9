"""SWE-bench's reports on one instance and on a whole run, in the spellings of its releases, sb-cli and OpenHands."""

from collections.abc import Iterator
from typing import Any

from earlycall.trajectories.dialects.chat import dig
from earlycall.trajectories.importer.findings import Label, Origin, name_of
from earlycall.trajectories.importer.naming import task_from_path

EMPTY_PATCH = "empty patch"
NOT_EVALUATED = "it has not been evaluated"
_PASSED = ("resolved_ids", "resolved")
_FAILED = ("unresolved_ids", "unresolved")
_EMPTY = ("empty_patch_ids", "no_generation")
_BROKEN = ("error_ids", "failed_ids", "empty_error_patch_ids", "no_logs", "install_fail", "reset_failed")
_WAITING = ("incomplete_ids", "pending_ids")
_GRADED = ("completed_ids", "with_logs", "generated", "submitted_ids")


def recognises(record: dict[str, Any]) -> bool:
    if any(isinstance(record.get(key), list) for key in _PASSED):
        return True
    return _is_instance(record) or _is_instance(next(iter(record.values()), None)) or _is_line(record)


def read(record: dict[str, Any], origin: Origin) -> Iterator[Label]:
    if any(isinstance(record.get(key), list) for key in _PASSED):
        yield from _whole_run(record)
    elif _is_line(record) or _is_instance(record):
        task_id = name_of(record.get("instance_id"), record.get("task_id")) or task_from_path(origin.file).task_id
        yield _instance(task_id, record if "resolved" in record else record["report"])
    else:
        yield from (_instance(task_id, report) for task_id, report in record.items() if isinstance(report, dict))


def _is_instance(report: Any) -> bool:
    return isinstance(report, dict) and isinstance(report.get("resolved"), bool)


def _is_line(record: dict[str, Any]) -> bool:
    named = "instance_id" in record or "task_id" in record
    return named and ("resolved" in record or _is_instance(record.get("report")))


def _instance(task_id: str, report: dict[str, Any]) -> Label:
    resolved = report.get("resolved")
    if resolved not in (True, False) or (not resolved and (report.get("error_eval") or report.get("error"))):
        return Label(task_id, None, note="its evaluation ended in an error")
    is_empty = report.get("patch_is_None") or report.get("patch_exists") is False or report.get("empty_generation")
    note = EMPTY_PATCH if is_empty and not resolved else ""
    return Label(task_id, bool(resolved), name_of(dig(report, "rollout")), name_of(dig(report, "agent")), note)


def _whole_run(report: dict[str, Any]) -> Iterator[Label]:
    def listed(keys: tuple[str, ...]) -> list[str]:
        return [task for key in keys if isinstance(report.get(key), list) for task in map(name_of, report[key]) if task]

    passed, failed = listed(_PASSED), listed(_FAILED)
    names_failures = any(isinstance(report.get(key), list) for key in _FAILED)
    graded = next((report[key] for key in _GRADED if isinstance(report.get(key), list)), None)
    groups = [
        (listed(_EMPTY), False, EMPTY_PATCH),
        (listed(_BROKEN), None, "its evaluation ended in an error"),
        (failed, False, ""),
        (listed(_WAITING), None, NOT_EVALUATED),
        ([] if names_failures else graded or [], False, ""),
    ]
    yield from (Label(task, True) for task in passed)
    yield from (Label(task, False) for task in sorted(set(passed) & set(failed)))  # So that the conflict is reported.
    seen = set(passed)
    for tasks, resolved, note in groups:
        yield from (Label(task, resolved, note=note) for task in tasks if task not in seen)
        seen.update(tasks)
    if not names_failures and graded is None:
        yield Label(None, False, note="not among the resolved tasks, in a report that lists only those")
