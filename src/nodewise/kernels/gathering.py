"""Picks rows of a large matrix and standardises them, in one pass."""

from typing import Any

import numpy as np

from nodewise.kernels import threads
from nodewise.kernels import vectors as v
from nodewise.kernels.compiler import kernel
from nodewise.kernels.memory import empty, reading
from nodewise.kernels.scalars import get, put

_AHEAD = 8


def scaled_rows(source: np.ndarray, rows: np.ndarray, centre: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """(source[rows] − centre) · factor, for float32 values and checked row numbers."""
    out = empty(len(rows), source.shape[1]).numpy()
    arguments = reading(source), reading(rows.astype(np.int64, copy=False)), reading(centre), reading(factor), out
    threads.run(_scale_rows, threads.even_ranges(*out.shape), *arguments)
    return out


@kernel
def _scale_rows(first: int, last: int, source: Any, rows: Any, centre: Any, factor: Any, out: Any) -> None:
    width = source.shape[1]
    for index in range(first, last):
        ahead, start = get(rows, min(index + _AHEAD, last - 1)) * width, get(rows, index) * width
        for column in range(0, width, 32):
            v.prefetch(v.zeros(32), source, ahead + column)
        for column in range(width):
            put(out, index * width + column, (get(source, start + column) - get(centre, column)) * get(factor, column))
