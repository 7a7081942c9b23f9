"""How alike two candidates are, in what they changed and in what they last saw. It needs no label or gold patch."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from earlycall.experience.transcript import written_by
from earlycall.features.files import Files
from earlycall.features.gold import code_lines, difference, words
from earlycall.features.patches import patch_edits
from earlycall.features.types import WRITING_MODES, Edit
from earlycall.trajectories.types import Step

_WORD = re.compile(r"\w+")
_LAST_STEPS = 4
_LAST_CHARACTERS = 1500


class Signature(NamedTuple):
    edits: frozenset[str]
    output: frozenset[str]

    @classmethod
    def of(cls, steps: Sequence[Step], patch: str | None = None) -> "Signature":
        """From the patch where it is a diff, and else from the edits in the steps."""
        edits = patch_edits(patch or "") or [edit for step in steps for edit in written_by(step)]
        seen = " ".join(" ".join(step.feedback)[-_LAST_CHARACTERS:] for step in steps[-_LAST_STEPS:])
        return cls(_changed_words(edits), frozenset(_WORD.findall(seen.lower())))


def likeness(signatures: Sequence[Signature]) -> np.ndarray:
    """Dice coefficients as [candidate, candidate, edits or output]. NaN where neither has anything to compare."""
    return np.array([[list(map(_dice, one, other)) for other in signatures] for one in signatures])


def _dice(one: frozenset[str], other: frozenset[str]) -> float:
    return 2 * len(one & other) / (len(one) + len(other)) if one or other else np.nan


def _changed_words(edits: Iterable[Edit]) -> frozenset[str]:
    """Of existing source files; where none was changed, the work is in the new files."""
    files = Files()
    in_source: set[str] = set()
    elsewhere: set[str] = set()
    for edit in edits:
        if edit.mode in WRITING_MODES and (role := files.roles[files.add(edit)]) != "test":
            found = in_source if role == "source" else elsewhere
            found.add(posixpath.basename(edit.path))
            for line, count in difference(code_lines(edit.old), code_lines(edit.new)).items():
                found.update(f"{'+' if count > 0 else '-'}{word}" for word in words(line))
    return frozenset(in_source or elsewhere)
