import json
import tracemalloc

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp

from nodewise.dataset import Labels
from nodewise.diagnostics import (
    aggregator_noise,
    describe,
    feature_smoothness,
    information_gain,
    label_smoothness,
    model_label_smoothness,
)
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.io import load


def known(values, nodes=None):
    return Labels(np.arange(len(values)) if nodes is None else np.array(nodes), np.array(values, dtype=int))


def random_graph(random, nodes, edges, **options):
    return Graph.from_edges(*random.integers(0, nodes, (2, edges)), nodes, **options)


def noted(found, text):
    return any(text in note for note in found.notes)


def test_a_path_counts_only_its_labelled_edges():
    found = describe(Graph.from_edges([0, 1, 2], [1, 2, 3], 4), None, known([0, 0, 1]), ("A", "B"))
    assert (found.label_smoothness, found.labelled_pairs, found.edges) == (0.5, 2, 3)
    assert found.label_smoothness_interval == pytest.approx((0.0945, 0.9055), abs=1e-4)
    assert found.class_matrix == ((2, 1), (1, 0))
    assert found.feature_smoothness is None
    assert noted(found, "no features of their own")


def test_an_edge_between_blanks_is_not_an_agreement():
    found = describe(Graph.from_edges([0, 2], [1, 3], 5), None, known([0, 1]), ("A", "B"))
    assert (found.label_smoothness, found.components, found.largest_component, found.isolated) == (1, 3, 2, 1)
    assert found.unreached_share == pytest.approx(0.6)
    assert [(each.low, each.high, each.nodes) for each in found.degree_histogram] == [(0, 0, 1), (1, 1, 4)]


def test_without_a_labelled_pair_only_the_marked_estimate_is_given():
    graph, labels = Graph.from_edges([0, 1, 2], [1, 2, 3], 4), known([0, 1], [0, 3])
    found = describe(graph, None, labels, ("A", "B"))
    assert found.label_smoothness is found.label_smoothness_interval is found.adjusted_homophily is None
    assert found.label_smoothness_estimate == model_label_smoothness(graph, labels, 2) == pytest.approx(1 / 3)
    assert noted(found, "no edge has both ends labelled")
    assert noted(found, "leans low")


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("scale", [1.0, 1000.0, -3.0])
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("ends", [([0], [1]), ([0, 1], [1, 0])])
def test_one_edge_between_0_and_1_has_feature_smoothness_2(form, scale, directed, ends):
    graph = Graph.from_edges(*ends, 2, directed=directed)
    assert feature_smoothness(graph, form([[0], [scale]])) == pytest.approx(2)


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("block", [50, 2**21])
def test_feature_figures_match_dense_references(form, block, monkeypatch):
    monkeypatch.setattr("nodewise.diagnostics.features._BLOCK", block)
    random = np.random.default_rng(0)
    graph = random_graph(random, 80, 150, weights=random.uniform(1, 2, 150), directed=True)
    features = random.normal(size=(80, 20)) * (random.random((80, 20)) < 0.3)
    features[:, 0], features[:, 1] = 7, features[:, 1] + 100
    x = (features - features.min(0)) / np.maximum(np.ptp(features, axis=0), 1e-30)
    linked = (graph.to_scipy() + graph.to_scipy().T).toarray() > 0
    degree, gaps = linked.sum(1), (x[:, None] - x[None]) * linked[:, :, None]
    size = linked.sum() / 2 * 20
    assert feature_smoothness(graph, form(features)) == pytest.approx((gaps**2).sum() / size)
    assert feature_smoothness(graph, form(features), "paper") == pytest.approx((gaps.sum(1) ** 2).sum() / size)

    def histograms(values):
        counts = [np.histogram(column, 33, (-1 / 64, 1 + 1 / 64), weights=degree)[0] for column in values.T]
        return 0.99 * np.array(counts) / degree.sum() + 0.01 / 33

    context, surrounding = histograms(x), histograms(linked @ x / degree.clip(1)[:, None])
    expected = (surrounding * np.log2(surrounding / context)).sum(1).mean()
    assert information_gain(graph, form(features)) == pytest.approx(expected)


def test_neighbours_that_copy_a_node_add_nothing():
    graph, features = Graph.from_edges([0, 2], [1, 3], 4), np.array([[1.0], [1], [5], [5]])
    assert (feature_smoothness(graph, features), information_gain(graph, features)) == (0, 0)


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_labels_are_no_better_than_chance(seed):
    random = np.random.default_rng(seed)
    sources, targets = np.array(nx.barabasi_albert_graph(500, 3, seed).edges).T
    labels = known(random.permutation(np.repeat([0, 1, 2], [400, 90, 10])))
    found = describe(Graph.from_edges(sources, targets, 500), None, labels, ("a", "b", "c"))
    assert found.label_smoothness < 0.45
    assert {found.against_chance, *(each.against_chance for each in found.class_homophily)} == {"chance"}
    assert "no better than chance" in found.summary


def test_a_bipartite_graph_is_below_chance():
    left, right = np.random.default_rng(0).integers(0, 100, (2, 500))
    found = describe(Graph.from_edges(left, right + 100, 200), None, known(np.arange(200) // 100), (False, True))
    assert (found.label_smoothness, found.adjusted_homophily) == (1, -1)
    assert {found.against_chance, *(each.against_chance for each in found.class_homophily)} == {"below"}


def test_homophily_matches_networkx():
    network = nx.stochastic_block_model([60, 40, 30], [[0.3, 0.02, 0.1], [0.02, 0.3, 0.1], [0.1, 0.1, 0.05]], seed=0)
    graph, blocks = Graph.from_edges(*np.array(network.edges).T, 130), np.repeat([0, 1, 2], [60, 40, 30])
    found = describe(graph, None, known(blocks), ("a", "b", "c"))
    matrix = nx.attribute_mixing_matrix(network, "block", mapping={0: 0, 1: 1, 2: 2}, normalized=False)
    assert found.adjusted_homophily == pytest.approx(nx.attribute_assortativity_coefficient(network, "block"))
    np.testing.assert_array_equal(found.class_matrix, matrix)
    np.testing.assert_allclose([each.homophily for each in found.class_homophily], matrix.diagonal() / matrix.sum(1))
    np.testing.assert_allclose([each.chance for each in found.class_homophily], matrix.sum(1) / matrix.sum())
    assert "class 'c' show no clear sign" in found.summary
    assert found.label_smoothness_estimate is None
    assert model_label_smoothness(graph, known(blocks), 3) == found.label_smoothness


def test_the_interval_covers_the_whole_graphs_share():
    random = np.random.default_rng(0)
    graph, values = random_graph(random, 600, 20_000), (random.random(600) < 0.2).astype(int)
    truth, covered = label_smoothness(graph, known(values)), 0
    for _ in range(40):
        nodes = random.choice(600, 120, replace=False)
        low, high = describe(graph, None, known(values[nodes], nodes), (0, 1)).label_smoothness_interval
        covered += low <= truth <= high and high - low < 0.25
    assert covered >= 36


def test_multilabel_smoothness_is_the_mean_jaccard_distance():
    random = np.random.default_rng(0)
    graph, rows = random_graph(random, 50, 200), random.random((50, 11)) < 0.15
    sets = [set(np.flatnonzero(row)) for row in rows]
    ends = zip(graph.indices, graph.destinations, strict=True)
    expected = np.mean([len(sets[u] ^ sets[v]) / max(1, len(sets[u] | sets[v])) for u, v in ends])
    found = describe(graph, None, known(rows), tuple(range(11)))
    assert found.label_smoothness == pytest.approx(expected)
    np.testing.assert_array_equal(found.class_matrix, rows.T @ graph.to_scipy().toarray() @ rows)


def test_aggregator_noise_matches_a_simulation():
    random = np.random.default_rng(0)
    graph, noise = random_graph(random, 40, 60), random.normal(size=(40, 20_000))
    matrix = graph.to_scipy().toarray()
    rows, degree = matrix[matrix.any(1)], matrix.sum(1)
    outputs = {
        "mean": rows @ noise / rows.sum(1, keepdims=True),
        "sum": rows @ noise,
        "gcn": ((matrix + np.eye(40)) / np.sqrt(np.outer(degree + 1, degree + 1)) @ noise)[degree > 0],
        "max": np.array([noise[row > 0].max(0) for row in rows]),
    }
    assert aggregator_noise(graph) == pytest.approx({name: (out**2).mean() for name, out in outputs.items()}, rel=0.02)
    weighted = aggregator_noise(Graph.from_edges([0], [1], 2, [3]))
    assert (weighted["mean"], weighted["sum"], weighted["max"]) == (1, 9, None)


@pytest.mark.parametrize("ends", [([], []), ([0], [1])])
@pytest.mark.parametrize("labels", [[], [0, 0], [[1, 0], [1, 0]], [[0, 0]]])
@pytest.mark.parametrize("features", [None, np.ones((3, 0)), np.ones((3, 2)), sp.csr_array((3, 2))])
def test_every_null_has_a_reason_and_the_json_is_strict(ends, labels, features):
    found = describe(Graph.from_edges(*ends, 3), features, known(labels), tuple(np.arange(2)))
    record = found.to_dict()
    assert json.loads(json.dumps(record, allow_nan=False)) == record
    assert all(noted(found, key) for key, value in record.items() if value is None and key != "against_chance")


def test_bad_input_is_named():
    graph = Graph.from_edges([0], [1], 2)
    for features, formula, message in (
        ([[0], [np.nan]], "edges", "column 0"),
        ([[0]], "edges", "shape"),
        ([[0], [1]], "other", "edges or paper"),
    ):
        with pytest.raises(InputError, match=message):
            feature_smoothness(graph, np.array(features), formula)
    with pytest.raises(InputError, match="only 2 classes"):
        describe(graph, None, known([0, 2]), ("a", "b"))


def test_thousands_of_classes_and_wide_sparse_features_take_little_memory():
    random = np.random.default_rng(0)
    graph = random_graph(random, 20_000, 100_000)
    features = sp.csr_array((np.ones(100_000), random.integers(0, 20_000, (2, 100_000))), shape=(20_000, 20_000))
    labels = known(random.integers(0, 5000, 20_000))
    tracemalloc.start()
    found = describe(graph, features, labels, tuple(range(5000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * 2**20
    assert (len(found.class_homophily), len(found.class_matrix), found.against_chance) == (5000, 50, "chance")


@pytest.mark.parametrize(("name", "features", "labels"), [("cora", 0.04256, 0.1900), ("citeseer", 0.02830, 0.2645)])
def test_the_figures_of_citation_graphs(data_dir, name, features, labels):
    data = load(data_dir / "npz" / f"{name}.npz")
    found = describe(data.graph, data.features, data.labels_of(data.labelled), data.classes)
    assert (round(found.feature_smoothness, 5), round(found.label_smoothness, 4)) == (features, labels)


def test_cora_with_its_training_labels_and_the_printed_formula(data_dir):
    data = load(data_dir / "npz" / "cora.npz")
    train = data.labels_of(data.splits[0].train)
    found = describe(data.graph, data.features, train, data.classes)
    assert found.labelled_pairs == 21
    assert model_label_smoothness(data.graph, train, 7) == found.label_smoothness_estimate < 0.19
    assert feature_smoothness(data.graph, data.features, "paper") == pytest.approx(0.2557, abs=5e-5)


def test_the_label_smoothness_of_arxiv(data_dir):
    data = load(data_dir / "ogbn-arxiv")
    assert label_smoothness(data.graph, data.labels_of(data.labelled)) == pytest.approx(0.3458, abs=5e-5)
