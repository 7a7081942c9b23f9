"""What `plan` and `check` do once their plan is open: take grades, then print or run the next batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from earlycall.cli.options import grade_files, tell
from earlycall.errors import InputError

if TYPE_CHECKING:
    from earlycall.ledger.entry import RunKey
    from earlycall.ledger.grade_files import GradeFiles
    from earlycall.ledger.stored_plan import StoredPlan


@dataclass(frozen=True)
class PlanTurn:
    """The options that are about this call, and not about the plan."""

    grades: list[Path] | None
    command: str | None
    rollout: str | None
    reward_key: str | None
    give_up: bool
    retry: bool

    def __post_init__(self) -> None:
        if self.give_up and self.retry:
            raise InputError("--give-up and --retry undo each other: give one")
        if self.command is not None and not self.command.strip():
            raise InputError("--exec is empty: give the command that runs and grades a batch")
        if self.rollout and (self.command or not self.grades):
            raise InputError("--rollout goes with --grades and no --exec. A command writes a rollout column")
        if not self.command and (lacking := next((path for path in self.grades or () if not path.exists()), None)):
            raise InputError(f"{lacking} does not exist")

    @property
    def files(self) -> "GradeFiles":
        return grade_files(self.grades, self.reward_key, 1.0, rollout=self.rollout)


def take_turn(stored: "StoredPlan", turn: PlanTurn) -> list["RunKey"]:
    """Gives the batch that it printed, which is empty once the plan is done."""
    from earlycall.reports.plan_status import batch_line, opening_lines

    if not stored.asked():
        tell(*opening_lines(stored))
    elif not stored.awaited() and not turn.grades and not turn.retry and stored.current().done:
        tell(f"The plan in {stored.ledger.path} had ended, so nothing is run. Another agent needs another --ledger.")
    if turn.command:
        _run_to_the_end(stored, turn, turn.command)
        return []
    _take_grades(stored, turn)
    _review_ungraded(stored, turn)
    if batch := stored.next_batch():
        typer.echo(_batch_text(stored, batch), nl=False)
        tell(batch_line(stored, batch))
    return batch


def _take_grades(stored: "StoredPlan", turn: PlanTurn) -> None:
    if any(stored.batches_folder.glob("batch-*")):
        from earlycall.ledger.command import BatchCommand

        with BatchCommand(stored, grade_files(None, turn.reward_key, 1.0), tell).in_charge():
            pass
    if turn.grades:
        from earlycall.ledger.attempts import hand_in

        if not stored.asked():
            stored.next_batch()  # The draw comes before any result.
        grading = hand_in(stored, turn.files)
        tell(f"New grades recorded: {len(grading.outcomes):,}.", *grading.warnings)


def _run_to_the_end(stored: "StoredPlan", turn: PlanTurn, command: str) -> None:
    from earlycall.ledger.command import BatchCommand
    from earlycall.reports.plan_status import batch_line

    runner = BatchCommand(stored, turn.files, tell)
    with runner.in_charge():
        _review_ungraded(stored, turn)
        while batch := stored.next_batch():
            tell(batch_line(stored, batch))
            stored.ledger.database.require_writable()
            runner.run(command, batch, _batch_text(stored, batch))


def _review_ungraded(stored: "StoredPlan", turn: PlanTurn) -> None:
    if turn.give_up:
        stored.give_up(stored.awaited())
    if turn.retry:
        stored.retry()


def _batch_text(stored: "StoredPlan", batch: Sequence["RunKey"]) -> str:
    with_rollouts = stored.options.get("shows_rollouts")
    return "".join(f"{task_id}\t{rollout}\n" if with_rollouts else f"{task_id}\n" for task_id, rollout in batch)
