"""Keeps our faults and our waiting away from the agent."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

logger = logging.getLogger("earlycall")

T = TypeVar("T")

# Not asyncio's default pool: a slow server would fill it, and stall the agent's own name lookups.
_POOL = ThreadPoolExecutor(max_workers=128, thread_name_prefix="earlycall")


def warn(message: str) -> None:
    logger.warning("earlycall: %s", message)


@contextmanager
def contained(consequence: str) -> Iterator[None]:
    """The boundary between our bookkeeping and the agent's run: a fault is logged, and goes no further."""
    try:
        yield
    except Exception as error:
        warn(f"{consequence}: {error}")


async def in_thread(work: Callable[[], T]) -> T:
    import asyncio  # Loaded already by any caller, and a loop without it need not pay for it.

    return await asyncio.get_running_loop().run_in_executor(_POOL, work)


class Backoff:
    """Stops calling what hangs, and probes it after a growing pause. All the runs of a monitor share one.

    A pause is counted in calls, not seconds, so the share of steps that wait is bounded however long a step takes.
    """

    PATIENCE, FIRST_PAUSE, LONGEST_PAUSE = 3, 4, 64

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._timeouts = self._pause = self._passed = 0
        self._prober: int | None = None

    def allows(self) -> bool:
        """After True, the same thread calls `note`."""
        with self._lock:
            if self._timeouts < self.PATIENCE:
                return True
            if self._prober is None and self._passed >= self._pause:
                self._prober = threading.get_ident()
                return True
            self._passed += 1
            return False

    def note(self, timed_out: bool) -> None:
        with self._lock:
            if probed := self._prober == threading.get_ident():
                self._prober = None
            self._timeouts = self._timeouts + 1 if timed_out else 0
            if self._timeouts == self.PATIENCE:
                self._pause, self._passed = self.FIRST_PAUSE, 0
            elif probed:
                self._pause, self._passed = min(2 * self._pause, self.LONGEST_PAUSE), 0
