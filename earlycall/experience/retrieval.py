"""Finds the one earlier issue that is most like a new one."""

from dataclasses import dataclass

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from earlycall.experience.base import Experience, ExperienceBase, digest_issue


@dataclass(frozen=True, slots=True)
class Match:
    experience: Experience
    similarity: float


class Retriever:
    """TF-IDF cosine between an issue and the task abstracts. Thread-safe."""

    def __init__(self, base: ExperienceBase) -> None:
        self.version = base.version
        self._vectorizer = TfidfVectorizer(stop_words="english", sublinear_tf=True)
        has_words = self._vectorizer.build_analyzer()
        # One record a task, the surest: a task with many rollouts would otherwise lower the weight of its own words.
        surest = {record.task_id: record for record in sorted(base.records, key=lambda record: record.confidence)}
        self._records = [record for _, record in sorted(surest.items()) if has_words(record.abstract)]
        if self._records:
            self._abstracts = self._vectorizer.fit_transform([record.abstract for record in self._records])

    def retrieve(self, task_id: str, issue: str, tau_sim: float = 0.15) -> Match | None:
        """The top match if it is above `tau_sim`. Never the task's own record, whether known by id or by text."""
        if not self._records:
            return None
        similarities = (self._abstracts @ self._vectorizer.transform([issue]).T).toarray().ravel()
        name, digest = task_id.strip().casefold(), digest_issue(issue)
        own = [record.task_id.strip().casefold() == name or record.issue_digest == digest for record in self._records]
        similarities[own] = -1
        best = int(np.argmax(similarities))
        return Match(self._records[best], float(similarities[best])) if similarities[best] > tau_sim else None
