"""The text family: sublinear TF-IDF of word 1- and 2-grams, projected by a truncated SVD, and kept up as text arrives.

The projection is linear and the TF-IDF norm is a single number, so a growing text needs only its term counts, the
running projection and the running squared norm. A term is a token's hash, or two hashes in 64 bits.
"""

from collections.abc import Sequence

import numba
import numpy as np

BLOCKS = ("prompt", "actions", "last_action", "feedback", "last_feedback")
DIMENSIONS = 64
MAX_TERMS = 30_000
MIN_DOCUMENTS = 5
SVD_ITERATIONS = 2

_SUBLINEAR = np.concatenate([[0.0], 1 + np.log(np.arange(1, 256))])


class Encoder:
    """One block's vocabulary, inverse document frequencies and projection. Read-only once made."""

    def __init__(self, terms: np.ndarray, idf: np.ndarray, components: np.ndarray) -> None:
        self.terms, self.idf, self.components = terms, idf, np.ascontiguousarray(components)
        self.table = _index(terms)

    @classmethod
    def fit(cls, documents: Sequence[np.ndarray], seed: int) -> "Encoder":
        # Imported here, as serving never fits and these take a second to load.
        from scipy.sparse import csr_matrix
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        counted = [np.unique(_terms(tokens), return_counts=True) for tokens in documents]
        found = np.concatenate([np.empty(0, np.uint64), *(terms for terms, _ in counted)])
        terms, frequency = np.unique(found, return_counts=True)
        common = np.flatnonzero(frequency >= MIN_DOCUMENTS)
        kept = common[np.argsort(-frequency[common], kind="stable")[:MAX_TERMS]]  # Common terms first stay in cache.
        idf = (np.log((1 + len(documents)) / (1 + frequency[kept])) + 1).astype(np.float32)
        encoder = cls(terms[kept], idf, np.zeros((len(kept), DIMENSIONS), np.float32))
        if len(kept):
            columns = _look_up(found, encoder.table)
            known = columns >= 0
            counts = np.concatenate([counts for _, counts in counted])[known]
            ends = np.concatenate([[0], np.cumsum(known)])[np.cumsum([0, *(len(terms) for terms, _ in counted)])]
            weights = (1 + np.log(counts, dtype=np.float32)) * idf[columns[known]]
            matrix = normalize(csr_matrix((weights, columns[known], ends), shape=(len(documents), len(kept))))
            _, strength, axes = randomized_svd(
                matrix, min(DIMENSIONS, *matrix.shape), n_iter=SVD_ITERATIONS, random_state=seed
            )
            rank = int((strength > 1e-4 * strength[0]).sum())  # Axes past the matrix's rank are rounding noise.
            encoder.components[:, :rank] = axes[:rank].T
        return encoder


class Projection:
    """One block of one run. With `grows`, each piece extends the text; without, each piece is a text of its own."""

    def __init__(self, encoder: Encoder, grows: bool) -> None:
        self._encoder, self._grows = encoder, grows
        self._counts = np.zeros((2, len(encoder.terms)), np.int32)
        self._sums = np.zeros(DIMENSIONS + 2)

    def add(self, tokens: np.ndarray, bounds: np.ndarray, rows: np.ndarray, out: np.ndarray, column: int) -> None:
        """Add the pieces `tokens[bounds[i]:bounds[i + 1]]`. After each, fill `out[rows[i]]`, unless that is -1."""
        encoder = self._encoder
        _project(
            tokens,
            bounds,
            rows,
            out,
            column,
            self._grows,
            encoder.table,
            encoder.idf,
            encoder.components,
            self._counts,
            self._sums,
        )


def _terms(tokens: np.ndarray) -> np.ndarray:
    wide = tokens.astype(np.uint64)
    return np.concatenate([wide, wide[:-1] << np.uint64(32) | wide[1:]])


@numba.njit(cache=True, nogil=True, inline="always")
def _slot(table: np.ndarray, term: np.uint64) -> np.uint64:
    """Where the term is in an open-addressed table, or the empty slot where it would go."""
    mask = np.uint64(len(table) - 1)
    slot = (term * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)) & mask
    while table[slot, 0] != term and table[slot, 0] != 0:
        slot = (slot + np.uint64(1)) & mask
    return slot


@numba.njit(cache=True, nogil=True)
def _index(terms: np.ndarray) -> np.ndarray:
    """Rows of a term and its column + 1."""
    size = 2
    while size < 2 * len(terms):
        size *= 2
    table = np.zeros((size, 2), np.uint64)
    for column, term in enumerate(terms):
        slot = _slot(table, term)
        table[slot, 0], table[slot, 1] = term, column + 1
    return table


@numba.njit(cache=True, nogil=True)
def _look_up(terms: np.ndarray, table: np.ndarray) -> np.ndarray:
    columns = np.empty(len(terms), np.int32)
    for index, term in enumerate(terms):
        columns[index] = np.int64(table[_slot(table, term), 1]) - 1
    return columns


@numba.njit(cache=True, nogil=True, inline="always")
def _sublinear(count: int) -> float:
    return _SUBLINEAR[count] if count < len(_SUBLINEAR) else 1 + np.log(count)


@numba.njit(cache=True, nogil=True)
def _project(tokens, bounds, rows, out, first_column, grows, table, idf, components, counts, sums):  # type: ignore[no-untyped-def]
    """`sums` holds the projection, the squared norm and the last token; `counts` the text's and the piece's counts."""
    for piece in range(len(rows)):
        if not grows:
            if rows[piece] < 0:
                continue
            sums[:] = 0
        touched, distinct = np.empty(2 * (bounds[piece + 1] - bounds[piece]), np.int64), 0
        previous = np.uint64(sums[DIMENSIONS + 1])
        for position in range(bounds[piece], bounds[piece + 1]):
            token = np.uint64(tokens[position])
            for term in (token, previous << np.uint64(32) | token):
                column = np.int64(table[_slot(table, term), 1]) - 1
                if column >= 0:
                    touched[distinct] = column
                    distinct += counts[1, column] == 0
                    counts[1, column] += 1
                if previous == 0:
                    break
            previous = token
        sums[DIMENSIONS + 1] = previous
        change, squares = np.zeros(DIMENSIONS, np.float32), 0.0
        for column in touched[:distinct]:
            before = _sublinear(counts[0, column]) * idf[column]
            after = _sublinear(counts[0, column] + counts[1, column]) * idf[column]
            if grows:
                counts[0, column] += counts[1, column]
            counts[1, column] = 0
            squares += after * after - before * before
            weight = np.float32(after - before)
            for axis in range(DIMENSIONS):
                change[axis] += weight * components[column, axis]
        sums[DIMENSIONS] += squares
        scale = 1 / np.sqrt(sums[DIMENSIONS]) if sums[DIMENSIONS] > 0 else 0.0
        for axis in range(DIMENSIONS):
            sums[axis] += change[axis]
            if rows[piece] >= 0:
                out[rows[piece], first_column + axis] = sums[axis] * scale
