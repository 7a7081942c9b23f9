"""What the vector backbones share: a success head and a failure head, and the cases where one needs no fitting."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from earlycall.backbones.protocol import Examples, Inputs
from earlycall.backbones.settings import Settings, stored_header, write_header
from earlycall.errors import InputError

S = TypeVar("S", bound=Settings)

BATCH_ROWS = 4096


@dataclass(frozen=True)
class Labels:
    """One head's side of some examples. The weights have mean 1, and the offsets include the head's intercept."""

    targets: np.ndarray
    weights: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, examples: Examples, column: int, intercept: float = 0.0) -> Self:
        weights = np.asarray(examples.weights, np.float64)
        return cls(
            examples.targets[:, column].astype(np.float64),
            weights / weights.mean() if weights.any() else weights,
            examples.offsets[:, column].astype(np.float64) + intercept,
        )

    def has_both_classes(self) -> bool:
        return len(np.unique(self.targets[self.weights > 0])) == 2

    def intercept(self) -> float:
        """The constant that best corrects the offsets. Half an example of each class keeps it finite."""

        def surplus(shift: float) -> float:
            return self.weights @ (expit(self.offsets + shift) - self.targets) + expit(shift) - 0.5

        reach = 50 + np.abs(self.offsets).max(initial=0)
        return brentq(surplus, -reach, reach)


@dataclass(frozen=True)
class Head(Generic[S]):
    settings: S
    train: Labels
    validation: Labels | None
    directions: np.ndarray | None


class TwoHeads(ABC, Generic[S]):
    """The parameters apply to both heads; those under the key `failure` replace them for the failure head."""

    reads_text: ClassVar[bool] = False
    settings_class: type[S]

    def __init__(self, parameters: Mapping[str, Any], seed: int) -> None:
        shared = dict(parameters)
        overrides = shared.pop("failure", {})
        if not isinstance(overrides, Mapping):
            raise InputError("the backbone parameter 'failure' must map parameter names to the failure head's values")
        self.settings = (self.settings_class.parse(shared), self.settings_class.parse({**shared, **overrides}))
        self.seed = seed
        self._width = 0
        self._intercepts = np.zeros(2)
        # One row a fitted head: what it adds to the success and to the failure logit.
        self._roles = np.zeros((0, 2))

    def fit(self, train: Examples, validation: Examples, directions: np.ndarray | None = None) -> None:
        mirrored = self.settings[0] == self.settings[1] and _mirrors(train) and _mirrors(validation)
        possible_roles = np.array([[1.0, -1.0]]) if mirrored else np.eye(2)
        heads, fitted = [], []
        self._intercepts = np.zeros(2)
        for column, role in enumerate(possible_roles):
            labels = Labels.of(train, column)
            intercept = labels.intercept()
            self._intercepts += intercept * role
            if labels.has_both_classes():
                fitted.append(column)
                heads.append(
                    Head(
                        self.settings[column],
                        Labels.of(train, column, intercept),
                        Labels.of(validation, column, intercept) if validation.weights.any() else None,
                        None if directions is None else np.asarray(directions, int) * (-1 if column else 1),
                    )
                )
        self._width = train.inputs.vectors.shape[1]
        self._roles = possible_roles[fitted]
        if heads:
            self._fit_heads(heads, train.inputs.vectors, validation.inputs.vectors)

    def score(self, inputs: Inputs) -> np.ndarray:
        vectors = np.ascontiguousarray(inputs.vectors, np.float32)
        if vectors.ndim != 2 or vectors.shape[1] != self._width:
            raise InputError(f"the backbone was fitted on {self._width} features, and was given shape {vectors.shape}")
        if not (len(self._roles) and len(vectors)):
            return np.tile(self._intercepts, (len(vectors), 1))
        if len(vectors) <= BATCH_ROWS:
            raw = self._score_heads(vectors)
        else:
            starts = range(0, len(vectors), BATCH_ROWS)
            raw = np.concatenate([self._score_heads(vectors[start : start + BATCH_ROWS]) for start in starts])
        return raw @ self._roles + self._intercepts

    def save(self, folder: Path) -> None:
        success, failure = (settings.model_dump() for settings in self.settings)
        fitted = {"width": self._width, "intercepts": self._intercepts, "roles": self._roles.tolist()}
        write_header(folder, {"parameters": {**success, "failure": failure}, "seed": self.seed, **fitted})
        if len(self._roles):
            self._save_heads(folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        with stored_header(folder) as header:
            backbone = cls(header["parameters"], header["seed"])
            backbone._width = header["width"]
            backbone._intercepts = np.array(header["intercepts"], np.float64).reshape(2)
            backbone._roles = np.array(header["roles"], np.float64).reshape(-1, 2)
        if len(backbone._roles):
            backbone._load_heads(folder, len(backbone._roles))
        return backbone

    @abstractmethod
    def _fit_heads(self, heads: list[Head[S]], train: np.ndarray, validation: np.ndarray) -> None: ...

    @abstractmethod
    def _score_heads(self, vectors: np.ndarray) -> np.ndarray:
        """One float64 column for each fitted head."""

    @abstractmethod
    def _save_heads(self, folder: Path) -> None: ...

    @abstractmethod
    def _load_heads(self, folder: Path, count: int) -> None: ...


def _mirrors(examples: Examples) -> bool:
    targets, offsets = examples.targets, examples.offsets
    return bool((targets[:, 0] != targets[:, 1]).all() and (offsets[:, 0] == -offsets[:, 1]).all())
