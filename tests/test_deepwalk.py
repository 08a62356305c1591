import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import nodewise as nw
from nodewise import Graph, InputError
from nodewise.features.deepwalk import deepwalk_features, extend_embedding

COMMUNITIES = np.arange(200) % 4


def planted(num_nodes=200, directed=False):
    chances = np.where(COMMUNITIES[:, None] == COMMUNITIES, 0.25, 0.01)
    linked = np.triu(np.random.default_rng(0).random(chances.shape) < chances)
    return Graph.from_edges(*np.nonzero(linked[:num_nodes, :num_nodes]), num_nodes, directed=directed)


def accuracy(features, labels, trained):
    classifier = LogisticRegression(max_iter=500).fit(features[:trained], labels[:trained])
    return classifier.score(features[trained:], labels[trained:])


@pytest.mark.parametrize("width", [5, 64, 130])
def test_planted_communities_are_separated(width):
    features = deepwalk_features(planted(), width=width)
    assert (features.shape, features.dtype) == ((200, width), np.float32)
    assert accuracy(features, COMMUNITIES, 40) > 0.95


def test_walks_follow_weights():
    sources, targets = np.triu_indices(200, 1)
    weights = np.where(COMMUNITIES[sources] == COMMUNITIES[targets], 50, 1)
    assert accuracy(deepwalk_features(Graph.from_edges(sources, targets, 200, weights)), COMMUNITIES, 40) > 0.95
    assert accuracy(deepwalk_features(Graph.from_edges(sources, targets, 200)), COMMUNITIES, 40) < 0.45


def test_a_seed_repeats_exactly_whatever_the_direction():
    features = deepwalk_features(planted(), walks=2, seed=3)
    np.testing.assert_array_equal(features, deepwalk_features(planted(directed=True), walks=2, seed=3))
    assert not np.allclose(features, deepwalk_features(planted(), walks=2, seed=4))


def test_isolated_nodes_get_zeros():
    features = deepwalk_features(Graph.from_edges([0, 1], [1, 3], 5), window=100, length=3)
    assert features.any(axis=1).tolist() == [True, True, False, True, False]
    assert not deepwalk_features(Graph.from_edges([], [], 3)).any()


def test_a_hub_keeps_the_vectors_bounded():
    star = Graph.from_edges(np.zeros(500, int), np.arange(1, 501), 501)
    assert np.abs(deepwalk_features(star)).max() < 10


def test_new_nodes_get_their_neighbours_weighted_mean():
    # Node 2 was isolated; 4 is two steps from an old node; 5 and 6 reach none.
    graph = Graph.from_edges([0, 0, 1, 2, 3, 5], [1, 3, 3, 3, 4, 6], 7, [1, 3, 1, 5, 2, 1])
    extended = extend_embedding(graph, np.array([[4, 0], [0, 8], [0, 0]], np.float32))
    assert extended.dtype == np.float32
    assert extended.tolist() == [[4, 0], [0, 8], [0, 0], [3, 2], [3, 2], [0, 0], [0, 0]]


def test_new_nodes_join_their_communities():
    features = deepwalk_features(planted(160))
    extended = extend_embedding(planted(), features)
    np.testing.assert_array_equal(extended[:160], features)
    np.testing.assert_array_equal(extend_embedding(planted(160), features), features)
    assert accuracy(extended, COMMUNITIES, 160) > 0.95


@pytest.mark.parametrize(
    ("name", "value"), [("width", 0), ("walks", 0), ("length", 1), ("window", 0), ("negatives", 0), ("seed", -1)]
)
def test_bad_options_are_refused(name, value):
    with pytest.raises(InputError, match=name):
        deepwalk_features(planted(), **{name: value})


def test_an_embedding_of_a_larger_graph_is_refused():
    with pytest.raises(InputError, match="doesn't fit"):
        extend_embedding(planted(10), np.ones((11, 4)))


def test_coras_edges_alone_tell_its_classes(data_dir):
    data = nw.load(data_dir / "npz" / "cora.npz")
    order = np.random.default_rng(0).permutation(data.graph.num_nodes)
    assert accuracy(deepwalk_features(data.graph)[order], data.labels[order], 1900) > 0.8
