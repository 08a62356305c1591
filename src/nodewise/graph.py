"""The graph: an immutable sparse matrix in CSR form, one row for each destination."""

from __future__ import annotations

from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import breadth_first_order

from nodewise.errors import InputError

MAX_NODES = 2**31 - 1
REORDER_FROM = 20_000  # Fewer nodes fit in the cache in any order.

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
        sources = np.asarray(indices)
        offsets = _offsets(indptr, sources.size)
        num_sources = len(offsets) - 1 if num_sources is None else num_sources
        sources = node_numbers(sources, num_sources).astype(np.int32)
        values = None if weights is None else _edge_weights(weights, len(sources))
        self._assign(offsets, sources, values, num_sources, _edge_features(edge_features, len(sources)))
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
            totals = summed(_edge_weights(weights, len(tails)).astype(np.float64))
            matrix = totals * summed(np.ones(len(tails))).power(-1)
            means = None if (matrix.data.astype(np.float32) == 1).all() else matrix.data
        features = _edge_features(edge_features, len(tails))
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
        return self.to_scipy() @ np.ones(self.num_sources, np.float32)

    @cached_property
    def out_degree(self) -> np.ndarray:
        """The total weight that leaves each source. A block reports the whole graph's."""
        return self.to_scipy().T @ np.ones(self.num_nodes, np.float32)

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
        if kind not in self._normalized:
            power = {"symmetric": 0.5, "row": 1.0, "column": 0.0}[kind]
            by_destination = np.repeat(_inverse_power(self.in_degree, power), np.diff(self.indptr))
            weights = self.values * by_destination * _inverse_power(self.out_degree, 1 - power)[self.indices]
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
        order = breadth_first_order(self.to_scipy(), np.diff(self.indptr).argmax(), return_predecessors=False)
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
        numbered = self._numbered()[nodes][:, nodes]
        part = self._rearranged(numbered.indptr, numbered.indices, numbered.data, len(nodes))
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
        return part

    def sample(
        self, nodes: np.ndarray, indptr: np.ndarray, indices: np.ndarray, entries: np.ndarray, factors: np.ndarray
    ) -> Graph:
        """A sampler's block: these `entries`, with their weights times `factors`, among `nodes` renumbered from 0."""
        if not len(indices) == len(entries) == len(factors) or len(indptr) > len(nodes) + 1:
            raise InputError("A sample needs an entry and a factor for each index, and a node for each row.")
        part = self._rearranged(_offsets(indptr, len(indices)), node_numbers(indices, len(nodes)), entries, len(nodes))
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
    return np.where(degree > 0, degree, 1).astype(np.float64) ** -power


def node_numbers(values: ArrayLike, num_nodes: int) -> np.ndarray:
    numbers = np.asarray(values)
    if not 0 <= num_nodes <= MAX_NODES:
        raise InputError(f"A graph holds at most {MAX_NODES:,} nodes, not {num_nodes:,}.")
    if not numbers.size:
        return np.empty(0, np.int32)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
        raise InputError(f"Node numbers must be a flat list of integers, not {numbers.dtype} of shape {numbers.shape}.")
    if numbers.min() < 0 or numbers.max() >= num_nodes:
        position = np.flatnonzero((numbers < 0) | (numbers >= num_nodes))[0]
        raise InputError(
            f"Node number {numbers[position]} at position {position} is outside the graph: use 0 to {num_nodes - 1}."
        )
    return numbers


def _offsets(indptr: ArrayLike, count: int) -> np.ndarray:
    offsets = np.asarray(indptr).astype(np.int64)
    if offsets.ndim != 1 or not offsets.size or offsets[0] or offsets[-1] != count:
        raise InputError("indptr must run from 0 to the number of indices.")
    if (offsets[1:] < offsets[:-1]).any():
        raise InputError("indptr must not decrease.")
    return offsets


def _edge_weights(values: ArrayLike, count: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        weights = np.array(values, dtype=np.float32)
    if weights.shape != (count,):
        raise InputError(f"There are {count:,} edges and weights of shape {weights.shape}; give one weight an edge.")
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise InputError(f"Edge {bad[0]} has the weight {weights[bad[0]]}. Weights must be finite and not negative.")
    return weights


def _edge_features(values: ArrayLike | None, count: int) -> np.ndarray | None:
    if values is None:
        return None
    features = np.array(values, dtype=np.float32)
    if features.ndim != 2 or len(features) != count or not np.isfinite(features).all():
        raise InputError(f"Edge features must be finite numbers of shape ({count}, columns), not {features.shape}.")
    return features if features.shape[1] else None
