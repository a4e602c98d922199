"""Features on disk, by the content of their image, so that no image passes a frozen network twice.

They are only ever a shortcut. What is missing or damaged is computed again.
"""

import hashlib
import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from layerwise.base.files import write_atomically
from layerwise.data.listing import OWN_MARK

IN_MODEL_FOLDER = Path(OWN_MARK, "features")
SHARDS = "features-*.npy"
SHARD_BYTES = 2**25


class ScratchFolder(os.PathLike[str]):
    """It goes once nothing refers to it. A network's copies share it."""

    def __init__(self) -> None:
        self._path = tempfile.mkdtemp(prefix="layerwise-")
        weakref.finalize(self, shutil.rmtree, self._path, ignore_errors=True)

    def __fspath__(self) -> str:
        return self._path

    def __deepcopy__(self, memo: Any) -> ScratchFolder:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Path, (self._path,)


class KeptFeatures:
    """Rows of `width` features from the frozen network whose fingerprint is `owner`.

    They are looked for in all the `folders`, and new ones are written to the last.
    A row is known by its image's key, and by the `QuickPass.way` in which it was computed.
    """

    def __init__(self, owner: str, width: int, folders: Iterable[os.PathLike[str]]) -> None:
        self._owner, self._folders = owner, list(map(Path, folders))
        self._row = np.dtype([("key", "<i8"), ("way", "<i8"), ("features", "<f4", (width,))])
        self._places: dict[tuple[int, int], tuple[Path, int]] = {}
        self._unwritten: dict[tuple[int, int], np.ndarray] = {}
        for path, rows in self._shards():
            self._note(path, rows)

    def __len__(self) -> int:
        return len(self._places) + len(self._unwritten)

    def has(self, keys: Tensor, way: int) -> Tensor:
        found = ((key, way) in self._places or (key, way) in self._unwritten for key in keys.tolist())
        return torch.tensor(list(found), dtype=torch.bool)

    def recall(self, keys: Tensor, way: int, compute: Callable[[], Tensor]) -> Tensor:
        """(n, d) on the CPU. Unless all these rows are kept, `compute` gives them, to be kept."""
        if self.has(keys, way).all():
            with suppress(FileNotFoundError):  # Another process has replaced the model's folder.
                return torch.from_numpy(np.stack([self._read(key, way) for key in keys.tolist()]))
        features = compute().cpu()
        for key, row in zip(keys.tolist(), features.numpy().copy(), strict=True):
            self._unwritten[key, way] = row
        if len(self._unwritten) * self._row.itemsize >= SHARD_BYTES:
            self.flush()
        return features

    def flush(self) -> None:
        if self._unwritten:
            rows = np.array([(*name, row) for name, row in self._unwritten.items()], self._row)
            self._note(self._write(self._folders[-1], rows), rows)
            self._unwritten.clear()

    def store(self, folder: Path, keys: Tensor) -> None:
        """Leave in `folder` the rows of the images with these `keys`, and no others."""
        self.flush()
        wanted, written, stored = set(keys.tolist()), set(), set()
        for path in dict.fromkeys(path for path, _ in self._places.values()):
            rows = np.load(path)
            names = list(zip(rows["key"].tolist(), rows["way"].tolist(), strict=True))
            is_kept = np.array([name[0] in wanted and name not in stored for name in names])
            stored.update(names)
            if is_kept.all() and path.parent.resolve() == folder.resolve():
                written.add(path.name)
            elif is_kept.any():
                written.add(self._write(folder, rows[is_kept]).name)
        forget_features(folder, but=written)

    def _shards(self) -> Iterator[tuple[Path, np.ndarray]]:
        paths = {path.name: path for each in self._folders for path in sorted(each.glob(SHARDS))}
        for name, path in paths.items():
            if self._owner in name and name == self._name(content := path.read_bytes()):
                yield path, np.load(io.BytesIO(content))

    def _note(self, path: Path, rows: np.ndarray) -> None:
        start = path.stat().st_size - rows.nbytes
        for index, name in enumerate(zip(rows["key"].tolist(), rows["way"].tolist(), strict=True)):
            self._places[name] = path, start + index * rows.itemsize

    def _read(self, key: int, way: int) -> np.ndarray:
        if (key, way) in self._unwritten:
            return self._unwritten[key, way]
        path, offset = self._places[key, way]
        return np.fromfile(path, self._row, 1, offset=offset)["features"][0]

    def _write(self, folder: Path, rows: np.ndarray) -> Path:
        np.save(content := io.BytesIO(), rows)
        write_atomically(path := folder / self._name(content.getvalue()), content.getvalue())
        return path

    def _name(self, content: bytes) -> str:
        return f"features-{self._owner}-{hashlib.sha1(content).hexdigest()[:16]}.npy"


def forget_features(folder: Path, but: Iterable[str] = ()) -> None:
    for path in {*folder.glob(SHARDS), *folder.glob(f".{SHARDS}.partial")} - {folder / name for name in but}:
        path.unlink()
