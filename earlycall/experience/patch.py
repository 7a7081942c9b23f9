"""Reads the agent's patch from the git repository in its sandbox, and leaves the index and working tree alone."""

import base64
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from earlycall.errors import EarlycallError

DEFAULT_EXCLUDES = ("*.pyc", "*.orig", "*.rej", "patch.txt")
"""By-products. mini-swe-agent's SWE-bench prompt has the agent write its own diff to patch.txt."""
MAX_PATCH_BYTES = 5_000_000

# A copy of the index spares hashing every file. `cp -p` keeps its time, by which git spots edits of the same second.
_SNAPSHOT = (
    'scratch=$(mktemp -d) && trap \'rm -rf "$scratch"\' EXIT && top=$(git rev-parse --show-toplevel) && cd "$top" && '
    'index=$(git rev-parse --git-path index) && { [ ! -f "$index" ] || cp -p "$index" "$scratch/index"; } && '
    'export GIT_INDEX_FILE="$scratch/index" && git add -A && tree=$(git write-tree)'
)
# Sandboxes merge warnings into the output and rewrite line endings, so the answer is fenced and in base64.
_ANSWER = f'echo earlycall-begin && head -c {MAX_PATCH_BYTES + 1} "$scratch/out" | base64 && echo earlycall-end'
_FENCED = re.compile(r"^earlycall-begin\r?\n([\w+/=\s]*?)^earlycall-end", re.MULTILINE)


class PatchError(EarlycallError):
    """The patch cannot be read."""


class GitPatch:
    """Everything that changed since this object was made: new files and commits too, but no earlier dirt."""

    def __init__(
        self, execute: Callable[[dict[str, str]], Mapping[str, Any]], excludes: Sequence[str] = DEFAULT_EXCLUDES
    ) -> None:
        self._execute = execute
        self._paths = shlex.join([".", *(f":(exclude){pattern}" for pattern in excludes)])
        self._start = self._answer('echo "$tree"').decode().strip()

    def read(self) -> str:
        # Unlike `git diff`, `diff-tree` ignores settings such as colour and diff.noprefix, which would spoil a patch.
        patch = self._answer(f'git diff-tree -r -p --binary {shlex.quote(self._start)} "$tree" -- {self._paths}')
        if len(patch) > MAX_PATCH_BYTES:
            raise PatchError(f"the patch is over {MAX_PATCH_BYTES:,} bytes")
        try:
            return patch.decode()
        except UnicodeDecodeError as error:
            raise PatchError("the patch is not UTF-8 text") from error

    def _answer(self, command: str) -> bytes:
        result = self._execute({"command": f'({_SNAPSHOT} && {command} > "$scratch/out" && {_ANSWER})'})
        if not (fenced := _FENCED.search(result["output"])):
            raise PatchError(f"git failed in the agent's working folder: {result['output'].strip()[-300:]}")
        return base64.b64decode(fenced[1])
