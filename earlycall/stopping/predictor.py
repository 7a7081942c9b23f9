"""A fitted model, as users hold it."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self

from earlycall.features import FeatureLayer
from earlycall.stopping.channel import Channel, Scope, scope_of
from earlycall.stopping.decision import Decision, Grade
from earlycall.stopping.folds import fold_of
from earlycall.stopping.history import TaskHistory
from earlycall.stopping.outlook import Outlook, default_outlook, paper_outlook
from earlycall.stopping.settings import Recipe
from earlycall.stopping.storage import Parts, read_parts, write_parts
from earlycall.stopping.watch import Watch
from earlycall.trajectories.types import Prefix, Reference


class Predictor:
    """Decides whether a run may be halted. It holds no state about any run, so threads can share one."""

    def __init__(
        self,
        recipe: Recipe,
        history: TaskHistory | None,
        layer: FeatureLayer | None,
        references: Mapping[str, Reference],
        channels: Mapping[Scope, Channel],
    ) -> None:
        self.recipe, self.history, self.layer = recipe, history, layer
        self.references, self.channels = references, channels

    @property
    def uses_history(self) -> bool:
        return bool(self.history and self.history.tasks)

    @property
    def uses_references(self) -> bool:
        return bool(self.references)

    @cached_property
    def model_id(self) -> str:
        """A hash of the stored files."""
        with tempfile.TemporaryDirectory() as folder:
            return self.save(Path(folder))

    def channel_for(self, task_id: str) -> Channel:
        scope = scope_of(task_id, self.history, self.references)
        channel = self.channels.get(scope, Channel())
        if scope != "known" or not channel.backbones:
            return channel
        if self.references and task_id not in self.references:  # No overlap with it would read as a wrong patch.
            return replace(channel, backbones=())
        # The other backbones have learned this task's past outcomes by heart, and history has counted those already.
        return replace(
            channel, backbones=(channel.backbones[fold_of(task_id, len(channel.backbones), self.recipe.seed)],)
        )

    def outlook(self, task_id: str, grades: Sequence[Grade] = ()) -> Outlook:
        thresholds = self.channel_for(task_id).rehearsal.thresholds
        if self.history is None:
            return paper_outlook(thresholds)
        return default_outlook(self.history, self.recipe, thresholds, task_id, grades)

    def start(self, task_id: str, prompt: str, grades: Sequence[Grade] = ()) -> Watch:
        """Follow one run. `grades` are the agent's real grades so far, in the order in which they arrived."""
        channel = self.channel_for(task_id)
        state = self.layer.start(prompt, self.references.get(task_id)) if self.layer and channel.backbones else None
        return Watch(self.recipe, self.model_id, channel, self.outlook(task_id, grades), state)

    def decide(self, prefix: Prefix, grades: Sequence[Grade] = ()) -> Decision:
        watch = self.start(prefix.task_id, prefix.prompt, grades)
        for step in prefix.steps:
            watch.add(step)
        return watch.decide()

    def save(self, folder: Path | str) -> str:
        """Write plain files into a new or empty folder, and return the model's id."""
        parts = Parts(self.recipe, self.history, self.layer, self.references, self.channels)
        self.model_id = write_parts(parts, Path(folder))
        return self.model_id

    @classmethod
    def load(cls, folder: Path | str) -> Self:
        """Open a saved predictor, or the folder of an MLflow model that holds one."""
        parts, model_id = read_parts(Path(folder))
        predictor = cls(*parts)
        predictor.model_id = model_id
        return predictor
