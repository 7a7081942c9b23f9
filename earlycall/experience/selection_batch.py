"""The selection stop over mini-swe-agent's batch runner: each candidate is a whole run in a fresh environment."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

from earlycall.errors import EarlycallError
from earlycall.experience import EET, Brief, Candidate, select_patch
from earlycall.experience.batch import pin_settings, run_swebench, swebench
from earlycall.trajectories.dialects.mini import from_mini
from earlycall.trajectories.messages import split_messages

CANDIDATES, PREDICTIONS = "candidates", "preds.json"
_run_once = swebench.process_instance


@dataclass
class SelectionTally:
    candidates: list[int] = field(default_factory=list)
    """How many candidates each finished issue took."""
    unfinished: list[str] = field(default_factory=list)


def select_batch(eet: EET, out: Path, arguments: Sequence[str], cap: int) -> SelectionTally:
    """Run `mini-extra swebench ARGUMENTS` up to `cap` times an issue, and put the chosen patches in OUT/preds.json."""
    pin_settings({**eet.describe(), "candidates": cap}, out, arguments)
    tally, predictions = SelectionTally(), out / PREDICTIONS
    solved_before = set(json.loads(predictions.read_bytes())) if predictions.exists() else set()

    def solve(instance: dict[str, Any], _: Path, config: dict[str, Any], progress: Any) -> None:
        task_id, runs = instance["instance_id"], _CandidateRuns(instance, out, config, progress)
        tally.unfinished.append(task_id)
        progress.on_instance_start(task_id)
        if task_id in solved_before:  # The runner was told to redo it.
            runs.forget()
            swebench.remove_from_preds_file(predictions, task_id)
        selection = select_patch(eet, task_id, instance["problem_statement"], runs.generate, cap=cap)
        if runs.crashed and not selection.patch:
            # An empty patch would be graded as the agent's failure, and a resume would skip the issue.
            progress.on_instance_end(task_id, "crashed")
            return
        selection.receipt.append_to(out)
        swebench.update_preds_file(predictions, task_id, runs.model_name, selection.patch)
        tally.unfinished.remove(task_id)
        tally.candidates.append(len(selection.candidates))
        progress.on_instance_end(task_id, selection.ending)

    with patch.object(swebench, "process_instance", solve):
        run_swebench(arguments, out, "earlycall eet select --")
    return tally


def require_finished(tally: SelectionTally) -> None:
    if tally.unfinished:
        raise EarlycallError(
            f"a crash left no patch for {', '.join(sorted(tally.unfinished))}: minisweagent.log has the cause. "
            "Run the same command again to try these once more"
        )


class _CandidateRuns:
    """One issue's candidates. Each is kept as a run of its own, so a resume pays for none twice."""

    def __init__(self, instance: dict[str, Any], out: Path, config: dict[str, Any], progress: Any) -> None:
        self._instance, self._task_id, self._config = instance, instance["instance_id"], config
        self._folder = out / CANDIDATES
        self._progress: Any = _StatusOnly(progress)
        self.crashed, self.model_name = False, ""

    def forget(self) -> None:
        for earlier in self._folder.glob("*"):
            shutil.rmtree(earlier / self._task_id, ignore_errors=True)

    def generate(self, brief: Brief) -> Candidate | None:
        folder = self._folder / str(brief.number)
        record = self._read(folder)
        if record is None or _crashed(record):
            statement = "\n\n".join(filter(None, (brief.issue, brief.guidance)))
            folder.mkdir(parents=True, exist_ok=True)
            _run_once({**self._instance, "problem_statement": statement}, folder, self._config, self._progress)
            record = self._read(folder)
        self.crashed |= record is None or _crashed(record)
        if record is None:  # The environment did not start.
            return None
        self.model_name = record["info"]["config"]["model"]["model_name"]
        prompt, steps = split_messages(from_mini(record["messages"]))
        return Candidate(record["info"]["submission"] or "", steps, prompt=prompt)

    def _read(self, folder: Path) -> dict[str, Any] | None:
        try:
            return json.loads((folder / self._task_id / f"{self._task_id}.traj.json").read_bytes())
        except (FileNotFoundError, ValueError):  # Not run yet, or cut short by a kill.
            return None


class _StatusOnly:
    """The runner's display counts issues, so a candidate may only change its issue's status line."""

    def __init__(self, progress: Any) -> None:
        self.update_instance_status = progress.update_instance_status

    def on_instance_start(self, task_id: str) -> None: ...

    def on_instance_end(self, task_id: str, status: str | None) -> None: ...


def _crashed(record: dict[str, Any]) -> bool:
    return "traceback" in record["info"]
