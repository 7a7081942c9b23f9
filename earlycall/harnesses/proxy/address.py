"""Which run a request belongs to: from its path, or else from its headers."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote

from earlycall.ledger.entry import RunKey

TASK_HEADER, ROLLOUT_HEADER = "x-earlycall-task", "x-earlycall-rollout"

# A task's id may hold slashes, as in org/name, so it runs up to a word that can begin an API's path.
_PATHS = [
    re.compile(r"/task/(?P<task>.+?)/rollout/(?P<rollout>[^/]+)"),
    re.compile(r"/task/(?P<task>.+?)/+(?=(?:v1|earlycall)/)"),
    re.compile(r"/task/(?P<task>.+?)/+(?=(?:api|chat|responses|messages|models|embeddings)(?:/|$))"),
    re.compile(r"/task/(?P<task>[^/]+)"),
]


class Address(NamedTuple):
    key: RunKey | None
    path: str
    """What is left for the upstream."""


def address_of(path: str, headers: Mapping[str, str]) -> Address:
    """`path` is still percent-encoded."""
    named = {"task": headers.get(TASK_HEADER, ""), "rollout": headers.get(ROLLOUT_HEADER, "")}
    if match := next(filter(None, (pattern.match(path) for pattern in _PATHS)), None):
        named |= {part: unquote(text) for part, text in match.groupdict().items()}
        path = "/" + path[match.end() :].lstrip("/")
    task, rollout = named["task"].strip(), named["rollout"].strip()
    return Address((task, rollout or "0") if task else None, path)
