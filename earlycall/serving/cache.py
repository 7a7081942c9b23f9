"""Remembers where recent runs had got to, so that a request costs only its new steps."""

import hashlib
import marshal
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

from earlycall.errors import InputError
from earlycall.serving.wire import Allowance, Item

if TYPE_CHECKING:
    from earlycall.stopping.watch import Watch

MAX_RUNS = 256
MAX_CACHED_BYTES = 256 * 2**20
# Later versions mark shared objects, so equal content could give different bytes.
CONTENT_ONLY = 2


@dataclass(frozen=True, slots=True)
class Digests:
    """`keys[k]` is a hash of everything that the decision at step k depends on."""

    keys: list[bytes]
    size: int

    @classmethod
    def of(cls, item: Item, bounds: Sequence[int], allowance: Allowance) -> Self:
        opening = (item.task_id, item.grades, item.messages[: bounds[0]])
        digest, keys, size = hashlib.sha256(), [], 0
        parts: list[Any] = [opening, *(item.messages[start:end] for start, end in pairwise(bounds))]
        for part in parts:
            try:
                # Only hashed, never loaded. Unlike orjson, it takes all that MLflow's JSON parser can produce.
                content = marshal.dumps(part, CONTENT_ONLY)
            except ValueError as error:
                raise InputError("an input must be plain JSON, and not nested without end") from error
            size += len(content)
            allowance.check(bytes=size)
            digest.update(content)
            keys.append(digest.digest())
        return cls(keys, size)


class WatchCache:
    """A watch is taken out while it is in use, so no two threads share one, and one that fails is dropped."""

    def __init__(self, max_runs: int = MAX_RUNS, max_bytes: int = MAX_CACHED_BYTES) -> None:
        self._max_runs, self._max_bytes = max_runs, max_bytes
        self._entries: OrderedDict[bytes, tuple[Watch, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def take(self, digests: Digests) -> "Watch | None":
        """The watch that has seen the most of this prefix."""
        with self._lock:
            for key in reversed(digests.keys):
                if key in self._entries:
                    return self._remove(key)
        return None

    def put(self, digests: Digests, watch: "Watch") -> None:
        key = digests.keys[watch.steps]
        with self._lock:
            if key in self._entries:
                self._remove(key)
            # A watch grows with the text that it has read, so that stands in for its size.
            self._entries[key] = watch, digests.size
            self._bytes += digests.size
            while len(self._entries) > self._max_runs or self._bytes > self._max_bytes:
                self._remove(next(iter(self._entries)))

    def _remove(self, key: bytes) -> "Watch":
        watch, size = self._entries.pop(key)
        self._bytes -= size
        return watch
