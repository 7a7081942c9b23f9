"""Keeps runs' messages on disk between reading them and writing them, so that memory does not hold them."""

import hashlib
import json
from typing import IO

import zstandard

from earlycall.trajectories.dialects.chat import Chat


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[bytes, tuple[int, int]] = {}

    def put(self, messages: list[Chat]) -> bytes:
        """Returns a digest of the messages, which is also their key."""
        text = json.dumps(messages).encode()
        key = hashlib.blake2b(text, digest_size=16).digest()
        if key not in self._places:
            self._places[key] = (self._file.seek(0, 2), self._file.write(zstandard.compress(text, 1)))
        return key

    def get(self, key: bytes) -> list[Chat]:
        start, size = self._places[key]
        self._file.seek(start)
        return json.loads(zstandard.decompress(self._file.read(size)))
