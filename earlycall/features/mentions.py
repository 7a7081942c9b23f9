"""The paper's overlaps: how much of the gold patch's files, symbols and tests a run's text mentions."""

from functools import lru_cache

import numba
import numpy as np

from earlycall.features.gold import Gold
from earlycall.features.tokens import tokenise
from earlycall.features.types import Column

_CHANNELS, _TARGETS = ("action", "feedback", "thought"), ("files", "symbols", "tests")
COLUMNS = tuple(
    Column(
        f"{scope}{channel}_{target}_{measure}",
        direction=int(measure == "share" and not scope),
        portable=measure == "share" and not scope and channel != "thought",
    )
    for channel in _CHANNELS
    for scope in ("", "last_")
    for target in _TARGETS
    for measure in ("hits", "share", "jaccard")
)
_PHRASE = 3
_BITS = 1 << 17


class Mentions:
    """Distinct words, which a Jaccard index needs, are counted in a bitmap of fixed size."""

    def __init__(self, gold: Gold) -> None:
        self._phrases, self._sizes = _phrase_table(gold)
        self._seen = np.zeros((len(_CHANNELS), len(self._phrases)), np.bool_)
        self._words = np.zeros((len(_CHANNELS), _BITS // 8), np.uint8)
        self._totals = np.zeros((len(_CHANNELS), len(_TARGETS) + 1), np.int64)
        self.values = np.zeros(len(COLUMNS), np.float32)

    def add(self, action: np.ndarray, feedback: np.ndarray, thought: np.ndarray) -> None:
        _count(
            action, feedback, thought, self._phrases, self._sizes, self._seen, self._words, self._totals, self.values
        )


@lru_cache(maxsize=512)
def _phrase_table(gold: Gold) -> tuple[np.ndarray, np.ndarray]:
    """Sorted rows of a phrase's tokens, last first and padded with 0, then its target; and each target's size."""
    rows = set()
    for target, names in enumerate((gold.files, gold.symbols, gold.failing_tests)):
        for name in names:
            if tokens := tokenise(name)[::-1][:_PHRASE].tolist():
                rows.add((*tokens, *[0] * (_PHRASE - len(tokens)), target))
    table = np.array(sorted(rows), np.uint32).reshape(-1, _PHRASE + 1)
    return table, np.bincount(table[:, _PHRASE], minlength=len(_TARGETS))


@numba.njit(cache=True, nogil=True)
def _count(action, feedback, thought, phrases, sizes, seen, words, totals, values):  # type: ignore[no-untyped-def]
    endings = phrases[:, 0].copy()
    likely = np.zeros(1024, np.bool_)  # Spares most tokens the binary search.
    for ending in endings:
        likely[ending & 1023] = True
    column = 0
    for channel, tokens in enumerate((action, feedback, thought)):
        step_seen, step_words = np.zeros(len(phrases), np.bool_), np.zeros(_BITS // 8, np.uint8)
        step_totals = np.zeros(4, np.int64)
        for position, token in enumerate(tokens):
            byte, bit = (token % _BITS) >> 3, 1 << (token & 7)
            step_totals[3] += not step_words[byte] & bit
            totals[channel, 3] += not words[channel, byte] & bit
            step_words[byte] |= bit
            words[channel, byte] |= bit
            row = np.searchsorted(endings, token) if likely[token & 1023] else len(endings)
            while row < len(endings) and endings[row] == token:
                matches = True
                for back in range(1, _PHRASE):
                    if phrases[row, back] and (position < back or tokens[position - back] != phrases[row, back]):
                        matches = False
                if matches:
                    step_totals[phrases[row, _PHRASE]] += not step_seen[row]
                    totals[channel, phrases[row, _PHRASE]] += not seen[channel, row]
                    step_seen[row] = seen[channel, row] = True
                row += 1
        for counts in (totals[channel], step_totals):
            for target in range(3):
                hits = counts[target]
                values[column] = hits
                values[column + 1] = hits / max(sizes[target], 1)
                values[column + 2] = hits / max(sizes[target] + counts[3] - hits, hits, 1)
                column += 3
