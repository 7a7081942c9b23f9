"""The fitted feature layer: which columns there are, and the text encoders."""

import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, starmap
from pathlib import Path

import joblib
import numpy as np
import orjson

from earlycall.errors import InputError, StoredFormatError, require_format
from earlycall.features.corpus import Corpus, CorpusRun, Pieces
from earlycall.features.state import TEXT_START, RunState, step_projections
from earlycall.features.text import BLOCKS, DIMENSIONS, Encoder, Projection
from earlycall.features.tracker import BEHAVIOUR_COLUMNS, REFERENCE_COLUMNS
from earlycall.features.types import Column
from earlycall.trajectories.types import Reference

FAMILIES = ("behaviour", "text", "reference")
SCHEMA_VERSION = 1
"""Covers the stored files and the meaning of every column."""
SAMPLED_PREFIXES = 1_500
MAX_THREADS, ROWS_FOR_THREADS = 4, 1_000
MANIFEST, ENCODERS = "features.json", "encoders.npz"

_TEXT_COLUMNS = tuple(Column(f"text_{block}_{axis}") for block in BLOCKS for axis in range(DIMENSIONS))
_COLUMNS = {"behaviour": BEHAVIOUR_COLUMNS, "reference": REFERENCE_COLUMNS, "text": _TEXT_COLUMNS}
_ARRAYS = {"terms": np.uint64, "idf": np.float32, "components": np.float32}


class FeatureLayer:
    """Read-only once made, so threads share one. Columns run: behaviour, reference, text."""

    def __init__(self, families: Sequence[str], encoders: Sequence[Encoder] = ()) -> None:
        every = [(family, column) for family, columns in _COLUMNS.items() for column in columns]
        self._kept = np.array([index for index, (family, _) in enumerate(every) if family in families], np.int64)
        self.encoders = tuple(encoders)
        self.families = tuple(every[index][0] for index in self._kept)
        self.names = tuple(every[index][1].name for index in self._kept)
        self.directions = np.array([every[index][1].direction for index in self._kept], np.int8)
        self.portable = np.array([every[index][1].portable for index in self._kept], np.bool_)

    @classmethod
    def fit(
        cls, corpus: Corpus, runs: Sequence[int], families: Sequence[str] = FAMILIES, seed: int = 0
    ) -> "FeatureLayer":
        """Fit on these runs alone. The reference family is dropped if none of them has a reference."""
        if unknown := sorted(set(families) - set(FAMILIES)):
            raise InputError(f"unknown feature family {', '.join(unknown)}: choose from {', '.join(FAMILIES)}")
        records = [corpus.records[run] for run in runs]
        if not any(record.rows.shape[1] > len(BEHAVIOUR_COLUMNS) for record in records):
            families = [family for family in families if family != "reference"]
        if not families:
            raise InputError(
                "no features are left: choose behaviour or text, or add reference solutions in tasks.jsonl"
            )
        if "text" not in families:
            return cls(families)
        return cls(families, [Encoder.fit(documents, seed) for documents in _sample_documents(records, seed)])

    def matrix(self, corpus: Corpus, runs: Sequence[int], steps: Sequence[np.ndarray] | None = None) -> np.ndarray:
        """One row for each prefix, run after run: k = 0..T, or the given increasing k of each run."""
        wanted = [np.arange(corpus.lengths[run] + 1) for run in runs] if steps is None else steps
        out = np.zeros((sum(map(len, wanted)), len(self.names)), np.float32)
        counted = self._kept[self._kept < TEXT_START]
        first, last = (counted[0], counted[-1] + 1) if len(counted) else (0, 0)
        starts = list(accumulate(map(len, wanted), initial=0))

        def fill(run: int, chosen: np.ndarray, start: int) -> None:
            if len(chosen):
                record, rows = corpus.records[run], out[start : start + len(chosen)]
                values = record.rows[chosen, first:last]
                rows[:, : values.shape[1]] = values
                if self.encoders:
                    self._fill_text(record, np.asarray(chosen), rows, len(counted))

        jobs = list(zip(runs, wanted, starts[:-1], strict=True))
        # Projecting text takes most of the time, and does not hold the interpreter's lock.
        threads = min(joblib.cpu_count(), MAX_THREADS) if self.encoders and len(out) >= ROWS_FOR_THREADS else 1
        if threads == 1:
            list(starmap(fill, jobs))
        else:
            with ThreadPoolExecutor(threads) as pool:
                list(pool.map(fill, *zip(*jobs, strict=True)))
        return out

    def start(self, prompt: str, reference: Reference | None) -> RunState:
        return RunState(prompt, reference, self.encoders, self._kept)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        manifest = {
            "format_version": SCHEMA_VERSION,
            "families": list(dict.fromkeys(self.families)),
            "names": self.names,
        }
        (folder / MANIFEST).write_bytes(orjson.dumps(manifest, option=orjson.OPT_APPEND_NEWLINE))
        if self.encoders:
            pairs = zip(BLOCKS, self.encoders, strict=True)
            arrays = {f"{block}_{name}": getattr(encoder, name) for block, encoder in pairs for name in _ARRAYS}
            np.savez(folder / ENCODERS, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, folder: Path) -> "FeatureLayer":
        file = folder / MANIFEST
        try:
            manifest = orjson.loads(file.read_bytes())
            require_format(str(file), manifest["format_version"], SCHEMA_VERSION)
            families = manifest["families"]
            if cls(families).names != tuple(manifest["names"]):
                raise ValueError("its columns are not those of its format version")
            if "text" not in families:
                return cls(families)
            file = folder / ENCODERS
            with file.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
                return cls(
                    families, [_checked_encoder(*(arrays[f"{block}_{name}"] for name in _ARRAYS)) for block in BLOCKS]
                )
        except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
            raise StoredFormatError(f"{file} is missing or damaged ({error}): restore it or train again") from error

    def _fill_text(self, record: CorpusRun, chosen: np.ndarray, out: np.ndarray, column: int) -> None:
        if (np.diff(chosen) <= 0).any() or chosen[0] < 0:
            raise ValueError("each run's steps must increase")
        prompt, *sources = _text(record)
        Projection(self.encoders[0], False).add(prompt.tokens, prompt.bounds, np.zeros(1, np.int64), out, column)
        out[1:, column : column + DIMENSIONS] = out[0, column : column + DIMENSIONS]
        rows = np.full(chosen[-1] + 1, -1, np.int64)
        rows[chosen] = np.arange(len(chosen))
        for projection, source, offset in step_projections(self.encoders):
            projection.add(sources[source].tokens, sources[source].bounds, rows[1:], out, column + offset)


def _text(record: CorpusRun) -> tuple[Pieces, Pieces, Pieces]:
    if record.text is None:
        raise InputError("the text family needs a corpus that was built with text=True")
    return record.text


def _sample_documents(records: list[CorpusRun], seed: int) -> list[list[np.ndarray]]:
    """Each block's documents for a sample of prefixes. Runs count equally, as they do in training."""
    rng = np.random.default_rng(seed)
    share = -(-SAMPLED_PREFIXES // max(len(records), 1))
    blocks: list[list[np.ndarray]] = [[] for _ in BLOCKS]
    for index in rng.permutation(len(records))[:SAMPLED_PREFIXES]:
        prompt, actions, feedback = _text(records[index])
        blocks[0].append(prompt.tokens)
        for step in rng.permutation(len(actions.bounds) - 1)[:share]:
            for block, pieces in ((1, actions), (3, feedback)):
                blocks[block].append(pieces.tokens[: pieces.bounds[step + 1]])
                blocks[block + 1].append(pieces.tokens[pieces.bounds[step] : pieces.bounds[step + 1]])
    return blocks


def _checked_encoder(terms: np.ndarray, idf: np.ndarray, components: np.ndarray) -> Encoder:
    """The compiled loop checks no bounds, so arrays that do not fit each other must never reach it."""
    shapes_fit = terms.ndim == 1 and idf.shape == terms.shape and components.shape == (len(terms), DIMENSIONS)
    if not shapes_fit or [terms.dtype, idf.dtype, components.dtype] != list(_ARRAYS.values()):
        raise ValueError("its arrays have the wrong shapes or types")
    return Encoder(terms, idf, components)
