"""Arrays that are built in pieces, in memory or, given a scratch folder, in mapped files."""

import uuid
from pathlib import Path

import numpy as np

PIECE = 2**23  # Elements.


def scratch_file(folder: Path) -> Path:
    return folder / uuid.uuid4().hex


class Pile:
    """Rows of one type and width."""

    def __init__(self, folder: Path | None) -> None:
        self._path = None if folder is None else scratch_file(folder)
        self._parts: list[np.ndarray] = []
        self.count = 0

    def add(self, rows: np.ndarray) -> None:
        self.count += len(rows)
        if self._path is None:
            self._parts.append(rows)
            return
        self._parts[:] = [rows[:0].copy()]
        with self._path.open("ab") as file:
            file.write(np.ascontiguousarray(rows).data)

    def whole(self) -> np.ndarray:
        first = self._parts[0]
        if self._path is None or not self.count * first.itemsize * np.prod(first.shape[1:]):
            return first if len(self._parts) == 1 else np.concatenate(self._parts)
        return np.memmap(self._path, first.dtype, "r", shape=(self.count, *first.shape[1:]))

    def taken(self) -> np.ndarray:
        """The rows in memory, and the file gone."""
        rows = np.array(self.whole())
        if self._path:
            self._path.unlink()
        return rows
