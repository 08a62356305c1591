from dataclasses import replace

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from planted import communities, dataset, probabilities, random_graph

import nodewise as nw
from nodewise.dataset import Labels
from nodewise.features import neighbourhood
from nodewise.features.spectra import fit_components, spectral_features

GRAPHS = {
    "plain": {},
    "directed": {"directed": True},
    "weighted": {"weights": np.random.default_rng(0).uniform(0.1, 9, 150)},
}


def test_triangles_and_clustering_agree_with_networkx():
    graph = random_graph(60, 400, directed=True)
    reference = nx.from_scipy_sparse_array(graph.undirected.to_scipy().copy())
    *_, triangles, clustering = neighbourhood.structure_features(graph).T
    np.testing.assert_allclose(np.expm1(triangles), list(nx.triangles(reference).values()), rtol=1e-5)
    np.testing.assert_allclose(clustering, list(nx.clustering(reference).values()), rtol=1e-5)


def test_aggregates_agree_with_a_loop():
    graph, columns = random_graph(30, 150), np.random.default_rng(0).random((30, 2), np.float32)
    mean, total, gap, deviation, extremes, *_ = neighbourhood.neighbour_aggregates(graph, columns)
    for node, row in enumerate(graph.to_scipy().toarray()):
        near = columns[row > 0]
        expected = near.mean(0), near.sum(0), columns[node] - near.mean(0), near.std(0), near.max(0), -near.min(0)
        found = [each[node] for each in (mean, total, gap, deviation, extremes)]
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-4)


@pytest.mark.parametrize("kind", GRAPHS)
@pytest.mark.parametrize("classes", [2, 4])
def test_a_nodes_own_label_never_reaches_its_label_features(kind, classes):
    graph, nodes = random_graph(80, 150, **GRAPHS[kind]), np.arange(0, 80, 2)
    values = np.random.default_rng(1).integers(classes, size=40)
    before = neighbourhood.label_features(graph, Labels(nodes, values), classes, np.arange(80))
    for row in range(40):
        flipped = np.where(np.arange(40) == row, (values + 1) % classes, values)
        after = neighbourhood.label_features(graph, Labels(nodes, flipped), classes, np.arange(80))
        np.testing.assert_array_equal(after[nodes[row]], before[nodes[row]])


def test_two_step_label_features_agree_with_dense_matrices():
    graph, labels = random_graph(40, 150, **GRAPHS["weighted"]), np.arange(40) % 3
    walk = graph.to_scipy().toarray() / graph.in_degree[:, None]
    spread = (walk @ walk)[30:, :30] @ np.eye(3)[labels[:30]]
    found = neighbourhood.label_features(graph, Labels(np.arange(30), labels[:30]), 3, np.arange(40))[30:, -6:-3]
    np.testing.assert_allclose(found, spread / spread.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("shape", ["hubs", "cliques"])
def test_large_groups_do_not_give_their_members_labels_away(shape):
    generator, nodes = np.random.default_rng(0), np.arange(900)
    ends = (nodes, nodes % 3) if shape == "hubs" else np.nonzero(nodes[:, None] % 3 == nodes % 3)
    labels = generator.integers(2, size=900)
    data = dataset(nw.Graph.from_edges(*ends, 900), 1.5 * labels[:, None] + generator.standard_normal((900, 1)), labels)
    assert nw.evaluate(data, "trees", runs=1).test_mean > 0.72  # The feature alone allows 0.77.


def test_rounds_without_a_split_do_not_move_the_best_one():
    generator = np.random.default_rng(0)
    features = np.column_stack([generator.standard_normal(120), generator.random((120, 4)) < 0.02])
    data = dataset(random_graph(120, 200), features, (features[:, 0] + generator.standard_normal(120) > 0).astype(int))
    recipe = nw.Recipe.load("trees").set({"trees.hops": 0, "features.spectral": 0})
    first = nw.fit(data, recipe)
    again = nw.fit(
        data, recipe, settings={"training": {"epochs": first.predictor.history.best_epoch, "select": "last"}}
    )
    np.testing.assert_array_equal(probabilities(first.predict()), probabilities(again.predict()))


def test_components_span_the_leading_singular_vectors():
    generator = np.random.default_rng(0)
    features = sp.csr_array((generator.random((200, 4)) @ generator.random((4, 50))).astype(np.float32))
    components = fit_components(features, 4)
    np.testing.assert_allclose(features @ components @ components.T, features.toarray(), atol=1e-3)


def test_spectral_features_separate_communities():
    data = communities(600, homophily=0.95, degree=12)
    places = spectral_features(data.graph, 3)
    centres = np.stack([places[data.labels == each].mean(0) for each in range(3)])
    assert ((places @ centres.T).argmax(1) == data.labels).mean() > 0.95


def test_trees_gain_from_the_neighbours_and_their_labels():
    data = communities(900, signal=0.5)
    variants = nw.ablate(data, "trees", vary={"trees.hops": [0]}, runs=1, settings={"features.spectral": 0})
    assert variants.base.test_mean > 0.85 > 0.6 > variants.variants[0].evaluation.test_mean


def test_trees_stay_at_chance_on_random_labels():
    data = communities(2000, classes=2)
    data = replace(data, labels=np.random.default_rng(3).integers(2, size=2000))
    epochs = nw.fit(data, "trees", epochs=30).predictor.history.epochs
    assert abs(epochs[-1].valid_score - 0.5) < 0.07
    assert epochs[-1].train_loss > 0.6  # A node that saw its own label would drive this down fast.


def test_trees_tell_senders_from_receivers():
    graph = nw.Graph.from_edges(np.arange(100), 100 + np.arange(100), 200, directed=True)
    assert nw.evaluate(dataset(graph, np.ones((200, 1)), np.arange(200) // 100), "trees", runs=1).test_mean == 1


def test_trees_with_nothing_to_split_on_give_the_class_shares():
    data = dataset(nw.Graph.from_edges([], [], 400), np.ones((400, 2)), (np.arange(400) % 4 == 0).astype(int))
    table = nw.fit(data, "trees").predict()
    np.testing.assert_allclose(probabilities(table)[data.splits[0].test, 1], 0.25, atol=0.06)


def test_sparse_and_dense_features_give_the_same_trees():
    data = communities(signal=2)
    dense = replace(data, features=(data.features > 1).astype(np.float32))
    sparse = replace(data, features=sp.csr_array(dense.features))
    first, second = (probabilities(nw.fit(each, "trees", epochs=20).predict()) for each in (dense, sparse))
    np.testing.assert_allclose(first, second, atol=1e-5)
