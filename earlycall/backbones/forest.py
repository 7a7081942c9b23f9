"""LightGBM's trees as flat arrays. One call of its own `predict` would use most of a decision's time."""

from collections.abc import Sequence
from typing import Any

import lightgbm
import numba
import numpy as np


class Forest:
    def __init__(self, boosters: Sequence[lightgbm.Booster]) -> None:
        nodes: list[tuple[int, float, int, float]] = []
        trees = [(head, tree) for head, booster in enumerate(boosters) for tree in booster.dump_model()["tree_info"]]
        roots, depth = [], 0
        for _, tree in trees:
            roots.append(len(nodes))
            depth = max(depth, _flatten(tree["tree_structure"], nodes))
        features, thresholds, lefts, values = zip(*nodes, strict=True)
        self._arrays = (
            np.array(roots, np.uint32),
            np.array([head for head, _ in trees], np.uint32),
            np.array(features, np.uint32),
            np.array(thresholds, np.float64),
            np.array(lefts, np.uint32),
            np.array(values, np.float64),
            depth,
            len(boosters),
        )
        # Compiles the loop now, and not during a live decision.
        self.score(np.zeros((0, 1), np.float32))

    def score(self, vectors: np.ndarray) -> np.ndarray:
        """Raw scores, one column a booster. The caller vouches for the number of features."""
        return _walk(vectors, *self._arrays)


def _flatten(root: dict[str, Any], nodes: list[tuple[int, float, int, float]]) -> int:
    """Append a tree breadth first, so that each right child follows its left one, and return its depth."""
    first = len(nodes)
    queue = [(root, 0)]
    for node, level in queue:
        if "leaf_value" in node:
            nodes.append((0, np.inf, len(nodes), node["leaf_value"]))
        else:
            nodes.append((node["split_feature"], node["threshold"], first + len(queue), 0.0))
            queue += [(node["left_child"], level + 1), (node["right_child"], level + 1)]
    return queue[-1][1]


@numba.njit(cache=True, nogil=True)
def _walk(
    vectors: np.ndarray,
    roots: np.ndarray,
    heads: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    lefts: np.ndarray,
    values: np.ndarray,
    depth: int,
    columns: int,
) -> np.ndarray:
    # All trees descend one level at a time, and a leaf leads to itself: no branch is left for the CPU to mispredict.
    scores = np.zeros((len(vectors), columns))
    for row in range(len(vectors)):
        vector = vectors[row]
        places = roots.copy()
        for _ in range(depth):
            for tree in range(len(places)):
                node = places[tree]
                places[tree] = lefts[node] + np.uint32(vector[features[node]] > thresholds[node])
        for tree in range(len(places)):
            scores[row, heads[tree]] += values[places[tree]]
    return scores
