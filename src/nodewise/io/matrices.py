"""Feature matrices: finite, float32, and sparse when mostly zero."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from nodewise.dataset import Matrix
from nodewise.errors import InputError
from nodewise.graph.checks import all_finite
from nodewise.io.limits import check_feature_count
from nodewise.io.messages import reading
from nodewise.io.scratch import Pile
from nodewise.slices import pieces

SPARSE_BELOW = 0.1
_CACHED_CELLS = 2**19


def feature_matrix(values: Any, name: object, count: int, of: str = "node") -> Matrix:
    """Check a user's matrix, and pass it on unscaled."""
    with reading(name, "a matrix of numbers"), np.errstate(over="ignore"):
        matrix = sp.csr_array(values, dtype=np.float32) if sp.issparse(values) else np.asarray(values, np.float32)
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or matrix.shape[0] != count:
        raise InputError(f"{name}: the features have shape {matrix.shape}, for {count:,} {of}s. Give each a row.")
    check_feature_count(name, matrix.shape[1])
    if not all_finite(matrix if isinstance(matrix, np.ndarray) else matrix.data):
        entries = sp.coo_array(matrix)
        bad = np.flatnonzero(~np.isfinite(entries.data))[0]
        raise InputError(
            f"{name}, row {entries.row[bad]}, column {entries.col[bad]} (from 0): the feature is {entries.data[bad]}. "
            "Replace it, or give the features as a table, where blanks are filled and flagged."
        )
    return matrix


def side_by_side(blocks: Sequence[Matrix], scratch: Path | None = None) -> Matrix:
    """Join blocks of columns. The result is sparse if it is mostly zero, or if it is one sparse block."""
    if len(blocks) == 1 and sp.issparse(blocks[0]):
        return blocks[0]
    filled = sum(np.count_nonzero(block.data if sp.issparse(block) else block) for block in blocks)
    if filled < SPARSE_BELOW * blocks[0].shape[0] * sum(block.shape[1] for block in blocks):
        return sp.hstack([sp.csr_array(block) for block in blocks], format="csr", dtype=np.float32)
    if len(blocks) == 1:
        return np.ascontiguousarray(blocks[0], dtype=np.float32)
    pile, (count, width) = Pile(scratch), (blocks[0].shape[0], sum(block.shape[1] for block in blocks))
    for rows in pieces(count, _CACHED_CELLS // width if scratch else count):
        pile.add(np.ascontiguousarray(np.hstack([dense(block[rows]) for block in blocks]), np.float32))
    return np.asarray(pile.whole())


def set_aside(block: Matrix, scratch: Path | None) -> Matrix:
    """The same block, mapped from the scratch folder if it is dense and there is one."""
    if scratch is None or not isinstance(block, np.ndarray):
        return block
    (pile := Pile(scratch)).add(block)
    return np.asarray(pile.whole())


def with_rows(matrix: Matrix, rows: Matrix) -> Matrix:
    """Append rows, keeping the matrix sparse or dense as it is."""
    if sp.issparse(matrix):
        return sp.vstack([matrix, sp.csr_array(rows)], format="csr", dtype=np.float32)
    return np.vstack([matrix, dense(rows)])


def dense(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sp.issparse(matrix) else np.asarray(matrix)
