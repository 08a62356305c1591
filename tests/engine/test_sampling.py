from collections import Counter

import numpy as np
import pytest
import torch
from engine import references as plain
from engine.references import random_graph
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import dijkstra
from scipy.stats import chisquare

from nodewise import nn
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.sampling import FastGCNSampler, LadiesSampler, NeighborSampler, rings

TARGETS = np.array([9, 39, 0, 21, 4])
each_sampler = pytest.mark.parametrize("sampler", [NeighborSampler, FastGCNSampler, LadiesSampler])


def contents(nodes, blocks):
    parts = (part for block in blocks for part in block.directions)
    return nodes.tolist(), [(part.indptr.tolist(), part.indices.tolist(), part.weights.tolist()) for part in parts]


@each_sampler
@pytest.mark.parametrize("directed", [False, True])
def test_blocks_chain_and_hold_real_edges_with_their_features(sampler, directed):
    graph = random_graph(directed=directed, weighted=True, edge_columns=2)
    nodes, blocks = sampler(graph, 4).sample(TARGETS, 3)
    assert_array_equal(nodes[:5], TARGETS)
    assert len(set(nodes)) == len(nodes)
    assert [len(nodes), *(block.num_nodes for block in blocks)] == [*(block.num_sources for block in blocks), 5]
    for block in blocks:
        for part, whole in zip(block.directions, graph.directions, strict=True):
            features = plain.by_pair(whole, torch.tensor(whole.edge_features)).numpy()
            assert_array_equal(part.edge_features, features[nodes[part.destinations], nodes[part.indices]])


@each_sampler
def test_seeds_repeat_whatever_came_between(sampler):
    source = sampler(random_graph(directed=True), 3)
    first = contents(*source.sample(TARGETS, 2, seed=1))
    assert contents(*source.sample(TARGETS, 2, seed=2)) != first
    with pytest.raises(InputError, match="twice"):
        source.sample([7, 8, 7], 2)
    assert contents(*source.sample(TARGETS, 2, seed=1)) == first


@each_sampler
@pytest.mark.parametrize("targets", [[], [1], [2, 0, 1]])
def test_graphs_without_edges_or_weight(sampler, targets):
    for graph in Graph.from_edges([], [], 3), Graph([0, 1, 2, 2], [1, 0], [0, 0]):
        nodes, blocks = sampler(graph, 2).sample(targets, 2)
        assert nodes[: len(targets)].tolist() == targets
        assert not any(block.weights.any() for block in blocks)


@pytest.mark.parametrize("fanout", [1, 3, 7, 100])
def test_neighbour_draws_are_distinct_and_capped(fanout):
    graph = random_graph()
    _, (block,) = NeighborSampler(graph, fanout).sample(np.arange(40), 1)
    distinct = (block.to_scipy().toarray() > 0).sum(1)
    assert_array_equal(distinct, np.minimum(np.diff(graph.indptr), fanout))
    assert block.num_entries == distinct.sum()


def test_every_set_of_neighbours_is_equally_likely():
    rows = np.arange(6, 2006)
    sampler = NeighborSampler(Graph.from_edges(np.tile(np.arange(6), 2000), rows.repeat(6), 2006), 3)

    def draws(targets, seed):
        nodes, (block,) = sampler.sample(targets, 1, seed)
        return [frozenset(each) for each in nodes[block.indices].reshape(-1, 3)]

    for sets in draws(rows, 0), [draws([6], seed)[0] for seed in range(600)]:
        counts = Counter(sets)
        assert len(counts) == 20
        assert chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize(("sampler", "size"), [(NeighborSampler, 2), (FastGCNSampler, 15)])
@pytest.mark.parametrize("directed", [False, True])
@torch.no_grad()
def test_the_gcn_aggregate_is_unbiased(sampler, size, directed):
    graph, x, trials = random_graph(directed=directed, weighted=True), torch.rand(40, 3), 800
    layer, source = nn.GCNConv(3, 2, directed=directed), sampler(graph, size)
    batches = (source.sample(TARGETS, 1, seed) for seed in range(trials))
    estimates = torch.stack([layer(block, x[nodes]) for nodes, (block,) in batches]).double()
    error = estimates.mean(0) - plain.gcn(layer, graph, x.double())[TARGETS]
    assert estimates.std(0).max() > 0.05
    assert (error.abs() <= 4 * estimates.std(0) / trials**0.5 + 1e-6).all()


def test_fastgcn_draws_by_squared_column_norm():
    graph = random_graph(weighted=True)
    squares = plain.looped_and_normalized(plain.adjacency(graph)).square().sum(0).numpy()
    _, (block,) = FastGCNSampler(graph, 50).sample(np.arange(40), 1)
    factors = block.weights / plain.adjacency(graph).numpy()[block.destinations, block.indices]
    times = factors * 50 * (squares / squares.sum())[block.indices]
    assert len(times) > 50
    assert_allclose(times, np.maximum(times.round(), 1), rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_ladies_keeps_the_batch_draws_from_its_neighbours_and_normalises_rows(seed):
    graph, targets = random_graph(weighted=True), np.arange(10)
    matrix = plain.adjacency(graph).numpy()
    nodes, (block,) = LadiesSampler(graph, 6).sample(targets, 1, seed)
    sampled = block.to_scipy().toarray()
    assert_array_equal(nodes[:10], targets)
    assert len(nodes) == 16
    assert_array_equal(sampled > 0, matrix[:10, nodes] > 0)
    assert_allclose(sampled.sum(1), matrix[:10].sum(1) * sampled.any(1), rtol=1e-5)


@pytest.mark.parametrize("directed", [False, True])
def test_rings_are_the_nodes_at_each_distance(directed):
    graph = random_graph(100, 120, directed=directed)
    distance = dijkstra(plain.adjacency(graph).numpy() > 0, directed=False, indices=TARGETS, min_only=True)
    found = rings(graph, TARGETS, 3)
    assert [sorted(ring) for ring in found] == [np.flatnonzero(distance == hops).tolist() for hops in range(4)]
