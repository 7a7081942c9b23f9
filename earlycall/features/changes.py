"""The run's net change to the source, kept up to date edit by edit and matched against the gold patch."""

from collections import Counter
from collections.abc import Hashable, Iterable
from collections.abc import Set as AbstractSet

from earlycall.features.gold import Gold, Line, grams, words


class SetOverlap:
    """Compares the items whose net count is above zero with a wanted set."""

    def __init__(self, wanted: AbstractSet[Hashable]) -> None:
        self.wanted = wanted
        self.found = self.size = 0
        self._counts: dict[Hashable, int] = {}

    def change(self, items: Iterable[Hashable], amount: int) -> None:
        counts = self._counts
        for item in items:
            before = counts.get(item, 0)
            counts[item] = after = before + amount
            if crossed := (after > 0) - (before > 0):
                self.size += crossed
                if item in self.wanted:
                    self.found += crossed

    def recall(self, otherwise: float = 0.0) -> float:
        """`otherwise` stands in when nothing is wanted."""
        return self.found / len(self.wanted) if self.wanted else otherwise

    def precision(self, otherwise: float = 0.0) -> float:
        return self.found / self.size if self.size else otherwise


class Changes:
    """A line that is added and later removed counts as neither, so abandoned attempts leave no trace."""

    def __init__(self, gold: Gold, unprompted: frozenset[str]) -> None:
        self.added, self.removed = SetOverlap(gold.added), SetOverlap(gold.removed)
        self.words, self.novel_words = SetOverlap(gold.added_words), SetOverlap(gold.novel_words)
        self.unprompted_words, self.tested_words = SetOverlap(unprompted), SetOverlap(gold.tested_words)
        self.new_names = SetOverlap(gold.new_names)
        self.grams, self.novel_grams = SetOverlap(gold.added_grams), SetOverlap(gold.novel_grams)
        self.removed_grams = SetOverlap(gold.removed_grams)
        self.by_file: dict[str, Counter[Line]] = {}

    def apply(self, path: str, change: dict[Line, int], sign: int = 1) -> None:
        lines = self.by_file.setdefault(path, Counter())
        for line, count in change.items():
            amount = sign * count
            lines[line] += amount
            if not lines[line]:
                del lines[line]
            self.added.change((line,), amount)
            self.removed.change((line,), -amount)
            line_words, line_grams = words(line), grams(line)
            self.words.change(line_words, amount)
            self.grams.change(line_grams, amount)
            self.removed_grams.change(line_grams, -amount)
            self.novel_grams.change(self.novel_grams.wanted & set(line_grams), amount)
            if novel := self.novel_words.wanted & set(line_words):
                for match in (self.novel_words, self.unprompted_words, self.tested_words, self.new_names):
                    match.change(novel, amount)

    def reset(self, path: str, change: dict[Line, int]) -> None:
        """Make this the file's whole change."""
        gap = Counter(change)
        gap.subtract(self.by_file.get(path, {}))
        self.apply(path, {line: count for line, count in gap.items() if count})

    def similarity(self) -> float:
        """The Dice coefficient of the two patches' added and removed token n-grams."""
        total = self.grams.size + self.removed_grams.size + len(self.grams.wanted) + len(self.removed_grams.wanted)
        return 2 * (self.grams.found + self.removed_grams.found) / total if total else 0.0


def edit_similarity(change: dict[Line, int], gold: Gold) -> float:
    """`Changes.similarity` for one edit alone."""
    counts: dict[Line, int] = {}
    for line, count in change.items():
        for gram in grams(line):
            counts[gram] = counts.get(gram, 0) + count
    found = sum(
        gram in (gold.added_grams if count > 0 else gold.removed_grams) for gram, count in counts.items() if count
    )
    total = sum(map(bool, counts.values())) + len(gold.added_grams) + len(gold.removed_grams)
    return 2 * found / total if total else 0.0
