"""Changes several files of a benchmark folder at once, so that a kill leaves all of the change or none of it."""

import gzip
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import zstandard

from earlycall.trajectories.folder import COMMITTED


class Staging:
    """Use it only under the folder's lock. Starting it tidies up after a writer that was killed."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.scratch = folder / ".staging"
        self._ready = self.scratch / "ready"
        self._move_into_place()
        self.discard()
        self._ready.mkdir(parents=True)

    def write(self, name: Path | str, content: Iterable[bytes]) -> None:
        """Stage a file under its name in the folder, compressed according to its suffix."""
        file = self._ready / name
        file.parent.mkdir(exist_ok=True)
        stream: Any
        if file.suffix.lower() == ".zst":
            stream = zstandard.open(file, "wb", cctx=zstandard.ZstdCompressor(level=6, write_checksum=True))
        else:
            stream = gzip.open(file, "wb") if file.suffix.lower() == ".gz" else file.open("wb")  # noqa: SIM115
        with stream:
            for piece in content:
                stream.write(piece)
        with file.open("rb+") as written:
            os.fsync(written.fileno())

    def has(self, name: Path | str) -> bool:
        return (self._ready / name).exists() or (self._folder / name).exists()

    def commit(self) -> None:
        self._ready.rename(self._folder / COMMITTED)  # From here on, readers see the whole change.
        self._move_into_place()

    def discard(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _move_into_place(self) -> None:
        committed = self._folder / COMMITTED
        if not committed.is_dir():
            return
        for file in [path for path in committed.rglob("*") if path.is_file()]:
            target = self._folder / file.relative_to(committed)
            target.parent.mkdir(exist_ok=True)
            shutil.move(file, target)
        shutil.rmtree(committed)
