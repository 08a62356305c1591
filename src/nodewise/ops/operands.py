"""The forms that a feature matrix takes, so that products can use its zeros."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels.devices import CPU, upload
from nodewise.kernels.memory import empty_like
from nodewise.ops.aggregation import aggregate
from nodewise.ops.normalization import Activated, norm_activate_dropout
from nodewise.ops.resident import resident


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

    @property
    def device(self) -> torch.device:
        return self.values.device

    def first_rows(self, count: int) -> SparseRows:
        pattern = self.pattern.block(count, self.pattern.num_sources)
        return self if pattern is self.pattern else SparseRows(pattern, self.values[: pattern.num_entries], self.dtype)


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

    @property
    def device(self) -> torch.device:
        return self.parts[0].device


@dataclass(frozen=True, eq=False)
class Constant:
    """Dense features that never change, so that their aggregate over a graph is computed once."""

    tensor: Tensor
    aggregates: dict[Graph, Tensor] = field(default_factory=dict)

    @property
    def shape(self) -> torch.Size:
        return self.tensor.shape

    @property
    def dtype(self) -> torch.dtype:
        return self.tensor.dtype

    @property
    def device(self) -> torch.device:
        return self.tensor.device

    def aggregated(self, graph: Graph) -> Tensor:
        if graph not in self.aggregates:
            self.aggregates[graph] = aggregate(graph, self.tensor)
        return self.aggregates[graph]


Features: TypeAlias = Tensor | SparseRows | Activated | Columns | Constant


def as_features(matrix: Any, dtype: torch.dtype = torch.float32, device: torch.device = CPU) -> Features:
    """Convert a NumPy array, a SciPy sparse matrix or a sparse tensor. Sparse input stays sparse.

    A tensor stays on its own device.
    """
    if isinstance(matrix, Tensor) and matrix.layout != torch.strided:
        entries = matrix.to_sparse_csr()
        pattern = Graph(entries.crow_indices().cpu(), entries.col_indices().cpu(), num_sources=matrix.shape[1])
        return SparseRows(pattern, entries.values().float()[:, None], dtype)
    if isinstance(matrix, Features):
        return matrix
    if sp.issparse(matrix):
        rows = sp.csr_array(matrix)
        values = upload(rows.data.astype(np.float32)[:, None], device)
        return SparseRows(Graph(rows.indptr, rows.indices, num_sources=rows.shape[1]), values, dtype)
    return upload(torch.from_numpy(np.require(matrix, np.float32, ["C", "W"])).to(dtype), device)


def to_dense(x: Features) -> Tensor:
    if isinstance(x, SparseRows):
        rows, dense = resident(x.pattern, x.device).rows, x.values.new_zeros(x.shape[0] * x.shape[1])
        places = rows.destinations.long() * x.shape[1] + rows.sources
        return dense.index_add_(0, places, x.values[:, 0]).view(x.shape).to(x.dtype)
    if isinstance(x, Columns):
        return torch.cat([to_dense(part) for part in x.parts], 1)
    return x if isinstance(x, Tensor) else x.tensor


def join_columns(blocks: Sequence[Features]) -> Features:
    """Put matrices side by side."""
    parts = [part for block in blocks for part in _parts(block)]
    if len({part.shape[0] for part in parts}) > 1:
        raise InputError(f"Columns must have equal numbers of rows, not {[part.shape[0] for part in parts]}.")
    dense = [part for part in parts if isinstance(part, Tensor)]
    if len(parts) == 1:
        return parts[0]
    if len(dense) < len(parts):
        return Columns(tuple(parts))
    if any(part.requires_grad for part in dense):
        return torch.cat(dense, 1)
    return torch.cat(dense, 1, out=empty_like(dense[0], len(dense[0]), sum(part.shape[1] for part in dense)))


def dropout(x: Features, rate: float) -> Features:
    """Dropout that leaves sparse features sparse."""
    if not rate:
        return x
    parts = tuple(_dropout_part(part, rate) for part in _parts(x))
    return Columns(parts) if isinstance(x, Columns) else parts[0]


def _parts(x: Features) -> tuple[Tensor | SparseRows, ...]:
    return x.parts if isinstance(x, Columns) else (x if isinstance(x, SparseRows) else to_dense(x),)


def _dropout_part(x: Tensor | SparseRows, rate: float) -> Tensor | SparseRows:
    if isinstance(x, Tensor):
        return norm_activate_dropout(x, activation="none", rate=rate).tensor
    return replace(x, values=norm_activate_dropout(x.values.T, activation="none", rate=rate).tensor.T)
