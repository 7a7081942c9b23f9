"""Remembers where recent runs had got to, so that a request costs only its new steps."""

import hashlib
import marshal
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from earlycall.errors import InputError
from earlycall.serving.wire import Allowance

MAX_RUNS = 256
MAX_CACHED_BYTES = 256 * 2**20
# Later versions mark shared objects, so equal content could give different bytes.
CONTENT_ONLY = 2

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Digests:
    """A chain of hashes: each key stands for one part and all before it, however they were split over requests."""

    keys: list[str]
    size: int

    @classmethod
    def of(cls, parts: Iterable[Any], allowance: Allowance, after: str = "") -> Self:
        """`keys[0]` is `after`, and `keys[k]` follows k parts."""
        keys, size = [after], 0
        for part in parts:
            try:
                # Only hashed, never loaded. Unlike orjson, it takes all that MLflow's JSON parser can produce.
                content = marshal.dumps((keys[-1], part), CONTENT_ONLY)
            except ValueError as error:
                raise InputError("an input must be plain JSON, and not nested without end") from error
            size += len(content)
            allowance.check(bytes=size)
            keys.append(hashlib.sha256(content).hexdigest())
        return cls(keys, size)


class WatchCache(Generic[T]):
    """A watch is taken out while it is in use, so no two threads share one, and one that fails is dropped."""

    def __init__(self, max_runs: int = MAX_RUNS, max_bytes: int = MAX_CACHED_BYTES) -> None:
        self.max_runs, self._max_bytes = max_runs, max_bytes
        self._entries: OrderedDict[str, tuple[T, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def take(self, keys: Sequence[str]) -> tuple[T, int] | None:
        """The entry under the last of these keys that has one, and its size."""
        with self._lock:
            for key in reversed(keys):
                if key in self._entries:
                    return self._remove(key)
        return None

    def get(self, key: str) -> tuple[T, int] | None:
        """For an entry that threads can share."""
        with self._lock:
            return self._entries.get(key)

    def put(self, key: str, value: T, size: int) -> bool:
        """Says whether it was kept. A watch grows with the text that it has read, so that stands in for its size."""
        with self._lock:
            if key in self._entries:
                self._remove(key)
            self._entries[key] = value, size
            self._bytes += size
            while len(self._entries) > self.max_runs or self._bytes > self._max_bytes:
                self._remove(next(iter(self._entries)))
            return key in self._entries

    def _remove(self, key: str) -> tuple[T, int]:
        entry = self._entries.pop(key)
        self._bytes -= entry[1]
        return entry
