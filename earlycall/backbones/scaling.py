"""Puts features on one scale, for the backbones that need it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.preprocessing import StandardScaler

from earlycall.backbones.heads import BATCH_ROWS

LIMIT = np.float32(6)


@dataclass(frozen=True)
class Scaling:
    """Counts have long tails, so they are compressed first; the limit keeps an unseen extreme from deciding alone."""

    centre: np.ndarray
    factor: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> Self:
        scaler = StandardScaler()
        for start in range(0, len(vectors), BATCH_ROWS):
            scaler.partial_fit(np.arcsinh(vectors[start : start + BATCH_ROWS], dtype=np.float64))
        factor = np.where(scaler.var_ > 1e-12, 1 / scaler.scale_, 0)
        return cls(scaler.mean_.astype(np.float32), factor.astype(np.float32))

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        scaled = np.arcsinh(vectors, dtype=np.float32)
        scaled -= self.centre
        scaled *= self.factor
        return scaled.clip(-LIMIT, LIMIT, out=scaled)
