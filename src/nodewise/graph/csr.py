"""The graph: an immutable sparse matrix in CSR form, one row for each destination."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from itertools import pairwise
from typing import Any, Literal

import numpy as np
import scipy
import scipy.sparse as sp
from numpy.typing import ArrayLike

from nodewise.errors import InputError
from nodewise.graph.checks import (
    MAX_NODES,
    checked_edge_features,
    checked_offsets,
    checked_weights,
    is_mapped,
    node_numbers,
)
from nodewise.kernels.components import join_components

REORDER_FROM = 20_000  # Fewer nodes fit in the cache in any order.
LARGE_FROM, BLOCK_ENTRIES = 2**24, 2**22
_ROW_WORK = 8  # A row costs as much as this many entries.

Normalization = Literal["symmetric", "row", "column"]


class Graph:
    """Node i receives messages from the sources `indices[indptr[i]:indptr[i + 1]]`.

    Most graphs come from `Graph.from_edges`. An undirected graph stores each edge both ways.
    A graph may have more sources than destinations. The layers then take the destinations to be the first sources.
    `weights` and `edge_features` have one row for each entry of `indices`.
    Whatever is derived from a graph (transpose, degrees, normalisations) is computed once and kept on it.
    """

    def __init__(
        self,
        indptr: ArrayLike,
        indices: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        num_sources: int | None = None,
        directed: bool = False,
        edge_features: ArrayLike | None = None,
    ) -> None:
        # The kernels don't check bounds, so everything is checked here, and copied so that it stays as checked.
        # A read-only mapped file is not copied.
        sources = np.asarray(indices)
        offsets = checked_offsets(indptr, sources.size)
        num_sources = len(offsets) - 1 if num_sources is None else num_sources
        sources = node_numbers(sources, num_sources).astype(np.int32, copy=not is_mapped(indices))
        values = None if weights is None else checked_weights(weights, len(sources))
        self._assign(offsets, sources, values, num_sources, checked_edge_features(edge_features, len(sources)))
        self.directed = directed
        self.weighted = weights is not None
        """Whether the data has weights. A normalised or sampled graph has `weights` even if not."""

    def _assign(self, indptr: np.ndarray, indices: np.ndarray, weights: Any, num_sources: int, features: Any) -> None:
        self.indptr = _frozen(indptr, np.int64)
        self.indices = _frozen(indices, np.int32)
        self.weights = None if weights is None else _frozen(weights, np.float32)
        self.edge_features = None if features is None else _frozen(features, np.float32)
        self.num_nodes = len(indptr) - 1
        self.num_sources = num_sources
        self._normalized: dict[str, Graph] = {}
        self._blocks: dict[tuple[int, int], Graph] = {}
        self._whole: Callable[[], Graph | None] = lambda: None  # The graph that this is the first rows of.
        self.on_devices: dict[Any, Any] = {}

    def _derive(
        self, indptr: np.ndarray, indices: np.ndarray, weights: Any, num_sources: int, features: Any = None
    ) -> Graph:
        """Make a graph from arrays that are valid by construction."""
        graph = Graph.__new__(Graph)
        graph._assign(indptr, indices, weights, num_sources, features)
        graph.directed, graph.weighted = self.directed, self.weighted
        return graph

    @classmethod
    def from_edges(
        cls,
        sources: ArrayLike,
        targets: ArrayLike,
        num_nodes: int,
        weights: ArrayLike | None = None,
        *,
        directed: bool = False,
        edge_features: ArrayLike | None = None,
    ) -> Graph:
        """Build a graph from node numbers in [0, num_nodes).

        Repeated edges merge into one with their mean weight and features; unless `directed`, `a, b` repeats `b, a`.
        Self-loops and edges of weight zero are left out. Layers that need self-loops add their own.
        """
        tails, heads = node_numbers(sources, num_nodes), node_numbers(targets, num_nodes)
        if len(tails) != len(heads):
            raise InputError(f"There are {len(tails):,} sources and {len(heads):,} targets; give one of each an edge.")
        proper = tails != heads

        def summed(values: np.ndarray) -> sp.csr_array:
            ends = heads[proper].astype(np.int32), tails[proper].astype(np.int32)
            matrix = sp.csr_array((values[proper], ends), shape=(num_nodes, num_nodes))
            return matrix if directed else matrix + matrix.T

        means = None
        if weights is None:
            matrix = summed(np.ones(len(tails), dtype=bool))
        else:
            totals = summed(checked_weights(weights, len(tails)).astype(np.float64))
            matrix = totals * summed(np.ones(len(tails))).power(-1)
            means = None if (matrix.data.astype(np.float32) == 1).all() else matrix.data
        features = checked_edge_features(edge_features, len(tails))
        if features is not None:
            features = _mean_by_entry(matrix, heads, tails, features, directed)
        return cls(matrix.indptr, matrix.indices, means, directed=directed, edge_features=features)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickling leaves out what is derived, and unpickling freezes the arrays again."""
        build = partial(Graph, num_sources=self.num_sources, directed=self.directed, edge_features=self.edge_features)
        kept = {key: value for key, value in vars(self).items() if key in ("weighted", "in_degree", "out_degree")}
        return build, (self.indptr, self.indices, self.weights), kept

    def __repr__(self) -> str:
        kind = "weighted " * self.weighted + ("directed" if self.directed else "undirected")
        return f"<Graph: {self.num_nodes:,} nodes, {self.num_edges:,} {kind} edges>"

    @property
    def num_entries(self) -> int:
        """The number of stored entries: two for each undirected edge."""
        return len(self.indices)

    @property
    def num_edges(self) -> int:
        return self.num_entries if self.directed else self.num_entries // 2

    @property
    def destinations(self) -> np.ndarray:
        """The destination of each entry, as `indices` is its source."""
        return np.repeat(np.arange(self.num_nodes, dtype=np.int32), np.diff(self.indptr))

    @cached_property
    def values(self) -> np.ndarray:
        """The weight of each entry: ones, if the graph has no weights."""
        return _frozen(np.ones(self.num_entries, np.float32), np.float32) if self.weights is None else self.weights

    @cached_property
    def in_degree(self) -> np.ndarray:
        """The total weight that reaches each destination. A block reports the whole graph's."""
        if self.weights is None:
            return np.diff(self.indptr).astype(np.float32)
        ones = np.ones(self.num_sources, np.float32)
        return np.concatenate([self._cut(rows).to_scipy() @ ones for rows in self.row_ranges()])

    @cached_property
    def out_degree(self) -> np.ndarray:
        """The total weight that leaves each source. A block reports the whole graph's."""
        parts = (self._cut(rows).to_scipy() for rows in self.row_ranges())
        return reduce(np.add, (part.T @ np.ones(part.shape[0], np.float32) for part in parts))

    @cached_property
    def components(self) -> np.ndarray:
        """For each node, the lowest number among those that a path joins it to, in any direction."""
        if self.num_nodes != self.num_sources:
            raise InputError("A rectangular graph has no components. Pass the whole graph.")
        lowest = np.arange(self.num_nodes, dtype=np.int32)
        join_components(self.indptr, self.indices, lowest)
        return lowest

    @property
    def is_large(self) -> bool:
        """Whether to keep no array with a number for each edge, and to work in blocks of rows instead."""
        return self.num_entries >= LARGE_FROM

    def row_ranges(self, nodes: np.ndarray | None = None, least: int = 1) -> list[slice]:
        """Cut all the rows, or the places in `nodes`, into runs of about equal work that each fit in memory.

        A run has at least as many entries as there are sources, so a pass over those for each run stays cheap.
        """
        offsets = self.indptr if nodes is None else np.append(0, np.cumsum(self._counts(nodes)))
        rows = len(offsets) - 1
        total = int(offsets[-1]) + _ROW_WORK * rows
        count = max(least, -(-total // max(BLOCK_ENTRIES, 2 * self.num_sources)))
        if count == 1:
            return [slice(0, rows)]
        cuts = np.searchsorted(offsets + _ROW_WORK * np.arange(rows + 1), np.arange(1, count) * (total / count))
        return [slice(*bounds) for bounds in pairwise([0, *cuts.tolist(), rows])]

    def row_blocks(self, nodes: np.ndarray | None = None) -> Iterator[tuple[slice, Graph]]:
        """Each of `row_ranges`, with the graph of just those rows. Its sources and degrees are the whole graph's."""
        for rows in self.row_ranges(nodes):
            chosen = rows if nodes is None else nodes[rows]
            if (part := self._cut(chosen)) is not self:
                part.in_degree, part.out_degree = self.in_degree[chosen], self.out_degree
            yield rows, part

    def view(self) -> Graph:
        """The same arrays, without what has been derived from them."""
        return self._rearranged(self.indptr, self.indices, slice(None), self.num_sources)

    def _counts(self, nodes: np.ndarray) -> np.ndarray:
        return self.indptr[1:][nodes] - self.indptr[nodes]

    def _cut(self, rows: slice | np.ndarray) -> Graph:
        entries: slice | np.ndarray
        if not isinstance(rows, slice):
            indptr = np.append(0, np.cumsum(counts := self._counts(rows)))
            entries = np.arange(indptr[-1]) + np.repeat(self.indptr[rows] - indptr[:-1], counts)
        elif (rows.start, rows.stop) == (0, self.num_nodes):
            return self
        else:
            entries = slice(self.indptr[rows.start], self.indptr[rows.stop])
            indptr = self.indptr[rows.start : rows.stop + 1] - entries.start
        return self._rearranged(indptr, self.indices[entries], entries, self.num_sources)

    def placed(self, rows: slice, room: int) -> Graph:
        """Some rows as a layer's block. Its first `room` sources stand for those rows, and the rest for every node."""

        def moved(graph: Graph) -> Graph:
            cut, own = graph._cut(rows), graph.out_degree[rows]
            part = cut._rearranged(cut.indptr, cut.indices + np.int32(room), slice(None), room + self.num_sources)
            part.in_degree = graph.in_degree[rows]
            part.out_degree = np.concatenate([own, np.ones(room - len(own), np.float32), graph.out_degree])
            return part

        block = moved(self)
        if self.directed:
            block.reverse = moved(self.reverse)
        return block

    def to_scipy(self) -> sp.csr_array:
        """The matrix A, with A[i, j] the weight of the edge from j to i. Its arrays are read-only."""
        return self._matrix(self.values)

    def _matrix(self, data: np.ndarray) -> sp.csr_array:
        # With 64-bit offsets SciPy would copy the indices to 64 bits too.
        indptr = self.indptr.astype(np.int32) if self.num_entries <= MAX_NODES else self.indptr
        return sp.csr_array((data, self.indices, indptr), shape=(self.num_nodes, self.num_sources))

    def _numbered(self) -> sp.csr_array:
        """The matrix of entry numbers, which shows where a rearrangement takes each entry."""
        return self._matrix(np.arange(self.num_entries, dtype=np.int32 if self.num_entries <= MAX_NODES else np.int64))

    def _rearranged(self, indptr: np.ndarray, indices: np.ndarray, entries: np.ndarray | slice, width: int) -> Graph:
        """A graph of some of this one's entries, which keep their weights and features."""
        weights, features = (None if each is None else each[entries] for each in (self.weights, self.edge_features))
        return self._derive(indptr, indices, weights, width, features)

    @cached_property
    def transposition(self) -> tuple[Graph, np.ndarray]:
        """The transposed graph, without edge features, and for each of its entries the position in this graph."""
        numbered = self._numbered().T.tocsr()
        weights = None if self.weights is None else self.weights[numbered.data]
        return self._derive(numbered.indptr, numbered.indices, weights, self.num_nodes), numbered.data

    @cached_property
    def reverse(self) -> Graph:
        """The graph in which each destination hears from the nodes that it points to."""
        if self.num_nodes != self.num_sources:
            raise InputError("A rectangular graph has no reverse. Cut it from a square one with `Graph.block`.")
        transpose, entries = self.transposition
        return self._rearranged(transpose.indptr, transpose.indices, entries, self.num_nodes)

    @property
    def directions(self) -> tuple[Graph, ...]:
        """What a layer aggregates over: the incoming edges and, if the graph is directed, the outgoing ones."""
        return (self, self.reverse) if self.directed else (self,)

    @cached_property
    def undirected(self) -> Graph:
        """The same edges without their direction or features."""
        if not self.directed:
            return self
        return Graph.from_edges(self.indices, self.destinations, self.num_nodes, self.weights)

    @cached_property
    def with_self_loops(self) -> Graph:
        """Ã = A + I. A loop's edge features are zero."""
        if self.num_nodes > self.num_sources:
            raise InputError(f"Self-loops need every destination to be a source: use num_sources ≥ {self.num_nodes}.")
        if (whole := self._whole()) and "with_self_loops" in vars(whole):
            return whole.with_self_loops._first_rows(self.num_nodes, self.num_sources)
        starts = self.indptr[:-1]
        weights = None if self.weights is None else np.insert(self.weights, starts, 1)
        indices = np.insert(self.indices, starts, np.arange(self.num_nodes))
        features = None if self.edge_features is None else np.insert(self.edge_features, starts, 0, axis=0)
        indptr = self.indptr + np.arange(self.num_nodes + 1)
        looped = self._derive(indptr, indices, weights, self.num_sources, features)
        looped.in_degree, looped.out_degree = self.in_degree + 1, self.out_degree + 1
        return looped

    def normalized(self, kind: Normalization = "symmetric") -> Graph:
        """The graph with the weights D^-½ A D^-½ ("symmetric"), D⁻¹A ("row") or AD⁻¹ ("column")."""
        if kind not in self._normalized and (whole := self._whole()) and kind in whole._normalized:
            self._normalized[kind] = whole._normalized[kind]._first_rows(self.num_nodes, self.num_sources)
        if kind not in self._normalized:
            power = {"symmetric": 0.5, "row": 1.0, "column": 0.0}[kind]
            weights = np.repeat(_inverse_power(self.in_degree, power), np.diff(self.indptr))
            if self.weights is not None:
                weights *= self.weights
            weights *= _inverse_power(self.out_degree, 1 - power)[self.indices]
            self._normalized[kind] = self._derive(self.indptr, self.indices, weights, self.num_sources)
        return self._normalized[kind]

    @cached_property
    def log_weights(self) -> np.ndarray | None:
        """What attention adds to each edge's score."""
        with np.errstate(divide="ignore"):
            return None if self.weights is None else np.log(self.weights)

    @cached_property
    def degree_ratios(self) -> np.ndarray:
        """√(d_in(i) / d_out(j)) for each edge from j to i: the factors that turn a mean into D^-½ A D^-½."""
        by_source = _inverse_power(self.out_degree, 0.5).astype(np.float32)
        return np.sqrt(self.in_degree)[self.destinations] * by_source[self.indices]

    @cached_property
    def locality(self) -> np.ndarray:
        """A sort key that brings neighbours close in memory: the order of a breadth-first search from the top hub."""
        matrix, hub = self._matrix(np.ones(self.num_entries)), np.diff(self.indptr).argmax()
        order = scipy.sparse.csgraph.breadth_first_order(matrix, hub, return_predecessors=False)
        key = np.full(self.num_nodes, len(order))
        key[order] = np.arange(len(order))
        return key

    @cached_property
    def in_local_order(self) -> tuple[Graph, np.ndarray]:
        """The same graph with its nodes sorted by `locality`, and the number here of each of them."""
        order = np.argsort(self.locality, kind="stable")
        return self.subgraph(order), order

    def subgraph(self, nodes: np.ndarray) -> Graph:
        """The edges among `nodes`, with node k standing for `nodes[k]`. The degrees stay the whole graph's."""
        nodes = node_numbers(nodes, self.num_nodes)
        rows = self._cut(nodes)
        numbered = rows._numbered()[:, nodes]
        part = rows._rearranged(numbered.indptr, numbered.indices, numbered.data, len(nodes))
        part.in_degree, part.out_degree = self.in_degree[nodes], self.out_degree[nodes]
        if self.directed:
            part.reverse.in_degree, part.reverse.out_degree = part.out_degree, part.in_degree
        return part

    def block(self, num_nodes: int, num_sources: int) -> Graph:
        """The edges of the first `num_nodes` nodes, whose neighbours must all be among the first `num_sources`."""
        if (num_nodes, num_sources) == (self.num_nodes, self.num_sources):
            return self
        if not (0 <= num_nodes <= self.num_nodes and 0 <= num_sources <= self.num_sources):
            raise InputError(f"A block has at most {self.num_nodes:,} nodes and {self.num_sources:,} sources.")
        if (num_nodes, num_sources) not in self._blocks:
            block = self._blocks[num_nodes, num_sources] = self._first_rows(num_nodes, num_sources)
            if self.directed:
                block.reverse = self.reverse._first_rows(num_nodes, num_sources)
        return self._blocks[num_nodes, num_sources]

    def _first_rows(self, num_nodes: int, num_sources: int) -> Graph:
        end = self.indptr[num_nodes]
        indices = node_numbers(self.indices[:end], num_sources)
        part = self._rearranged(self.indptr[: num_nodes + 1], indices, slice(end), num_sources)
        part.in_degree, part.out_degree = self.in_degree[:num_nodes], self.out_degree[:num_sources]
        part._whole = weakref.ref(self)
        return part

    def sample(
        self, nodes: np.ndarray, indptr: np.ndarray, indices: np.ndarray, entries: np.ndarray, factors: np.ndarray
    ) -> Graph:
        """A sampler's block: these `entries`, with their weights times `factors`, among `nodes` renumbered from 0."""
        if not len(indices) == len(entries) == len(factors) or len(indptr) > len(nodes) + 1:
            raise InputError("A sample needs an entry and a factor for each index, and a node for each row.")
        part = self._rearranged(
            checked_offsets(indptr, len(indices)), node_numbers(indices, len(nodes)), entries, len(nodes)
        )
        part.weights = _frozen(factors if part.weights is None else part.weights * factors, np.float32)
        part.in_degree, part.out_degree = self.in_degree[nodes[: part.num_nodes]], self.out_degree[nodes]
        return part


def _mean_by_entry(
    matrix: sp.csr_array, heads: np.ndarray, tails: np.ndarray, features: np.ndarray, directed: bool
) -> np.ndarray:
    """For each entry of the matrix, the mean of the features of the rows that merged into it."""
    if not matrix.nnz:
        return features[:0]
    rows = np.arange(len(heads))
    if not directed:
        heads, tails = (np.concatenate(ends, dtype=np.int32) for ends in ((heads, tails), (tails, heads)))
        rows = np.tile(rows, 2)
    numbered = sp.csr_array((np.arange(1, matrix.nnz + 1), matrix.indices, matrix.indptr), shape=matrix.shape)
    entries = numbered[heads, tails]  # 0 for a row that was left out.
    members = sp.csr_array((np.ones(len(rows), np.float32), (entries, rows)), (matrix.nnz + 1, len(features)))[1:]
    return (members @ features) / members.sum(axis=1)[:, None]


def _frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    view: np.ndarray = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def _inverse_power(degree: np.ndarray, power: float) -> np.ndarray:
    factors = np.where(degree > 0, degree, 1).astype(np.float64) ** -power
    return (
        factors.astype(np.float32) if degree.min(where=degree > 0, initial=1) >= 1 else factors
    )  # Else it may overflow.
