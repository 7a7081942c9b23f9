"""A Harbor trial folder. It is one run, whatever other logs its agent left in it."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from earlycall.errors import InputError
from earlycall.trajectories.dialects.chat import Chat, amount, as_text, dig
from earlycall.trajectories.documents import load
from earlycall.trajectories.files import READ_ERRORS
from earlycall.trajectories.importer.findings import NativeRun, Origin, PassRule, ReadGrade, agent_name, name_of
from earlycall.trajectories.importer.readers import atif
from earlycall.trajectories.importer.readers.each import MISSHAPEN, misshapen
from earlycall.trajectories.importer.readers.harbor_reward import errors_of, verdict_of, was_halted

NativeLog = Callable[[Path], NativeRun | None]
_RESULTS = ("result.json", "results.json")


def is_trial(folder: Path) -> bool:
    # os.path's tests answer False for a folder that may not be searched, where pathlib's raise.
    if os.path.isdir(folder / "agent") and os.path.isdir(folder / "verifier"):  # noqa: PTH112
        return True
    return any(_describing(folder / name) for name in ("config.json", *_RESULTS))


def read_trial(folder: Path, rule: PassRule, native_log: NativeLog) -> NativeRun:
    """`native_log` finds a run in another format, for agents that write no ATIF."""
    described = map(_describing, [*map(folder.joinpath, _RESULTS), *sorted(folder.glob("*.json"))])
    result = next((description for description in described if "task_name" in description), {})
    config = result.get("config") or _describing(folder / "config.json")
    trial = name_of(result.get("trial_name"), config.get("trial_name")) or folder.resolve().name
    task, _, rollout = trial.rpartition("__")
    # Harbor shortens the task's name within a trial's name.
    configured = dig(config, "task", "name") or Path(as_text(dig(config, "task", "path"))).name
    info, errors = result.get("agent_info"), errors_of(result)
    run = NativeRun(
        [],
        task_id=name_of(result.get("task_name"), configured, task, trial),
        agent=agent_name(dig(info, "name"), dig(info, "model_info", "name")),
        rollout=rollout if task else None,
        verdict=verdict_of(result, folder, rule),
        halted=was_halted(result),
        ended=as_text(errors[0].get("exception_type")) if errors else "",
        limits={
            "timeout_multiplier": amount(config.get("agent_timeout_multiplier") or config.get("timeout_multiplier")),
            "seconds": amount(dig(config, "agent", "override_timeout_sec")),
            "steps": amount(dig(config, "agent", "kwargs", "max_turns")),
        },
    )
    if not result and any((folder / name).exists() for name in _RESULTS):
        run.verdict = ReadGrade(None, "the trial's result.json is damaged, so its reward may not be valid")
    try:
        for logs in _log_folders(folder, result):
            if part := _trajectory(logs, rule) or native_log(logs):
                run.messages += _unrepeated(part.messages, run.messages)
                run.agent, run.halted = run.agent or part.agent, run.halted or part.halted
    except (InputError, *READ_ERRORS) as error:
        run.skip = f"the trial's trajectory cannot be read: {error}"
    except MISSHAPEN as error:
        run.skip = f"the trial's trajectory cannot be read: {misshapen(error)}"
    if not run.messages:
        run.skip = run.skip or "the trial left no trajectory"
    return run


def _describing(file: Path) -> dict[str, Any]:
    """The content of a trial's result or settings, or nothing for any other file."""
    try:
        content: Any = load(file) if file.is_file() else None
    except (InputError, *READ_ERRORS):
        return {}
    is_result = dig(content, "task_name") and ("verifier_result" in content or "agent_info" in content)
    return content if is_result or (dig(content, "trial_name") and "task" in content) else {}


def _log_folders(folder: Path, result: dict[str, Any]) -> list[Path]:
    """Of a multi-step trial, in the order in which its steps ran."""
    order = {step.get("step_name"): place for place, step in enumerate(result.get("step_results") or ())}
    steps = sorted(folder.glob("steps/*/agent"), key=lambda logs: (order.get(logs.parent.name, len(order)), logs))
    return steps or [folder / "agent" if (folder / "agent").is_dir() else folder]


def _trajectory(logs: Path, rule: PassRule) -> NativeRun | None:
    file = logs / "trajectory.json"
    document = load(file) if file.is_file() else None
    return next(atif.read(document, Origin(file, rule))) if document and atif.recognises(document) else None


def _unrepeated(messages: list[Chat], earlier: list[Chat]) -> list[Chat]:
    """An agent that resumes its session logs the earlier steps of a multi-step trial again."""
    return messages[len(earlier) :] if messages[: len(earlier)] == earlier else messages
