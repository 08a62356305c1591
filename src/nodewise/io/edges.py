"""Edge rows as a file gives them, and the graph that they merge into."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.io.merging import merge_on_disk
from nodewise.io.messages import counted
from nodewise.io.scratch import PIECE
from nodewise.slices import pieces


@dataclass(frozen=True, eq=False)
class EdgeRows:
    """Node numbers, weights and features, with repeats and self-loops still in."""

    sources: np.ndarray
    targets: np.ndarray
    weights: np.ndarray | None = None
    features: np.ndarray | None = None

    def graph(self, num_nodes: int, directed: bool, notes: list[str], scratch: Path | None = None) -> Graph:
        """Merge the rows, and count in `notes` those that give no edge of their own."""
        graph = distinct = self._merged(num_nodes, directed, scratch)
        if self.weights is not None and not self.weights.all():
            distinct = EdgeRows(self.sources, self.targets)._merged(num_nodes, directed, scratch)
        loops = sum(int((self.sources[rows] == self.targets[rows]).sum()) for rows in pieces(len(self.sources), PIECE))
        if loops:
            notes.append(f"Dropped {counted(loops, 'self-loop')}.")
        if repeats := len(self.sources) - loops - distinct.num_edges:
            weights = "" if self.weights is None else "; a merged edge has the mean weight"
            notes.append(f"Merged {counted(repeats, 'repeated edge row')}{weights}.")
        if weightless := distinct.num_edges - graph.num_edges:
            notes.append(f"Dropped {counted(weightless, 'edge')} of weight zero.")
        return graph

    def _merged(self, num_nodes: int, directed: bool, scratch: Path | None) -> Graph:
        if scratch and len(self.sources) > PIECE:
            columns = {name: values for name, values in vars(self).items() if values is not None}
            return merge_on_disk(columns, num_nodes, directed, scratch)
        return Graph.from_edges(
            self.sources, self.targets, num_nodes, self.weights, directed=directed, edge_features=self.features
        )


NO_EDGES = EdgeRows(np.empty(0, np.int32), np.empty(0, np.int32))


def checked_weights(weights: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
    """`place` names the row at a position."""
    bad = np.flatnonzero(~((weights >= 0) & (weights <= np.finfo(np.float32).max)))
    if bad.size:
        value = "blank or not a number" if np.isnan(weights[bad[0]]) else f"{weights[bad[0]]:g}"
        raise InputError(
            f"{place(bad[0])}: the weight is {value}. Weights must be finite and not negative: "
            "correct the row, or leave out --weight."
        )
    return weights.astype(np.float32)


def edges_from_pairs(pairs: np.ndarray, name: object, num_nodes: int) -> EdgeRows:
    """Edges from node numbers of shape (edges, 2) or (2, edges)."""
    if not pairs.size:
        return NO_EDGES
    if pairs.ndim != 2 or 2 not in pairs.shape or pairs.dtype.kind not in "iuf":
        raise InputError(f"{name}: edges must be node numbers of shape (edges, 2), not {pairs.dtype} {pairs.shape}.")
    ends = pairs.T if pairs.shape[1] == 2 else pairs
    valid = (ends >= 0) & (ends < num_nodes)
    if ends.dtype.kind == "f":
        valid &= ends == np.floor(ends)
    if not valid.all():
        row = np.flatnonzero(~valid.all(axis=0))[0]
        raise InputError(
            f"{name}, edge {row} (from 0) joins {ends[0, row]} and {ends[1, row]}. "
            f"Number the nodes from 0 to {num_nodes - 1:,}."
        )
    return EdgeRows(ends[0].astype(np.int32), ends[1].astype(np.int32))


def edges_from_adjacency(matrix: Any, name: object, num_nodes: int) -> EdgeRows:
    """Entry [i, j] is the weight of the edge from i to j."""
    if matrix.shape != (num_nodes, num_nodes):
        raise InputError(
            f"{name}: the adjacency matrix has shape {matrix.shape}. Give it a row and a column for each of the "
            f"{num_nodes:,} nodes."
        )
    entries = sp.coo_array(matrix)
    weights = checked_weights(entries.data, lambda k: f"{name}, row {entries.row[k]}, column {entries.col[k]} (from 0)")
    return EdgeRows(entries.row, entries.col, None if (weights == 1).all() else weights)
