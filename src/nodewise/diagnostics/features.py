"""How far nodes' features lie from their neighbours', with each column scaled to [0, 1]."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from nodewise import ops
from nodewise.dataset import Matrix
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.kernels.memory import empty

_BLOCK = 2**21  # About how many numbers are worked on at once.
_SCALED_CELLS, _CACHED_CELLS, _COLUMN_STEP = 2**28, 2**16, 32
_LEVELS = 33  # Histogram bins, centred on the multiples of 1/32.
_SMOOTHING = 0.01  # The share of each histogram that is spread evenly, which keeps the divergence finite.


class _Block(NamedTuple):
    """Some nodes' scaled features, and the mean of their neighbours'."""

    columns: np.ndarray
    degrees: np.ndarray
    context: Matrix
    surrounding: Matrix
    shift: np.ndarray
    """What takes each column to [0, 1]. Adding it would fill a sparse matrix in."""


def feature_smoothness(graph: Graph, features: Matrix, formula: Literal["edges", "paper"] = "edges") -> float | None:
    """λ_f = 2 Σ_{edges uv} ‖x_u − x_v‖² / (|E| m), from 0 to 2. None if there are no edges or no columns.

    That gives the CS-GNN paper's table. "paper" is the formula it prints: Σ_v ‖Σ_{u∈N(v)} (x_v − x_u)‖² / (|E| m).
    """
    if formula not in ("edges", "paper"):
        raise InputError(f"There is no formula {formula!r} for feature smoothness. Choose edges or paper.")
    return _figures(graph, features, formula, with_gain=False)[0]


def information_gain(graph: Graph, features: Matrix) -> float | None:
    """KL(surrounding ‖ context) in bits, as the mean over the columns. None if there are no edges or no columns.

    The context is a node's own value and the surrounding its neighbours' mean. Nodes are weighted by degree.
    """
    return smoothness_and_gain(graph, features)[1]


def smoothness_and_gain(graph: Graph, features: Matrix) -> tuple[float | None, float | None]:
    """Both figures, from one pass over the edges."""
    return _figures(graph, features, "edges", with_gain=True)


def _figures(graph: Graph, features: Matrix, formula: str, with_gain: bool) -> tuple[float | None, float | None]:
    features, graph = _checked(graph, features), graph.undirected
    if not graph.num_edges or not features.shape[1]:
        return None, None
    total, histograms = 0.0, np.zeros((2, features.shape[1] * with_gain, _LEVELS))
    for block in (
        _dense_blocks(graph, features) if isinstance(features, np.ndarray) else _sparse_blocks(graph, features)
    ):
        # With the Laplacian L, the sum over edges is the trace of XᵀLX, and row v of LX is d_v times this gap.
        gaps = block.context - block.surrounding
        if formula == "edges":
            total += 2 * block.degrees @ (block.context * gaps).sum(axis=1)
        else:
            total += block.degrees**2 @ (gaps * gaps).sum(axis=1)
        if with_gain:
            _tally(histograms[0].ravel(), block.context, block)
            _tally(histograms[1].ravel(), block.surrounding, block)
    context, surrounding = histograms * ((1 - _SMOOTHING) / graph.num_entries) + _SMOOTHING / _LEVELS
    gain = max(0.0, float((surrounding * np.log2(surrounding / context)).sum(1).mean())) if with_gain else None
    return max(0.0, float(total)) / (graph.num_edges * features.shape[1]), gain


def _tally(histograms: np.ndarray, values: Matrix, block: _Block) -> None:
    """Add each node's degree to the bin of each of its values."""

    def add(places: np.ndarray, numbers: np.ndarray | float, weights: np.ndarray) -> None:
        levels = np.rint((numbers + block.shift[places]) * (_LEVELS - 1)).astype(np.intp).clip(0, _LEVELS - 1)
        np.add.at(histograms, (block.columns[places] * _LEVELS + levels).ravel(), weights)

    every = np.arange(len(block.columns))
    if isinstance(values, np.ndarray):
        add(every, values, np.repeat(block.degrees, len(every)))
    else:
        weights = np.repeat(block.degrees, np.diff(values.indptr))
        add(values.indices, values.data, weights)
        add(every, 0.0, block.degrees.sum() - np.bincount(values.indices, weights, len(every)))


def _dense_blocks(graph: Graph, features: np.ndarray) -> Iterator[_Block]:
    """As many columns at a time as fit, and of those a few rows at a time."""
    (low, span), every = _ranges(features.min(0), features.max(0)), np.arange(features.shape[1])
    width = max(1, _SCALED_CELLS // graph.num_nodes // _COLUMN_STEP) * _COLUMN_STEP
    for columns in (slice(first, first + width) for first in every[::width]):
        scaled = empty(graph.num_nodes, len(every[columns]))
        for rows in _runs(*scaled.shape):
            scaled.numpy()[rows] = (features[rows, columns] - low[columns]) / span[columns]
        for rows, block in graph.row_blocks():
            sums = ops.aggregate(block, scaled, scaled.new_ones(block.num_entries, 1)).numpy()
            degrees, shift = np.diff(block.indptr).astype(np.float64), np.zeros(sums.shape[1])
            for run in _runs(*sums.shape):
                means = sums[run] / degrees[run, None].clip(1)
                yield _Block(every[columns], degrees[run], scaled.numpy()[rows][run].astype(np.float64), means, shift)


def _runs(rows: int, width: int) -> Iterator[slice]:
    length = max(1, _CACHED_CELLS // width)
    return (slice(first, first + length) for first in range(0, rows, length))


def _sparse_blocks(graph: Graph, features: sp.csr_array) -> Iterator[_Block]:
    """A few rows at a time."""
    low, span = _ranges(features.min(axis=0).toarray().ravel(), features.max(axis=0).toarray().ravel())
    scaled, every = features @ sp.diags_array(1 / span), np.arange(features.shape[1])
    stored = np.diff(scaled.indptr)
    for rows, block in graph.row_blocks():
        mean, counts, own = block.to_scipy(), np.diff(block.indptr), scaled[rows]
        degrees = counts.astype(np.float64)
        mean.data = 1 / np.repeat(degrees, counts)
        work = np.cumsum(stored[rows] + np.minimum(degrees * (mean @ stored), len(every)))
        cuts = np.searchsorted(work, np.arange(_BLOCK, work.max(initial=0), _BLOCK))
        for first, last in pairwise(np.unique([0, *cuts, block.num_nodes])):
            yield _Block(every, degrees[first:last], own[first:last], mean[first:last] @ scaled, -low / span)


def _ranges(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least value and span. A constant column's span is infinite, which scales it to 0."""
    low, high = low.astype(np.float64), high.astype(np.float64)
    if (bad := np.flatnonzero(~(np.isfinite(low) & np.isfinite(high)))).size:
        raise InputError(f"Feature column {bad[0]} has a value that is not a finite number. Fill it in or drop it.")
    return low, np.where(high > low, high - low, np.inf)


def _checked(graph: Graph, features: Matrix) -> Matrix:
    matrix = sp.csr_array(features) if sp.issparse(features) else np.asarray(features)
    if matrix.ndim != 2 or matrix.shape[0] != graph.num_nodes:
        raise InputError(f"The features must have the shape ({graph.num_nodes}, columns), not {matrix.shape}.")
    return matrix
