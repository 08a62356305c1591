from collections import defaultdict

import numpy as np
import pytest
from engine import references as plain
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from nodewise.graph import Graph

NODES = 7
node = st.integers(0, NODES - 1)
edge_rows = st.lists(st.tuples(node, node, st.sampled_from([0, 0.5, 1, 3]), st.integers(-5, 5)), max_size=25)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def build(rows, directed):
    sources, targets, weights, marks = np.array(rows).reshape(-1, 4).T
    ends = sources.astype(int), targets.astype(int)
    return Graph.from_edges(*ends, NODES, weights, directed=directed, edge_features=marks[:, None])


def edges_of(graph):
    """Each (source, destination) with its weight and feature."""
    pairs = zip(graph.indices.tolist(), graph.destinations.tolist(), strict=True)
    found = dict(zip(pairs, zip(graph.values, graph.edge_features[:, 0], strict=True), strict=True))
    assert len(found) == graph.num_entries
    return found


@quick
@given(edge_rows, st.booleans())
def test_repeated_edges_merge_into_their_means(rows, directed):
    merged = defaultdict(list)
    for source, target, *values in rows:
        for pair in [(source, target)] if directed else [(source, target), (target, source)]:
            merged[pair].append(values)
    means = {pair: np.mean(values, axis=0) for pair, values in merged.items() if pair[0] != pair[1]}
    found = edges_of(build(rows, directed))
    assert found.keys() == {pair for pair, (weight, _) in means.items() if weight}
    for pair, values in found.items():
        assert_allclose(values, means[pair], atol=1e-6)


@quick
@given(edge_rows, st.booleans(), st.permutations(range(NODES)), st.integers(0, NODES))
def test_weights_and_features_follow_their_edges_into_derived_graphs(rows, directed, order, count):
    graph = build(rows, directed)
    edges, place = edges_of(graph), {old: new for new, old in enumerate(order[:count])}
    flipped = {(target, source): values for (source, target), values in edges.items()}
    assert edges_of(graph.reverse) == flipped
    assert edges_of(graph.with_self_loops) == edges | {(each, each): (1, 0) for each in range(NODES)}
    inside = {(place[s], place[t]): values for (s, t), values in edges.items() if s in place and t in place}
    assert edges_of(graph.subgraph(np.array(order[:count]))) == inside
    for direction, whole in zip(graph.block(count, NODES).directions, (edges, flipped), strict=False):
        assert edges_of(direction) == {pair: values for pair, values in whole.items() if pair[1] < count}


@quick
@given(edge_rows, st.booleans())
def test_degrees_transposes_and_normalisations_match_dense_algebra(rows, directed):
    graph = build(rows, directed)
    matrix = plain.adjacency(graph).numpy()
    assert_allclose(graph.in_degree, matrix.sum(1), rtol=1e-6)
    assert_allclose(graph.out_degree, matrix.sum(0), rtol=1e-6)
    transpose, entries = graph.transposition
    assert_array_equal(transpose.to_scipy().toarray(), matrix.T)
    assert_array_equal(graph.destinations[entries], transpose.indices)
    assert_array_equal(graph.undirected.to_scipy().toarray() > 0, matrix + matrix.T > 0)
    incoming, outgoing = (np.maximum(matrix.sum(axis, keepdims=True), 1e-9) for axis in (1, 0))
    for kind, divisor in ("row", incoming), ("column", outgoing), ("symmetric", np.sqrt(incoming * outgoing)):
        assert_allclose(graph.normalized(kind).to_scipy().toarray(), matrix / divisor, rtol=1e-5)


@pytest.mark.parametrize(("sources", "targets"), [([0], [1]), ([1], [0]), ([0, 1], [1, 0]), ([0, 0, 2], [1, 1, 2])])
def test_any_spelling_of_an_edge_gives_the_same_undirected_graph(sources, targets):
    for weights in None, np.ones(len(sources)):
        graph = Graph.from_edges(sources, targets, 3, weights)
        assert (graph.indptr.tolist(), graph.indices.tolist()) == ([0, 1, 2, 2], [1, 0])
        assert (graph.num_edges, graph.weighted, graph.weights) == (1, False, None)


def test_the_two_ends_may_have_different_integer_types():
    graph = Graph.from_edges(np.array([0], np.uint64), np.array([1], np.int8), 2, edge_features=[[4]])
    assert edges_of(graph) == {(0, 1): (1, 4), (1, 0): (1, 4)}


def test_a_graph_stays_as_it_was_checked():
    arrays = np.array([0, 1, 2]), np.array([1, 0], np.int32), np.array([2, 3], np.float32)
    graph = Graph(*arrays)
    for array in arrays:
        array[:] = 99
    assert_array_equal(graph.to_scipy().toarray(), [[0, 2], [3, 0]])
    for array in graph.indptr, graph.indices, graph.weights, graph.with_self_loops.indices:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 99


def test_parts_report_the_whole_graphs_degrees():
    graph, nodes = plain.GRAPHS["weighted"], np.array([5, 30, 2, 11])
    block = graph.subgraph(nodes).block(2, 4)
    for part, whole in zip(block.directions, graph.directions, strict=True):
        assert_allclose(part.in_degree, whole.in_degree[nodes[:2]], rtol=1e-6)
        assert_allclose(part.out_degree, whole.out_degree[nodes], rtol=1e-6)


def test_locality_orders_by_distance_from_the_top_hub():
    key = Graph.from_edges([4, 4, 4, 1], [1, 2, 5, 0], 6).locality
    assert key[4] < key[[1, 2, 5]].min()
    assert key[[1, 2, 5]].max() < key[0] < key[3]


@pytest.mark.parametrize(("kind", "axis"), [("row", 1), ("column", 0)])
def test_a_tiny_weight_normalises_to_one(kind, axis):
    matrix = Graph.from_edges([0, 1], [1, 2], 3, [1, np.exp(-90)]).normalized(kind).to_scipy()
    np.testing.assert_allclose(matrix.sum(axis=axis), 1, rtol=1e-4)
