"""For a harness that grades in batches: run a pilot, grade it, and go on with what its grades have taught."""

import subprocess
from collections.abc import Callable

from earlycall.errors import InputError
from earlycall.ledger.grading import GradeFiles, record_grades
from earlycall.ledger.store import Ledger


def run_in_batches(
    run_first: Callable[[int | None], None],
    ledger: Ledger,
    pilot: int | None,
    grader: str | None,
    files: GradeFiles,
    say: Callable[[str], None],
) -> None:
    """`run_first(n)` runs what is left of the first n tasks, or of all. `grader` is the user's own shell command."""
    if grader and not files.paths:
        raise InputError("--grader needs --grades, the file in which it leaves its grades")

    def take_grades() -> None:
        for line in record_grades(ledger, files).summary():
            say(line)

    if files.paths and not grader:
        take_grades()
    for first in (pilot, None) if pilot and grader else (pilot,):
        run_first(first)
        if grader:
            if status := subprocess.run(grader, shell=True, check=False).returncode:
                raise InputError(f"the grader exited with status {status}. No run is lost: mend it and run this again")
            take_grades()
    if pilot and not grader:
        say("The pilot is done. Grade it, then run this again with --grades FILE in place of --pilot.")
