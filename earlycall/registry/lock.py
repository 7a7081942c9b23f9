"""A lock on a registered model, kept in the registry itself, so that it works across machines.

MLflow has no compare-and-set. So a contender writes a tag of its own and then reads all the tags: of two that overlap,
at least one sees the other, and steps back.
"""

import random
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from mlflow import MlflowClient

from earlycall.errors import EarlycallError

CLAIM = "earlycall.lock."
LEASE_SECONDS = 30.0
"""A claim that stands this long was left by a killed process. Each waiter times it, so clocks need not agree."""


@contextmanager
def locked(client: MlflowClient, name: str) -> Iterator[Callable[[], None]]:
    """Yields a check to call just before the write that matters: it raises if the lease is running out."""
    first_seen: dict[str, float] = {}
    while True:
        if not (claims := _claims(client, name)):
            claim, since = CLAIM + uuid.uuid4().hex, time.monotonic()
            try:
                client.set_registered_model_tag(name, claim, "an alias is being moved")
                if _claims(client, name) == {claim}:
                    yield partial(_require_lease, name, since)
                    return
            finally:
                client.delete_registered_model_tag(name, claim)
        for other in claims:
            if time.monotonic() - first_seen.setdefault(other, time.monotonic()) > LEASE_SECONDS:
                client.delete_registered_model_tag(name, other)
        # Not the global generator, which the contenders may have seeded alike.
        time.sleep(random.SystemRandom().uniform(0.02, 0.3))


def _claims(client: MlflowClient, name: str) -> set[str]:
    return {key for key in client.get_registered_model(name).tags if key.startswith(CLAIM)}


def _require_lease(name: str, since: float) -> None:
    if time.monotonic() - since > LEASE_SECONDS / 2:
        raise EarlycallError(f"the registry was too slow to change {name} safely. The champion is unchanged: try again")
