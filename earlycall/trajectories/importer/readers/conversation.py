"""A file that is one conversation: a JSON array of messages, or a message on each line."""

from collections.abc import Iterable, Iterator
from typing import Any

from earlycall.trajectories.dialects.providers import is_message
from earlycall.trajectories.importer.findings import NativeRun, Origin
from earlycall.trajectories.importer.readers import message_list


def recognises(record: dict[str, Any]) -> bool:
    return is_message(record)


def read(records: Iterable[dict[str, Any]], origin: Origin) -> Iterator[NativeRun]:
    messages = [record for record in records if is_message(record) or "role" in record or "output" in record]
    yield from message_list.read(messages, origin)
