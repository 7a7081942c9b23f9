"""mini-swe-agent's SWE-bench batch runner, with EET. The runner hard-codes its agent class, so that is replaced."""

import json
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from earlycall.errors import InputError, MissingExtraError
from earlycall.experience import EET
from earlycall.experience.agent import EETAgent
from earlycall.experience.patch import DEFAULT_EXCLUDES
from earlycall.experience.receipts import SETTINGS
from earlycall.harnesses.monitor import contained
from earlycall.ledger.entry import Entry, Status
from earlycall.ledger.store import Ledger
from earlycall.stopping.decision import Action
from earlycall.trajectories.dialects.mini import from_mini
from earlycall.trajectories.messages import split_messages

try:
    from minisweagent.run.benchmarks import swebench
    from minisweagent.run.benchmarks.utils.common import ProgressTrackingAgent
except ImportError as error:
    raise MissingExtraError("Running mini-swe-agent", "mini") from error

LEDGER = "ledger.db"


def run_batch(eet: EET, out: Path, arguments: Sequence[str], excludes: Sequence[str] = ()) -> None:
    """Run `mini-extra swebench ARGUMENTS -o OUT`. The folder also gets a ledger and the receipts."""
    pin_settings(eet.describe(), out, arguments)
    ledger = Ledger(out / LEDGER, create=True)
    ledger.claim("mini-swe-agent+eet")  # Not the plain agent, so a monitor must not add its halts to this ledger.
    agent = partial(_BatchAgent, eet=eet, ledger=ledger, excludes=(*DEFAULT_EXCLUDES, *excludes))
    with patch.object(swebench, "ProgressTrackingAgent", agent):
        run_swebench(arguments, out, "earlycall eet run --")


def run_swebench(arguments: Sequence[str], out: Path, command: str) -> None:
    handlers = set(swebench.logger.handlers)
    try:
        swebench.app([*arguments, "-o", str(out)], prog_name=command, standalone_mode=False)
    finally:
        for handler in set(swebench.logger.handlers) - handlers:
            swebench.logger.removeHandler(handler)
            handler.close()


def pin_settings(described: dict[str, Any], out: Path, arguments: Sequence[str]) -> None:
    """The runner resumes a folder, so other settings would quietly mix two arms of an experiment."""
    if any(word.startswith(("-o", "--output")) for word in arguments):
        raise InputError("give the output folder as --out, before the two dashes")
    file, settings = out / SETTINGS, json.dumps(described, indent=2) + "\n"
    if any(out.glob("**/preds.json")) and not (file.is_file() and file.read_text(encoding="utf-8") == settings):
        raise InputError(f"{out} holds runs made with other EET settings, or without EET: choose a new --out")
    out.mkdir(parents=True, exist_ok=True)
    file.write_text(settings, encoding="utf-8")


class _BatchAgent(ProgressTrackingAgent, EETAgent):
    def __init__(self, *arguments: Any, ledger: Ledger, instance_id: str, **settings: Any) -> None:
        super().__init__(*arguments, instance_id=instance_id, task_id=instance_id, **settings)
        self._ledger = ledger

    def run(self, task: str = "", **variables: Any) -> dict:
        entry, crashed = Entry(task_id=self.task_id, source=str(self._ledger.path.parent)), True
        with contained(f"{self.task_id} is not in the ledger"):
            entry = entry.model_copy(update={"attempt": self._ledger.begin(entry)[0]})
        try:
            result = super().run(task, **variables)
            crashed = False
        finally:
            with contained(f"{self.task_id} has no receipt"):
                self.receipt().append_to(self._ledger.path.parent)
            with contained(f"the end of {self.task_id} was not recorded"):
                self._record_end(entry, crashed)
        return result

    def _record_end(self, entry: Entry, crashed: bool) -> None:
        messages = from_mini(self.messages)
        steps, submitted = split_messages(messages)[1], self.decision.action is Action.SUBMIT
        errors = [found.error for _, found in (self.stop.scores if self.stop else ()) if found.error]
        changes = {
            "status": Status.CRASHED if crashed else Status.SUBMITTED if submitted else Status.FINISHED,
            "call": self.decision if submitted else None,
            "steps": len(steps),
            "usage": tuple(step.usage for step in steps),
            "errors": len(errors),
            "error": errors[-1] if errors else None,
            "ending": self.messages[-1].get("extra", {}).get("exit_status"),
            "ended_at": time.time(),
        }
        self._ledger.save(entry.model_copy(update=changes), messages)
