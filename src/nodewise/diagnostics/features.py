"""How far nodes' features lie from their neighbours', with each column scaled to [0, 1]."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from nodewise.dataset import Matrix
from nodewise.diagnostics.structure import adjacency
from nodewise.errors import InputError
from nodewise.graph import Graph

_BLOCK = 2**21  # About how many numbers are worked on at once.
_MIN_COLUMNS = 8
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
    features = _checked(graph, features)
    if not graph.num_edges or not features.shape[1]:
        return None
    total = 0.0
    for block in _blocks(graph, features):
        # With the Laplacian L, the sum over edges is the trace of XᵀLX, and row v of LX is d_v times this gap.
        gaps = block.context - block.surrounding
        if formula == "edges":
            total += 2 * block.degrees @ (block.context * gaps).sum(axis=1)
        else:
            total += block.degrees**2 @ (gaps * gaps).sum(axis=1)
    return max(0.0, float(total)) / (graph.undirected.num_edges * features.shape[1])


def information_gain(graph: Graph, features: Matrix) -> float | None:
    """KL(surrounding ‖ context) in bits, as the mean over the columns. None if there are no edges or no columns.

    The context is a node's own value and the surrounding its neighbours' mean. Nodes are weighted by degree.
    """
    features = _checked(graph, features)
    if not graph.num_edges or not features.shape[1]:
        return None
    histograms = np.zeros((2, features.shape[1], _LEVELS))
    for block in _blocks(graph, features):
        _tally(histograms[0].ravel(), block.context, block)
        _tally(histograms[1].ravel(), block.surrounding, block)
    context, surrounding = histograms * ((1 - _SMOOTHING) / graph.undirected.num_entries) + _SMOOTHING / _LEVELS
    return max(0.0, float((surrounding * np.log2(surrounding / context)).sum(1).mean()))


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


def _blocks(graph: Graph, features: Matrix) -> Iterator[_Block]:
    """Dense features come a few columns at a time, and sparse ones a few rows at a time."""
    mean = adjacency(graph)
    counts = np.diff(mean.indptr)
    degrees, every = counts.astype(np.float64), np.arange(features.shape[1])
    mean.data /= np.repeat(degrees, counts)
    if isinstance(features, np.ndarray):
        low, span = _ranges(features.min(0), features.max(0))
        width = max(_MIN_COLUMNS, _BLOCK // graph.num_nodes)
        for first in range(0, len(every), width):
            part = slice(first, first + width)
            context = (features[:, part] - low[part]) / span[part]
            yield _Block(every[part], degrees, context, mean @ context, np.zeros(context.shape[1]))
        return
    low, span = _ranges(features.min(axis=0).toarray().ravel(), features.max(axis=0).toarray().ravel())
    scaled = features @ sp.diags_array(1 / span)
    stored = np.diff(scaled.indptr)
    work = np.cumsum(stored + np.minimum(degrees * (mean @ stored), len(every)))
    cuts = np.searchsorted(work, np.arange(_BLOCK, work[-1], _BLOCK))
    for first, last in pairwise(np.unique([0, *cuts, graph.num_nodes])):
        yield _Block(every, degrees[first:last], scaled[first:last], mean[first:last] @ scaled, -low / span)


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
