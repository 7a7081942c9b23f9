"""Turns text into hashed word tokens with a compiled loop."""

import numba
import numpy as np

TOKEN_PATTERN = r"[a-z_][a-z0-9_]+|[^\x00-\x7f]"
"""What `tokenise` finds in lower-cased text: ASCII words, and each other character. Numbers are left out."""

STEP_CHARACTERS = 4_000
PROMPT_CHARACTERS = 12_000


def clip(text: str, limit: int = STEP_CHARACTERS) -> str:
    """The head and the tail of a long text."""
    return text if len(text) <= limit else f"{text[: limit // 2]}\n{text[-(limit // 2) :]}"


def tokenise(text: str) -> np.ndarray:
    """One non-zero uint32 for each token."""
    return _hash_tokens(text.lower().encode("utf-8", "surrogatepass"))


@numba.njit(cache=True, nogil=True)
def _hash_tokens(data: bytes) -> np.ndarray:
    size = len(data)
    tokens = np.empty(size // 2 + 1, np.uint32)
    count = position = 0
    while position < size:
        byte = data[position]
        if not (97 <= byte <= 122 or byte == 95 or byte >= 192):
            position += 1
            continue
        start, is_word = position, byte < 128
        state = np.uint64(0xCBF29CE484222325)  # FNV-1a
        while True:
            state = (state ^ np.uint64(byte)) * np.uint64(0x100000001B3)
            position += 1
            if position == size:
                break
            byte = data[position]
            if not ((97 <= byte <= 122 or 48 <= byte <= 57 or byte == 95) if is_word else 128 <= byte < 192):
                break
        if position - start > 1:
            tokens[count] = max((state * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32), np.uint64(1))
            count += 1
    return tokens[:count].copy()


@numba.njit(cache=True, nogil=True)
def shared_words(one: np.ndarray, other: np.ndarray) -> float:
    """The Jaccard index of two short texts' words, told apart by 14 bits of their hashes."""
    marks = np.zeros(1 << 14, np.uint8)
    union = shared = 0
    for token in one:
        union += marks[token >> 18] == 0
        marks[token >> 18] = 1
    for token in other:
        union += marks[token >> 18] == 0
        shared += marks[token >> 18] == 1
        marks[token >> 18] = 2
    return shared / max(union, 1)
