"""Recovers edits by comparing listings of a file from before and after them."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import pairwise

from earlycall.features.gold import Gold, Line, code_lines

KEPT_LISTINGS = 6
MAX_CHARACTERS = 30_000
MAX_GAP_LINES = 60

_LINE_NUMBER = re.compile(r"^ *+\d++(?:\t|→|: ?)", re.MULTILINE)


class Listings:
    """What is known of the gold files as they were: the latest listings of them, and the gold patch's own context."""

    def __init__(self, gold: Gold) -> None:
        self._gold = gold
        self._before: defaultdict[str, deque[str]] = defaultdict(lambda: deque(maxlen=KEPT_LISTINGS))

    def keep(self, path: str, text: str) -> None:
        self._before[path].append(text[:MAX_CHARACTERS])

    def compare(self, path: str, text: str) -> Iterator[tuple[list[Line], list[Line]]]:
        """The old and new lines of each place where this listing differs from one that was kept."""
        after = _lines(text[:MAX_CHARACTERS])
        for listing in self._known(path):
            yield from _differences(_lines(listing), after)

    def has_line(self, path: str, line: str) -> bool:
        ending = f" {line.strip()}\n"
        return any(ending in listing for listing in self._before.get(path, ()))

    def _known(self, path: str) -> list[str]:
        return [*self._before[path], *(place.listing for place in self._gold.places if place.path == path)]


def _lines(listing: str) -> list[str]:
    return [line.strip() for line in _LINE_NUMBER.sub("", listing).split("\n")]


def _differences(before: list[str], after: list[str]) -> Iterator[tuple[list[Line], list[Line]]]:
    """Only a gap between two shared pairs of lines is a change: the listings may cover different parts of the file."""
    positions: dict[tuple[str, str], int] = {}
    for index, pair in enumerate(pairwise(before)):
        positions[pair] = -1 if pair in positions or len(pair[0]) + len(pair[1]) < 20 else index
    old_start = new_start = -1
    for new_end, pair in enumerate(pairwise(after)):
        old_end = positions.get(pair, -1)
        if old_end <= old_start:
            continue
        if old_start >= 0 and max(old_end - old_start, new_end - new_start) <= MAX_GAP_LINES:
            old, new = before[old_start : old_end + 2], after[new_start : new_end + 2]
            if old != new:
                yield code_lines("\n".join(old)), code_lines("\n".join(new))
        old_start, new_start = old_end, new_end
