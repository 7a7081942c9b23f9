"""Finds a run's task in its path, for formats that do not record it."""

import re
from collections.abc import Container
from pathlib import Path

_SUFFIX = re.compile(r"(\.(jsonl?|ndjson|traj|trajectory|trace|report|eval|log|txt|out|parquet|gz|zst))+$", re.I)
_SWE_BENCH_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9-]*__[A-Za-z0-9][\w.-]*?-\d+(?![A-Za-z0-9])")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|^ses_\w+|\d{4}-\d\d-\d\dT[\d:-]+")
_PLAIN_WORDS = """agent agents attempt chat claude code codex completion completions conversation data eval events exec
    history llm log logs messages mini openhands opencode out output outputs projects report result results rollout
    rollouts run runs session sessions stdout stream swe trace traces traj trajectories trajectory trajs transcript
    trial"""
_NAMES_NO_TASK = frozenset(_PLAIN_WORDS.split())


def task_from_path(file: Path, graded: Container[str] = (), *, use_file_name: bool = True) -> str:
    """From the file outwards: a task with a grade, or else a SWE-bench id, or else a name that says something."""
    names = [_SUFFIX.sub("", file.name), *(folder.name for folder in file.absolute().parents if folder.name)]
    ids = [match[0] for name in names[:5] if (match := _SWE_BENCH_ID.search(name))]
    # A prefix such as `run-` cannot be told from a hyphenated owner, but a grade settles it.
    shortened = [found[cut.end() :] for found in ids for cut in re.finditer("-", found.partition("__")[0])]
    telling = [name for name in names[0 if use_file_name else 1 :] if _says_something(name)]
    ranked = [*telling[:1], *names, *ids, *shortened]
    return next((name for name in ranked if name in graded), None) or next(iter([*ids, *telling]), names[0])


def _says_something(name: str) -> bool:
    words = re.findall(r"[^\W\d_]+", _UUID.sub("", name.lower()))
    return name.isdigit() or not _NAMES_NO_TASK.issuperset(words)
