"""This module stores encoded photos on disk, keyed by each photo's content hash.

A store is a folder of immutable chunks, each a safetensors file, so writers need no lock.
"""

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from captions import progress
from captions.errors import ShowtellError
from captions.storage import atomic
from trainer.stored import manifest

_CHUNKS = "chunk-*.safetensors"
_HASH_SIZE = 32


@dataclass(frozen=True)
class _Kind:
    exact: bool  # computed in float32, as the served model does
    grid_size: int | None  # as asked for; a smaller native grid has fewer cells
    grid_shape: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _Chunk:
    path: Path
    kind: _Kind
    hashes: list[str]
    vector_size: int
    grid_bounds: np.ndarray  # [rows + 1] positions in the packed grids

    @classmethod
    def open(cls, path: Path) -> "_Chunk":
        with safe_open(path, "np") as file:
            exact, grid_size, grid_shape = json.loads(file.metadata()["kind"])
            return cls(
                path,
                _Kind(exact, grid_size, tuple(grid_shape)),
                [row.tobytes().hex() for row in file.get_tensor("hashes").reshape(-1, _HASH_SIZE)],
                vector_size=file.get_slice("vectors").get_shape()[1],
                grid_bounds=file.get_tensor("bounds"),
            )

    def vectors(self, rows: Iterable[int]) -> list[np.ndarray]:
        with safe_open(self.path, "np") as file:
            stored = file.get_slice("vectors")
            return [stored[row] for row in rows]

    def packed_grids(self, rows: Iterable[int]) -> list[bytes]:
        with safe_open(self.path, "np") as file:
            stored, bounds = file.get_slice("grids"), self.grid_bounds
            spans = (slice(int(bounds[row]), int(bounds[row + 1])) for row in rows)
            return [stored[span].tobytes() if self.kind.grid_shape else b"" for span in spans]


class FeatureStore:
    """One encoder's stored photo features. If `grid_size` is set, other grid sizes are ignored."""

    def __init__(self, folder: str | Path, grid_size: int | None) -> None:
        self.folder = Path(folder)
        self.grid_size = grid_size
        self._chunks: dict[Path, _Chunk | None] = {}
        self._places: dict[str, tuple[_Chunk, int]] = {}
        self._lock = threading.Lock()
        self.refresh()

    def __len__(self) -> int:
        return len(self._places)

    def __reduce__(self) -> tuple[type, tuple[Path, int | None]]:
        return type(self), (self.folder, self.grid_size)

    def refresh(self) -> None:
        with self._lock:
            paths = set(self.folder.glob(_CHUNKS))
            # Readers in other threads keep the old index until the new one is whole.
            if self._chunks.keys() <= paths:
                places = self._places
            else:
                self._chunks, places = {}, {}
            for path in paths:
                if self._chunks.get(path) is None:
                    self._index(path, places)
            self._places = places

    def missing(self, hashes: Iterable[str], exact: bool) -> list[str]:
        """Return the photo hashes that have no stored features or, if `exact`, no float32 ones."""
        return [
            digest
            for digest in dict.fromkeys(hashes)
            if digest not in self._places or (exact and not self._places[digest][0].kind.exact)
        ]

    def has_inexact(self, hashes: Iterable[str]) -> bool:
        """Return whether any of these photos has stored features that were computed in 16 bits."""
        wanted = set(hashes)
        with self._lock:
            chunks = [chunk for chunk in self._chunks.values() if chunk and not chunk.kind.exact]
        return any(not wanted.isdisjoint(chunk.hashes) for chunk in chunks)

    def add(
        self, hashes: Sequence[str], vectors: np.ndarray, grids: np.ndarray | None, exact: bool
    ) -> None:
        """Store photos' pooled and spatial features. `exact` means that float32 computed them."""
        if (grids is None) != (self.grid_size is None):
            raise ValueError("a store takes grids if, and only if, it has a grid size")
        if len(vectors) != len(hashes) or (grids is not None and len(grids) != len(hashes)):
            raise ValueError("each hash needs one row of features")
        if not len(hashes):
            return
        kind = _Kind(bool(exact), self.grid_size, () if grids is None else grids.shape[1:])
        packed = [b""] * len(hashes) if grids is None else [_pack(grid) for grid in grids]
        path = self.folder / _name(kind, hashes)
        atomic.write_bytes(path, _serialize(kind, hashes, vectors, packed))
        with self._lock:
            self._index(path, self._places)

    def vectors(self, hashes: Sequence[str]) -> np.ndarray:
        groups = self._by_chunk(hashes)
        sample = self._sample()
        result = np.empty((len(hashes), sample.vector_size if sample else 0), np.float32)
        for chunk, rows in groups.items():
            for vector, position in zip(chunk.vectors(rows.values()), rows, strict=True):
                result[position] = vector
        return result

    def grids(self, hashes: Sequence[str]) -> np.ndarray:
        if self.grid_size is None:
            raise ValueError("this store was opened without a grid size")
        groups = self._by_chunk(hashes)
        sample = self._sample()
        result = np.zeros((len(hashes), *(sample.kind.grid_shape if sample else (0, 0))), "float16")
        for chunk, rows in groups.items():
            for packed, position in zip(chunk.packed_grids(rows.values()), rows, strict=True):
                _unpack(packed, result[position])
        return result

    def _index(self, path: Path, places: dict[str, tuple[_Chunk, int]]) -> None:
        chunk = self._chunks[path] = _open(path, quietly=path in self._chunks)
        if chunk is None or self.grid_size not in (None, chunk.kind.grid_size):
            return
        for row, digest in enumerate(chunk.hashes):
            # The name breaks ties, so that every process reads the same row.
            other = places[digest][0] if digest in places else chunk
            if (chunk.kind.exact, path.name) >= (other.kind.exact, other.path.name):
                places[digest] = (chunk, row)

    def _sample(self) -> _Chunk | None:
        with self._lock:
            return next((chunk for chunk, _ in self._places.values()), None)

    def _by_chunk(self, hashes: Sequence[str]) -> dict[_Chunk, dict[int, int]]:
        """Group photos by their features' file, as {file: {index in `hashes`: row in file}}."""
        if self.missing(hashes, exact=False):
            self.refresh()
            if absent := self.missing(hashes, exact=False):
                raise ShowtellError(
                    f"{self.folder} lacks the features of {len(absent)} photo(s), the first with "
                    f"hash {absent[0]}. Feature files were deleted or damaged. Repeat your "
                    "`showtell run` to encode the photos again."
                )
        groups: dict[_Chunk, dict[int, int]] = defaultdict(dict)
        for position, digest in enumerate(hashes):
            chunk, row = self._places[digest]
            groups[chunk][position] = row
        return groups


def record_chunks(folder: Path) -> None:
    """Record the feature files' checksums, so that damage is noticed. Call it after all writes."""
    paths = sorted(folder.glob(_CHUNKS))
    manifest.list_features(folder, (path for path in paths if _open(path, quietly=True)))


def prune(folder: Path, is_wanted: Callable[[str], bool], dry_run: bool = False) -> int:
    """Delete unwanted photos' features and update the checksums. Return the bytes freed."""
    freed = keep_only(folder, is_wanted, dry_run=True)
    if freed and not dry_run:
        manifest.verify_features(folder)  # or a damaged row might be copied, with a new checksum
        keep_only(folder, is_wanted)
        record_chunks(folder)
    return freed


def keep_only(folder: Path, is_wanted: Callable[[str], bool], dry_run: bool = False) -> int:
    """Delete unwanted photos' features and return the bytes freed. No writer may be running."""
    freed = 0
    for path in [*atomic.leftovers(folder), *sorted(folder.glob(_CHUNKS))]:
        chunk = None if path.name.startswith(atomic.STAGING_PREFIX) else _open(path)
        kept = {} if chunk is None else {r: h for r, h in enumerate(chunk.hashes) if is_wanted(h)}
        if chunk and len(kept) == len(chunk.hashes):
            continue
        freed += path.stat().st_size
        if chunk and kept:
            names = list(kept.values())
            smaller = folder / _name(chunk.kind, names)
            vectors = np.stack(chunk.vectors(kept))
            data = _serialize(chunk.kind, names, vectors, chunk.packed_grids(kept))
            freed -= 0 if smaller.exists() else len(data)
            if not dry_run:
                atomic.write_bytes(smaller, data)  # first, so that a kill loses no row
        if not dry_run:
            atomic.remove(path)
    return freed


def _open(path: Path, quietly: bool = False) -> _Chunk | None:
    try:
        return _Chunk.open(path)
    except (SafetensorError, ValueError, LookupError, TypeError) as error:
        if not quietly:
            progress.warn(f"Ignoring the damaged features in {path}: {error}.")
        return None


def _name(kind: _Kind, hashes: Sequence[str]) -> str:
    key = f"{kind.exact} {kind.grid_size} {' '.join(hashes)}"
    return _CHUNKS.replace("*", hashlib.sha256(key.encode()).hexdigest()[:32])


def _serialize(
    kind: _Kind, hashes: Sequence[str], vectors: np.ndarray, packed_grids: Sequence[bytes]
) -> bytes:
    if any(len(digest) != 2 * _HASH_SIZE or digest != digest.lower() for digest in hashes):
        raise ValueError("a content hash is 64 lower-case hexadecimal digits")
    tensors: dict[str, np.ndarray] = {
        "hashes": np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8),
        "vectors": np.ascontiguousarray(vectors, np.float32),
        "bounds": np.cumsum([0, *map(len, packed_grids)], dtype=np.int64),
        "grids": np.frombuffer(b"".join(packed_grids), np.uint8),
    }
    metadata = {"kind": json.dumps([kind.exact, kind.grid_size, kind.grid_shape])}
    return safetensors.numpy.save(tensors, metadata)


def _pack(grid: np.ndarray) -> bytes:
    """Encode a grid as float16 bytes or, if shorter, as a bit mask and the non-zero values.

    A convolutional network's grid is the output of a ReLU, so much of it is zero.
    """
    values = np.ascontiguousarray(grid, np.float16).view(np.uint16).ravel()
    present = values != 0
    sparse = np.packbits(present).tobytes() + values[present].tobytes()
    return sparse if len(sparse) < values.nbytes else values.tobytes()


def _unpack(packed: bytes, zeros: np.ndarray) -> None:
    values = zeros.view(np.uint16).ravel()
    if len(packed) == values.nbytes:
        values[:] = np.frombuffer(packed, np.uint16)
        return
    mask_size = (values.size + 7) // 8
    present = np.unpackbits(np.frombuffer(packed, np.uint8, mask_size)).view(bool)
    values[np.flatnonzero(present)] = np.frombuffer(packed[mask_size:], np.uint16)
