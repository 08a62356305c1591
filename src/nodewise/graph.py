"""The graph: an immutable sparse matrix in CSR form, one row for each destination."""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from nodewise.errors import InputError

MAX_NODES = 2**31 - 1

Normalization = Literal["symmetric", "row", "column"]


class Graph:
    """Node i receives messages from the sources `indices[indptr[i]:indptr[i + 1]]`.

    Most graphs come from `Graph.from_edges`. An undirected graph stores each edge both ways.
    A graph may have more sources than destinations. The layers then take the destinations to be the first sources.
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
    ) -> None:
        # The kernels don't check bounds, so everything is checked here, and copied so that it stays as checked.
        offsets = np.array(indptr, dtype=np.int64)
        sources = np.asarray(indices)
        if offsets.ndim != 1 or not offsets.size or offsets[0] or offsets[-1] != sources.size:
            raise InputError("indptr must run from 0 to the number of indices.")
        if (np.diff(offsets) < 0).any():
            raise InputError("indptr must not decrease.")
        num_sources = len(offsets) - 1 if num_sources is None else num_sources
        sources = _node_numbers(sources, num_sources).astype(np.int32)
        values = None if weights is None else _edge_weights(weights, len(sources))
        self._assign(offsets, sources, values, num_sources, directed)

    def _assign(
        self, indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray | None, num_sources: int, directed: bool
    ) -> None:
        self.indptr = _frozen(indptr, np.int64)
        self.indices = _frozen(indices, np.int32)
        self.weights = None if weights is None else _frozen(weights, np.float32)
        self.num_nodes = len(indptr) - 1
        self.num_sources = num_sources
        self.directed = directed
        self._normalized: dict[str, Graph] = {}
        self._blocks: dict[tuple[int, int], Graph] = {}

    def _derive(self, indptr: np.ndarray, indices: np.ndarray, weights: np.ndarray | None, num_sources: int) -> Graph:
        """Make a graph from arrays that are valid by construction."""
        graph = Graph.__new__(Graph)
        graph._assign(indptr, indices, weights, num_sources, self.directed)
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
    ) -> Graph:
        """Build a graph from node numbers in [0, num_nodes).

        Repeated edges merge into one with their mean weight; unless `directed`, `a, b` repeats `b, a`.
        Self-loops and edges of weight zero are left out. Layers that need self-loops add their own.
        """
        tails, heads = _node_numbers(sources, num_nodes), _node_numbers(targets, num_nodes)
        if len(tails) != len(heads):
            raise InputError(f"There are {len(tails):,} sources and {len(heads):,} targets; give one of each an edge.")
        proper = tails != heads

        def summed(values: np.ndarray) -> sp.csr_array:
            ends = heads[proper].astype(np.int32), tails[proper].astype(np.int32)
            matrix = sp.csr_array((values[proper], ends), shape=(num_nodes, num_nodes))
            return matrix if directed else matrix + matrix.T

        if weights is None:
            matrix = summed(np.ones(len(tails), dtype=bool))
            return cls(matrix.indptr, matrix.indices, directed=directed)
        matrix = summed(_edge_weights(weights, len(tails)).astype(np.float64)) * summed(np.ones(len(tails))).power(-1)
        means = matrix.data.astype(np.float32)
        return cls(matrix.indptr, matrix.indices, None if (means == 1).all() else means, directed=directed)

    def __repr__(self) -> str:
        kind = ("weighted " if self.weights is not None else "") + ("directed" if self.directed else "undirected")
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

    def _rearranged(self, numbered: sp.csr_array) -> Graph:
        weights = None if self.weights is None else self.weights[numbered.data]
        return self._derive(numbered.indptr, numbered.indices, weights, numbered.shape[1])

    @cached_property
    def transposition(self) -> tuple[Graph, np.ndarray]:
        """The transposed graph, and for each of its entries that entry's position in this graph."""
        numbered = self._numbered().T.tocsr()
        return self._rearranged(numbered), numbered.data

    @cached_property
    def reverse(self) -> Graph:
        """The graph in which each destination hears from the nodes that it points to."""
        if self.num_nodes != self.num_sources:
            raise InputError("A rectangular graph has no reverse. Cut it from a square one with `Graph.block`.")
        return self.transposition[0]

    @property
    def directions(self) -> tuple[Graph, ...]:
        """What a layer aggregates over: the incoming edges and, if the graph is directed, the outgoing ones."""
        return (self, self.reverse) if self.directed else (self,)

    @cached_property
    def undirected(self) -> Graph:
        """The same edges without their direction."""
        if not self.directed:
            return self
        return Graph.from_edges(self.indices, self.destinations, self.num_nodes, self.weights)

    @cached_property
    def with_self_loops(self) -> Graph:
        """Ã = A + I."""
        starts = self.indptr[:-1]
        weights = None if self.weights is None else np.insert(self.weights, starts, 1)
        indices = np.insert(self.indices, starts, np.arange(self.num_nodes))
        looped = self._derive(self.indptr + np.arange(self.num_nodes + 1), indices, weights, self.num_sources)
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
        return np.sqrt(self.in_degree[self.destinations] / self.out_degree[self.indices])

    def subgraph(self, nodes: np.ndarray) -> Graph:
        """The edges among `nodes`, with node k standing for `nodes[k]`. The degrees stay the whole graph's."""
        nodes = _node_numbers(nodes, self.num_nodes)
        part = self._rearranged(self._numbered()[nodes][:, nodes])
        part.in_degree, part.out_degree = self.in_degree[nodes], self.out_degree[nodes]
        if self.directed:
            part.reverse.in_degree, part.reverse.out_degree = part.out_degree, part.in_degree
        return part

    def block(self, num_nodes: int, num_sources: int) -> Graph:
        """The edges of the first `num_nodes` nodes, whose neighbours must all be among the first `num_sources`."""
        if (num_nodes, num_sources) == (self.num_nodes, self.num_sources):
            return self
        if (num_nodes, num_sources) not in self._blocks:
            block = self._blocks[num_nodes, num_sources] = self._first_rows(num_nodes, num_sources)
            if self.directed:
                block.reverse = self.reverse._first_rows(num_nodes, num_sources)
        return self._blocks[num_nodes, num_sources]

    def _first_rows(self, num_nodes: int, num_sources: int) -> Graph:
        end = self.indptr[num_nodes]
        indices = _node_numbers(self.indices[:end], num_sources)
        weights = None if self.weights is None else self.weights[:end]
        part = self._derive(self.indptr[: num_nodes + 1], indices, weights, num_sources)
        part.in_degree, part.out_degree = self.in_degree[:num_nodes], self.out_degree[:num_sources]
        return part


def _frozen(array: np.ndarray, dtype: type) -> np.ndarray:
    view = np.ascontiguousarray(array, dtype=dtype).view()
    view.flags.writeable = False
    return view


def _inverse_power(degree: np.ndarray, power: float) -> np.ndarray:
    return np.where(degree > 0, degree, 1).astype(np.float64) ** -power


def _node_numbers(values: ArrayLike, num_nodes: int) -> np.ndarray:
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


def _edge_weights(values: ArrayLike, count: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        weights = np.array(values, dtype=np.float32)
    if weights.shape != (count,):
        raise InputError(f"There are {count:,} edges and weights of shape {weights.shape}; give one weight an edge.")
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise InputError(f"Edge {bad[0]} has the weight {weights[bad[0]]}. Weights must be finite and not negative.")
    return weights
