"""Where decisions come from: a server, or a model in this process."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from earlycall.errors import InputError
from earlycall.stopping.decision import Decision, Grade
from earlycall.trajectories.types import Step

Ask = Callable[[list[dict[str, Any]], str, tuple[Step, ...]], Decision]
"""Decides on one run, given as its messages and also as the prompt and steps that they split into."""

Source = Callable[[str, Sequence[Grade]], Ask]


class StepFollower(Protocol):
    def add(self, step: Step) -> None: ...

    def decide(self) -> Decision: ...


class Model(Protocol):
    def start(self, task_id: str, prompt: str, grades: Sequence[Grade] = ()) -> StepFollower: ...


def open_source(model: str | Path | Model, timeout: float) -> Source:
    if isinstance(model, str) and model.strip().lower().startswith(("http://", "https://")):
        from earlycall.serving.client import Client  # httpx would double this package's import time.

        client = Client(model, timeout=timeout)
        return lambda task_id, grades: lambda messages, prompt, steps: client.decide(task_id, messages, grades)
    loaded = _load(model) if isinstance(model, str | Path) else model
    return lambda task_id, grades: _InProcess(loaded, task_id, grades)


def _load(name: str | Path) -> Model:
    folder = Path(name).expanduser()
    if not folder.is_dir():
        raise InputError(f"{name} is neither a model folder nor a server's URL, such as http://127.0.0.1:5000")
    from earlycall.stopping.predictor import Predictor  # Heavy, and a served model does not need it.

    return Predictor.load(folder)


class _InProcess:
    """Feeds the model each step once, and starts again if the caller has changed an earlier one."""

    def __init__(self, model: Model, task_id: str, grades: Sequence[Grade]) -> None:
        self._model, self._task_id, self._grades = model, task_id, grades
        self._seen: tuple[StepFollower, str, tuple[Step, ...]] | None = None

    def __call__(self, messages: list[dict[str, Any]], prompt: str, steps: tuple[Step, ...]) -> Decision:
        seen, self._seen = self._seen, None  # A watch that fails halfway must not be used again.
        if seen is None or seen[1:] != (prompt, steps[: len(seen[2])]):
            seen = (self._model.start(self._task_id, prompt, self._grades), prompt, ())
        watch, _, fed = seen
        for step in steps[len(fed) :]:
            watch.add(step)
        self._seen = (watch, prompt, steps)
        return watch.decide()
