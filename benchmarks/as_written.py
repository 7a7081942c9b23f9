"""The method as its paper describes it: every feature is recomputed from the whole prefix. speed.py's baseline.

It shares earlycall's rules, clipping and fitted numbers, so the two give the same vectors.
"""

from collections.abc import Iterable, Mapping, Sequence

import lightgbm
import numpy as np
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

from earlycall.features import FeatureLayer
from earlycall.features.reading import Reading, read_step
from earlycall.features.text import Encoder
from earlycall.features.tokens import PROMPT_CHARACTERS, TOKEN_PATTERN, clip, tokenise
from earlycall.features.tracker import Tracker
from earlycall.trajectories.types import Prefix, Reference

Heads = tuple[np.ndarray, list[lightgbm.Booster]]
"""The columns that a task's heads read, and those heads."""


class AsWritten:
    def __init__(
        self,
        layer: FeatureLayer,
        heads: Mapping[str, Heads],
        references: Mapping[str, Reference],
        training: Iterable[Prefix],
    ) -> None:
        self._heads, self._references = heads, references
        self._counted = len(layer.names) - layer.families.count("text")
        spellings = _spellings(training)
        self._blocks = [_as_scikit_learn(encoder, spellings) for encoder in layer.encoders]

    def vectors(self, prefixes: Sequence[Prefix]) -> np.ndarray:
        rows, texts = np.zeros((len(prefixes), self._counted), np.float32), []
        for prefix, row in zip(prefixes, rows, strict=True):
            tracker = Tracker(prefix.prompt, self._references.get(prefix.task_id))
            texts.append(_texts(prefix.prompt, [tracker.add(step)[0] for step in prefix.steps]))
            tracker.fill(row[: tracker.width])
        blocks = zip(self._blocks, zip(*texts, strict=True), strict=True)
        return np.hstack([rows, *(svd.transform(tfidf.transform(block)) for (tfidf, svd), block in blocks)])

    def scores(self, prefixes: Sequence[Prefix]) -> list[np.ndarray]:
        """For prefixes of one run."""
        columns, heads = self._heads[prefixes[0].task_id]
        vectors = self.vectors(prefixes)[:, columns]
        return [head.predict(vectors, num_threads=1) for head in heads]


def _texts(prompt: str, readings: list[Reading]) -> tuple[str, ...]:
    actions = [reading.action_text for reading in readings] or [""]
    feedback = [reading.feedback_text for reading in readings] or [""]
    return clip(prompt, PROMPT_CHARACTERS), "\n".join(actions), actions[-1], "\n".join(feedback), feedback[-1]


def _spellings(training: Iterable[Prefix]) -> dict[int, str]:
    """The word behind each token hash."""
    split = TfidfVectorizer(token_pattern=TOKEN_PATTERN).build_analyzer()
    spellings: dict[int, str] = {}
    for prefix in training:
        prompt, actions, _, feedback, _ = _texts(prefix.prompt, [read_step(step) for step in prefix.steps])
        text = "\n".join([prompt, actions, feedback])
        spellings.update(zip(tokenise(text).tolist(), split(text), strict=True))
    return spellings


def _as_scikit_learn(encoder: Encoder, spellings: dict[int, str]) -> tuple[TfidfVectorizer, TruncatedSVD]:
    terms = [" ".join(spellings[token] for token in divmod(term, 1 << 32) if token) for term in encoder.terms.tolist()]
    tfidf = TfidfVectorizer(
        token_pattern=TOKEN_PATTERN, ngram_range=(1, 2), sublinear_tf=True, vocabulary=terms, dtype=np.float32
    )
    tfidf.idf_ = encoder.idf
    svd = TruncatedSVD(encoder.components.shape[1])
    svd.components_ = encoder.components.T  # In this layout scikit-learn need not copy them for each call.
    return tfidf, svd
