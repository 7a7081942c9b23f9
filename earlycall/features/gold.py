"""A reference solution, reduced to what a run's edits and words are compared with."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from earlycall.features.files import NOTES, clean_path
from earlycall.features.patches import Hunk, parse_patch
from earlycall.trajectories.types import Reference

MAX_LINES = 2_000
MAX_LINE_CHARACTERS = 400

_CODE_TOKEN = re.compile(r"""\w+|[^\w\s'"]""")
_TRAILING_COMMENT = re.compile(r"\s(?:#|//) [^'\"]*+$")
_DEFINITION = re.compile(r"\b(?:def|class|function|func|fn) (\w+)")
_DOCSTRING = re.compile(
    r'^[ \t]*+r?"""(?=[^\n]*\w|[ \t]*+\n[ \t]*+[A-Z]\w*+ \w).*?(?:"""|\Z)', re.DOTALL | re.MULTILINE
)
_TEST_NAME = re.compile(r"\w+")
_KEYWORDS = frozenset(
    re.findall(r"\w+", "if else elif for in is not and or def class return self import from as None True False")
)
_SYNTAX = _KEYWORDS | {"with", "while", "raise", "assert", "yield", "lambda", "except", "async", "await", "del"}
_CODE_MARKS = frozenset("\"'=;{")

Line = tuple[str, ...]
"""A line of code as its tokens, so that spacing and the style of quotes do not matter."""


def code_line(line: str) -> Line:
    return _line_tokens(line[:MAX_LINE_CHARACTERS].strip())


@lru_cache(maxsize=8192)  # The same lines come back as context, in diffs and in other runs of the task.
def _line_tokens(line: str) -> Line:
    if line.startswith(("#", "//", ">>>", ".. ", ":param", ":return")) or _is_prose(line):
        return ()
    if "#" in line or "//" in line:
        line = _TRAILING_COMMENT.sub("", line)
    tokens = tuple(_CODE_TOKEN.findall(line.rstrip(",\\")))
    if tokens == ("return", "None"):
        return ("return",)
    return tokens if any(map(is_word, tokens)) else ()


def code_lines(text: str) -> list[Line]:
    """The lines that say something: no blanks, comments, docstrings or lone brackets."""
    if '"""' in text:
        text = _DOCSTRING.sub("", text)
    return [line for line in map(code_line, text.split("\n", MAX_LINES)[:MAX_LINES]) if line]


def _is_prose(line: str) -> bool:
    """An edit may start inside a docstring. Code seldom has three plain words in a row outside quotes."""
    if line.count(" ") < 2 or not _CODE_MARKS.isdisjoint(line):
        return False
    streak = 0
    for word in line.split():
        streak = streak + 1 if word.rstrip(".").isalpha() and word not in _SYNTAX else 0
        if streak == 3:
            return True
    return False


def is_word(token: str) -> bool:
    return token[0].isalnum() or token[0] == "_"


def words(line: Line) -> list[str]:
    return [token for token in line if token[0].isalnum() or token[0] == "_"]  # `is_word`, without a call for each.


def grams(line: Line) -> list[Line]:
    """Token pairs and triples."""
    return [*pairwise(line), *zip(line, line[1:], line[2:], strict=False)] or [line]


def difference(old: Iterable[Line], new: Iterable[Line]) -> dict[Line, int]:
    """By how much each line's count changes."""
    change = Counter(new)
    change.subtract(old)
    return {line: count for line, count in change.items() if count}


def defined_names(text: str) -> set[str]:
    return set(_DEFINITION.findall(text))


def test_name(identifier: str) -> str:
    """The function in `path::Class::name[case]` or `name (module.Class)`."""
    match = _TEST_NAME.search(identifier.partition("[")[0].rpartition("::")[2])
    return match[0] if match and "test" in match[0].lower() and len(match[0]) > 5 else ""


@dataclass(frozen=True)
class Place:
    """Where one hunk of the gold patch lies."""

    path: str
    first: int
    last: int
    lines: frozenset[Line]
    names: frozenset[str]
    listing: str


class Gold:
    """Never changed once it is made, so runs and threads share one."""

    def __init__(self, reference: Reference) -> None:
        hunks = parse_patch(reference.patch)
        hunks = [hunk for hunk in hunks if not hunk.path.endswith(NOTES)] or hunks  # No test grades documentation.
        self.files = tuple(dict.fromkeys(clean_path(hunk.path) for hunk in hunks))
        self.test_files = tuple(
            dict.fromkeys(
                [clean_path(hunk.path) for hunk in parse_patch(reference.test_patch)]
                + [name.partition("::")[0] for name in reference.fail_to_pass if "::" in name]
            )
        )
        self.failing_tests = frozenset(filter(None, map(test_name, reference.fail_to_pass)))
        self.passing_tests = frozenset(filter(None, map(test_name, reference.pass_to_pass))) - self.failing_tests
        self.test_counts = (len(reference.fail_to_pass), len(reference.pass_to_pass))
        self.problem_statement = reference.problem_statement

        old = [code_lines("\n".join(hunk.old)) for hunk in hunks]
        new = [code_lines("\n".join(hunk.new)) for hunk in hunks]
        self.places = tuple(_place(hunk, lines) for hunk, lines in zip(hunks, old, strict=True))
        self.old_lines = frozenset(line for lines in old for line in lines)
        self.numbered: dict[str, dict[int, Line]] = {path: {} for path in self.files}
        for hunk in hunks:
            numbered = enumerate(map(code_line, hunk.old[:MAX_LINES]), hunk.start)
            self.numbered[clean_path(hunk.path)].update((n, line) for n, line in numbered if line in self.old_lines)

        change = difference((line for lines in old for line in lines), (line for lines in new for line in lines))
        self.added = frozenset(line for line, count in change.items() if count > 0)
        self.removed = frozenset(line for line, count in change.items() if count < 0)
        word_change: Counter[str] = Counter()
        gram_change: Counter[Line] = Counter()
        for line, count in change.items():
            for word in words(line):
                word_change[word] += count
            for gram in grams(line):
                gram_change[gram] += count
        self.added_words, self.added_grams = frozenset(+word_change), frozenset(+gram_change)
        self.removed_grams = frozenset(-gram_change)
        known_words = {word for line in self.old_lines for word in line} | _KEYWORDS
        self.novel_words = self.added_words - known_words
        self.novel_grams = self.added_grams - {gram for line in self.old_lines for gram in grams(line)}
        self.tested_words = self.novel_words.intersection(_TEST_NAME.findall(reference.test_patch))
        self.new_names = frozenset(name for line in self.added for name in defined_names(" ".join(line))) - known_words
        self.file_weights: Counter[str] = Counter()
        for hunk, before, after in zip(hunks, old, new, strict=True):
            self.file_weights[clean_path(hunk.path)] += len(difference(before, after))
        self.names = frozenset(name for place in self.places for name in place.names)
        self.symbols = (
            frozenset(
                word for word in {word for line in change for word in words(line)} - _KEYWORDS if _is_symbol(word)
            )
            | self.names
        )
        self.summary = _summary(self.files, self.names, hunks)


@lru_cache(maxsize=512)
def gold_of(reference: Reference) -> Gold:
    return Gold(reference)


def _place(hunk: Hunk, old: list[Line]) -> Place:
    names = defined_names("\n".join([hunk.heading, *hunk.old, *hunk.new]))
    distinctive = frozenset(line for line in old if not _KEYWORDS.issuperset(words(line)) and len(line) > 2)
    return Place(
        clean_path(hunk.path),
        hunk.start,
        hunk.start + len(hunk.old),
        distinctive,
        frozenset(names),
        "\n".join(hunk.old),
    )


def _is_symbol(word: str) -> bool:
    """Short plain words turn up in any text."""
    return not word[0].isdigit() and len(word) > 3 and ("_" in word or not word[1:].islower() or len(word) > 7)


def _summary(files: tuple[str, ...], names: frozenset[str], hunks: list[Hunk]) -> str:
    lines = [f"Files: {', '.join(files[:5])}", f"In: {', '.join(sorted(names)[:6])}"]
    for hunk in hunks[:10]:
        old, new = set(hunk.old), set(hunk.new)
        lines += [f"- {line.strip()}" for line in hunk.old if line not in new and code_line(line)][:3]
        lines += [f"+ {line.strip()}" for line in hunk.new if line not in old and code_line(line)][:6]
    return "\n".join(lines)
