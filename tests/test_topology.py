import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import torch
from scipy.sparse.csgraph import shortest_path

from nodewise import Graph, InputError
from nodewise.features.topology import GRID, topology_features


def random_edges(seed, nodes, edges):
    random = np.random.default_rng(seed)
    return *random.integers(0, nodes, (2, edges)), random.lognormal(size=edges)


def star(leaves, weights=None):
    return Graph.from_edges(np.zeros(leaves, int), np.arange(1, leaves + 1), leaves + 1, weights)


def dense_reference(graph, hops, tau):
    adjacency = graph.to_scipy().toarray().astype(float)
    rows = []
    for node, distances in enumerate(shortest_path(adjacency, unweighted=True)):
        members = np.flatnonzero(distances <= hops)
        local = adjacency[np.ix_(members, members)]
        scales = np.where(local.any(0), local.sum(0), 1) ** -0.5
        laplacian = np.eye(len(members)) - scales[:, None] * local * scales
        wavelet = scipy.linalg.expm(-tau * laplacian) @ (members == node)
        values = np.exp(1j * np.outer(GRID, wavelet)).mean(1)
        rows.append(np.concatenate([values.real, values.imag]))
    return np.array(rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("hops", "tau", "edges"), [(2, 0.5, 40), (2, 0.5, 400), (1, 2, 100), (3, 0.1, 70), (2, 50, 70)]
)
def test_matches_the_dense_matrix_exponential(weighted, hops, tau, edges):
    sources, targets, weights = random_edges(edges, 50, edges)
    graph = Graph.from_edges(sources, targets, 51, weights if weighted else None)
    features = topology_features(graph, hops=hops, tau=tau)
    assert (features.shape, features.dtype) == ((51, 64), np.float32)
    np.testing.assert_allclose(features, dense_reference(graph, hops, tau), atol=1e-5)


def test_a_long_ring_has_one_vector_and_needs_little_memory():
    order = np.random.default_rng(0).permutation(50_000)
    ring = Graph.from_edges(order, np.roll(order, 1), len(order))
    topology_features(ring, [0])
    tracemalloc.start()
    features = topology_features(ring)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (features == features[0]).all()
    assert peak < 64 * 2**20


def test_a_stars_leaves_are_equal_and_its_hub_is_apart():
    hub, *leaves = topology_features(star(4))
    assert (leaves == leaves[0]).all()
    assert np.abs(hub - leaves[0]).max() > 0.1


def test_renumbering_the_nodes_changes_no_bit():
    sources, targets, weights = random_edges(1, 200, 700)
    numbers = np.random.default_rng(2).permutation(200)
    features = topology_features(Graph.from_edges(sources, targets, 200, weights))
    renumbered = topology_features(Graph.from_edges(numbers[sources], numbers[targets], 200, weights))
    np.testing.assert_array_equal(renumbered[numbers], features)


def test_a_capped_star_looks_like_a_star_of_that_size():
    features = topology_features(star(200_000), cap=8)
    np.testing.assert_array_equal(features[:8], topology_features(star(7)))
    assert (features[1:] == features[1]).all()


def test_the_cap_keeps_the_heaviest_edges():
    capped = topology_features(star(5, [1, 9, 2, 7, 3]), [0], cap=3)
    np.testing.assert_array_equal(capped, topology_features(star(2, [9, 7]), [0]))


def test_nodes_outside_the_neighbourhood_change_nothing():
    sources, targets, _ = random_edges(3, 100, 600)
    graph = Graph.from_edges(sources, targets, 100)
    # The new nodes hang from the nodes two hops from node 0, and so make hubs of them.
    rim = np.flatnonzero(shortest_path(graph.to_scipy(), indices=0) == 2)
    anchors = np.random.default_rng(4).choice(rim, 900)
    grown = Graph.from_edges(np.r_[sources, anchors], np.r_[targets, 100:1000], 1000)
    for cap in (5, 30, 100):
        np.testing.assert_array_equal(topology_features(grown, [0], cap=cap), topology_features(graph, [0], cap=cap))


def test_direction_chosen_nodes_and_threads_change_nothing():
    sources, targets, _ = random_edges(5, 1000, 8000)
    features = topology_features(Graph.from_edges(sources, targets, 1000))
    threads = torch.get_num_threads()
    torch.set_num_threads(1 if threads > 1 else 2)
    try:
        nodes = np.random.default_rng(6).integers(0, 1000, 700)
        chosen = topology_features(Graph.from_edges(sources, targets, 1000, directed=True), nodes)
    finally:
        torch.set_num_threads(threads)
    np.testing.assert_array_equal(chosen, features[nodes])


def test_no_nodes_and_no_edges():
    assert topology_features(star(3), []).shape == (0, 64)
    assert topology_features(Graph.from_edges([], [], 0)).shape == (0, 64)
    assert np.isfinite(topology_features(Graph.from_edges([], [], 1))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"hops": 0}, "hops"), ({"cap": 1}, "cap"), ({"tau": 0}, "tau"), ({"tau": np.nan}, "tau"), ({"nodes": [4]}, "4")],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        topology_features(star(3), **options)


def test_a_rectangular_graph_is_refused():
    with pytest.raises(InputError, match="square"):
        topology_features(star(3).block(1, 4))
