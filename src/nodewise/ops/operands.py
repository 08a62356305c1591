"""The forms that a feature matrix takes, so that products can use its zeros."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nodewise.graph import Graph
from nodewise.kernels.memory import empty

_SAMPLED_ROWS = 64


@dataclass(frozen=True, eq=False)
class SparseRows:
    """A sparse matrix: a graph from its columns to its rows, and float32 values of shape (non-zeros, 1).

    Products with it come out as `dtype`.
    """

    pattern: Graph
    values: Tensor
    dtype: torch.dtype = torch.float32

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_nodes, self.pattern.num_sources

    def first_rows(self, count: int) -> SparseRows:
        pattern = self.pattern.block(count, self.pattern.num_sources)
        return self if pattern is self.pattern else SparseRows(pattern, self.values[: pattern.num_entries], self.dtype)


@dataclass(frozen=True, eq=False)
class Rectified:
    """The output of a ReLU. Its zeros take no gradient, so products may skip them in both passes."""

    tensor: Tensor

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor.dtype

    @cached_property
    def density(self) -> float:
        """The share of non-zeros, from a sample of the rows."""
        sample = self.tensor.detach()[:: max(1, len(self.tensor) // _SAMPLED_ROWS)]
        return int(sample.count_nonzero()) / max(1, sample.numel())


@dataclass(frozen=True, eq=False)
class Columns:
    """Matrices side by side, kept apart because some are sparse."""

    parts: tuple[Tensor | SparseRows, ...]

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    @property
    def dtype(self) -> torch.dtype:
        return self.parts[0].dtype


Features: TypeAlias = Tensor | SparseRows | Rectified | Columns


def as_features(matrix: Any, dtype: torch.dtype = torch.float32) -> Features:
    """Convert a NumPy array, a SciPy sparse matrix or a sparse tensor. Sparse input stays sparse."""
    if isinstance(matrix, Tensor) and matrix.layout != torch.strided:
        entries = matrix.to_sparse_csr()
        pattern = Graph(entries.crow_indices(), entries.col_indices(), num_sources=matrix.shape[1])
        return SparseRows(pattern, entries.values().float()[:, None], dtype)
    if isinstance(matrix, Features):
        return matrix
    if sp.issparse(matrix):
        rows = sp.csr_array(matrix)
        values = torch.from_numpy(rows.data.astype(np.float32))[:, None]
        return SparseRows(Graph(rows.indptr, rows.indices, num_sources=rows.shape[1]), values, dtype)
    return torch.from_numpy(np.require(matrix, np.float32, ["C", "W"])).to(dtype)


def to_dense(x: Features) -> Tensor:
    if isinstance(x, SparseRows):
        places = torch.tensor(x.pattern.destinations), torch.tensor(x.pattern.indices)
        return torch.zeros(x.shape).index_put_(places, x.values[:, 0], accumulate=True).to(x.dtype)
    if isinstance(x, Columns):
        return torch.cat([to_dense(part) for part in x.parts], 1)
    return x.tensor if isinstance(x, Rectified) else x


def join_columns(blocks: Sequence[Features]) -> Features:
    """Put matrices side by side."""
    parts: list[Tensor | SparseRows] = []
    for block in blocks:
        parts += (
            block.parts if isinstance(block, Columns) else [block.tensor if isinstance(block, Rectified) else block]
        )
    dense = [part for part in parts if isinstance(part, Tensor)]
    if len(parts) == 1:
        return parts[0]
    if len(dense) < len(parts):
        return Columns(tuple(parts))
    if any(part.requires_grad for part in dense):
        return torch.cat(dense, 1)
    return torch.cat(dense, 1, out=empty(len(dense[0]), sum(part.shape[1] for part in dense), dtype=dense[0].dtype))
