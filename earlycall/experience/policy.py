"""The parts of EET that one job shares between all its issues."""

from dataclasses import dataclass, field
from typing import Any

from earlycall.experience.confidence import ConfidenceSource
from earlycall.experience.retrieval import Match, Retriever
from earlycall.experience.settings import Thresholds


@dataclass(frozen=True)
class EET:
    """Threads can share one. The paper's ablations are no `retriever`, and `thresholds.without_stops()`."""

    source: ConfidenceSource
    thresholds: Thresholds = field(default_factory=Thresholds)
    retriever: Retriever | None = None

    def recall(self, task_id: str, issue: str) -> Match | None:
        return self.retriever.retrieve(task_id, issue, self.thresholds.tau_sim) if self.retriever else None

    def describe(self) -> dict[str, Any]:
        version = self.retriever.version if self.retriever else None
        return {"confidence": self.source.name, "experience": version, **self.thresholds.model_dump()}
