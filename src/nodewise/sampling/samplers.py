"""Samplers. Each returns one block for each layer, whose destinations are its first sources.

A block keeps the whole graph's degrees, and its weights make up for the edges that were left out.
Self-loops and skips are always exact, since every destination is also a source.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from nodewise.errors import InputError
from nodewise.graph import Graph, node_numbers
from nodewise.kernels import sampling as kernels


class _Choice(NamedTuple):
    """Some entries of the rows of a layer's destinations, in CSR form, with a factor for each entry's weight."""

    offsets: np.ndarray
    entries: np.ndarray
    factors: np.ndarray


class Sampler:
    """One sampler serves one thread at a time. `size` is the fan-out or the layer size."""

    def __init__(self, graph: Graph, size: int) -> None:
        if size < 1 or graph.num_nodes != graph.num_sources:
            raise InputError(f"A sampler needs a square graph and a size of at least 1, not {size}.")
        self.graph, self.size = graph, size
        self._position = np.full(graph.num_nodes, -1, np.int32)
        self._nodes = np.empty(graph.num_nodes + 1, np.int64)

    def sample(self, targets: ArrayLike, layers: int, seed: int = 0) -> tuple[np.ndarray, list[Graph]]:
        """Return the input nodes, which start with the distinct `targets`, and the blocks from first layer to last."""
        nodes = node_numbers(targets, self.graph.num_nodes).astype(np.int64)
        generator, count = np.random.default_rng(seed), len(nodes)
        blocks: list[Graph] = []
        try:
            self._position[nodes] = np.arange(count)
            if (self._position[nodes] != np.arange(count)).any():
                raise InputError("A batch names the same node twice. Give distinct targets.")
            self._nodes[:count] = nodes
            for _ in range(layers):
                nodes, block = self._layer(nodes, generator)
                blocks.insert(0, block)
        except BaseException:
            self._position.fill(-1)
            raise
        self._position[nodes] = -1
        return nodes, blocks

    def _layer(self, destinations: np.ndarray, generator: np.random.Generator) -> tuple[np.ndarray, Graph]:
        directions, count = self.graph.directions, len(destinations)
        choices = [self._choose(index, destinations, generator) for index in range(len(directions))]
        renumbered = [np.empty(len(choice.entries), np.int32) for choice in choices]
        for direction, choice, indices in zip(directions, choices, renumbered, strict=True):
            count = kernels.renumber(direction.indices, choice.entries, self._position, self._nodes, count, indices)
        sources = self._nodes[:count].copy()
        block, *outgoing = (
            direction.sample(sources, choice.offsets, indices, choice.entries, choice.factors)
            for direction, choice, indices in zip(directions, choices, renumbered, strict=True)
        )
        if outgoing:
            block.reverse = outgoing[0]
        return sources, block

    def _choose(self, direction: int, nodes: np.ndarray, generator: np.random.Generator) -> _Choice:
        raise NotImplementedError


class NeighborSampler(Sampler):
    """At most `fanout` sources for each node and layer, without replacement (GraphSAGE, Hamilton et al. 2017)."""

    def __init__(self, graph: Graph, fanout: int = 10) -> None:
        super().__init__(graph, fanout)
        self._counts = [np.minimum(np.diff(direction.indptr), fanout) for direction in graph.directions]
        self._taken = np.zeros(max(np.diff(direction.indptr).max(initial=0) for direction in graph.directions), np.int8)

    def _choose(self, direction: int, nodes: np.ndarray, generator: np.random.Generator) -> _Choice:
        offsets = np.concatenate([[0], np.cumsum(self._counts[direction][nodes])])
        choice = _Choice(offsets, np.empty(offsets[-1], np.int64), np.empty(offsets[-1], np.float32))
        indptr, seed = self.graph.directions[direction].indptr, int(generator.integers(2**31))
        kernels.choose_entries(indptr, nodes, offsets, seed, self._taken, choice.entries, choice.factors)
        return choice


class _LayerSampler(Sampler):
    """Draws nodes for a whole layer, and keeps every edge from them to the layer above."""

    def __init__(self, graph: Graph, layer_size: int = 2048) -> None:
        super().__init__(graph, layer_size)
        self._squares = [
            each.with_self_loops.normalized("symmetric").to_scipy().copy() ** 2 for each in graph.directions
        ]
        self._by_source = np.zeros(graph.num_nodes, np.float32)

    def _edges_from(self, graph: Graph, nodes: np.ndarray, drawn: np.ndarray, factors: np.ndarray) -> _Choice:
        most = int((graph.indptr[nodes + 1] - graph.indptr[nodes]).sum())
        offsets, entries, kept = (
            np.empty(len(nodes) + 1, np.int64),
            np.empty(most, np.int64),
            np.empty(most, np.float32),
        )
        self._by_source[drawn] = factors
        count = kernels.entries_from(graph.indptr, graph.indices, nodes, self._by_source, offsets, entries, kept)
        self._by_source[drawn] = 0
        return _Choice(offsets, entries[:count], kept[:count])


class FastGCNSampler(_LayerSampler):
    """t = `layer_size` draws from q(u) ∝ ‖S̃[:, u]‖², each weighted 1 / (t·q(u)), so that the aggregate is unbiased.

    From Chen et al. 2018.
    """

    def __init__(self, graph: Graph, layer_size: int = 2048) -> None:
        super().__init__(graph, layer_size)
        norms = [squares.sum(axis=0, dtype=np.float64) for squares in self._squares]
        self._chances = [norm / norm.sum() for norm in norms]
        self._cumulative = [np.cumsum(chances)[:-1] for chances in self._chances]

    def _choose(self, direction: int, nodes: np.ndarray, generator: np.random.Generator) -> _Choice:
        draws = np.searchsorted(self._cumulative[direction], generator.random(self.size), side="right")
        drawn, times = np.unique(draws, return_counts=True)
        factors = times / (self.size * self._chances[direction][drawn])
        return self._edges_from(self.graph.directions[direction], nodes, drawn, factors)


class LadiesSampler(_LayerSampler):
    """`layer_size` distinct nodes from q(u) ∝ Σ S̃[v, u]² over the layer above, whose own nodes are kept too.

    Columns are divided by their chance of being drawn, and each row is then scaled to its weight in the whole graph,
    which keeps training on the scale of exact inference. From Zou et al. 2019.
    """

    def __init__(self, graph: Graph, layer_size: int = 2048) -> None:
        super().__init__(graph, layer_size)
        self._candidates = np.empty(graph.num_nodes + 1, np.int64)

    def _choose(self, direction: int, nodes: np.ndarray, generator: np.random.Generator) -> _Choice:
        graph, squares, sums = self.graph.directions[direction], self._squares[direction], self._by_source
        sums[nodes] = 1  # They are kept anyway, so they are no candidates.
        count = kernels.sum_by_source(squares.indptr, squares.indices, squares.data, nodes, sums, self._candidates)
        candidates, chances = self._candidates[:count], np.ones(count)
        importance = sums[candidates].astype(np.float64)
        sums[candidates] = 0
        if count > self.size:  # The first arrivals of exponential clocks are a weighted draw without replacement.
            picks = np.argpartition(generator.standard_exponential(count) / importance, self.size)[: self.size]
            candidates, chances = candidates[picks], np.minimum(1, self.size * importance[picks] / importance.sum())
        factors = np.concatenate([np.ones(len(nodes)), 1 / chances])
        choice = self._edges_from(graph, nodes, np.concatenate([nodes, candidates]), factors)
        kernels.scale_to_totals(choice.offsets, choice.entries, graph.values, graph.in_degree[nodes], choice.factors)
        return choice
