"""Progress of long work, on standard error."""

import time
from pathlib import Path

from rich.console import Console

from earlycall.stopping.dataset import Dataset

_SHOWN_PROBLEMS = 20


class Narrator:
    """Prints one timed line for each stage, which reads as well in a log file as in a terminal."""

    def __init__(self) -> None:
        self._console, self._began = Console(stderr=True, markup=False, highlight=False), time.monotonic()

    def __call__(self, message: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        self._console.print(f"[{minutes:2}:{seconds:02}] {message}", soft_wrap=True)

    def load(self, folder: Path, *, text: bool) -> Dataset:
        self(f"reading {folder}")
        dataset = Dataset.load(folder, text=text)
        for problem in dataset.problems[:_SHOWN_PROBLEMS]:
            self(f"skipped {problem}")
        if len(dataset.problems) > _SHOWN_PROBLEMS:
            self(f"and {len(dataset.problems) - _SHOWN_PROBLEMS} more; `earlycall summary` lists them")
        self(f"{len(dataset.runs):,} labelled runs and {len(dataset.outcomes):,} other outcomes")
        return dataset
