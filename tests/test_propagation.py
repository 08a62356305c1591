import json
from dataclasses import asdict

import numpy as np
import pytest
import torch

from nodewise.dataset import Labels
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.io import load
from nodewise.metrics import score
from nodewise.propagation import (
    CorrectAndSmooth,
    correct_and_smooth,
    label_propagation,
    pseudo_labels,
    reached,
    tune_correct_and_smooth,
    tune_label_propagation,
)

KINDS = ["symmetric", "row", "column"]


def problem(seed, classes=5, size=60):
    """A weighted graph whose last node is isolated, a third of its labels, and base probabilities."""
    random = np.random.default_rng(seed)
    graph = Graph.from_edges(*random.integers(0, size - 1, (2, 4 * size)), size, random.uniform(0.1, 3, 4 * size))
    nodes = random.choice(size - 1, size // 3, replace=False)
    return graph, nodes, random.integers(0, classes, len(nodes)), random.dirichlet(np.ones(classes), size)


def dense(graph, kind):
    adjacency = graph.to_scipy().toarray().astype(float)
    degree = np.maximum(adjacency.sum(1), 1e-30)
    return adjacency / {"symmetric": np.sqrt(np.outer(degree, degree)), "row": degree[:, None], "column": degree}[kind]


def dense_correct_and_smooth(graph, base, nodes, labels, settings):
    truth, result = np.eye(base.shape[1])[labels], base.copy()
    if settings.correct:
        matrix, alpha = dense(graph, settings.correct_normalization), settings.correct_alpha
        errors = first = np.zeros_like(base)
        first[nodes] = truth - base[nodes]
        for _ in range(settings.steps):
            errors = alpha * matrix @ errors + (1 - alpha) * first
            if not settings.autoscale:
                errors[nodes] = first[nodes]
        sigma, sizes = np.abs(first[nodes]).sum(1).mean(), np.abs(errors).sum(1, keepdims=True)
        result += sigma * errors / np.maximum(sizes, 1e-30) if settings.autoscale else settings.scale * errors
    result[nodes] = truth
    first, matrix = result, dense(graph, settings.smooth_normalization)
    for _ in range(settings.steps * settings.smooth):
        result = settings.smooth_alpha * matrix @ result + (1 - settings.smooth_alpha) * first
    result[nodes] = truth
    return result.clip(0) / result.clip(0).sum(1, keepdims=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("classes", "clip"), [(2, True), (5, False), (43, True)])
def test_label_propagation_matches_a_dense_reference(kind, classes, clip):
    graph, nodes, labels, _ = problem(classes, classes)
    scores = start = np.zeros((graph.num_nodes, classes))
    start[nodes, labels] = 1
    for _ in range(7):
        scores = 0.7 * dense(graph, kind) @ (scores.clip(0, 1) if clip else scores) + 0.3 * start
    scores[nodes], scores[-1] = start[nodes], start[nodes].mean(0)
    result = label_propagation(graph, nodes, labels, classes, alpha=0.7, steps=7, normalization=kind, clip=clip)
    np.testing.assert_allclose(result, scores / scores.sum(1, keepdims=True), atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"autoscale": False, "scale": 1.5},
        {"correct": False},
        {"smooth": False},
        {"correct": False, "smooth": False},
    ],
)
def test_correct_and_smooth_matches_a_dense_reference(kind, options):
    graph, nodes, labels, base = problem(1)
    other = KINDS[KINDS.index(kind) - 1]
    settings = CorrectAndSmooth(correct_alpha=0.9, correct_normalization=kind, smooth_normalization=other, **options)
    given = base.astype(np.float32)
    result = correct_and_smooth(graph, given, nodes, labels, settings)
    np.testing.assert_allclose(result, dense_correct_and_smooth(graph, base, nodes, labels, settings), atol=1e-5)
    np.testing.assert_array_equal(given, base.astype(np.float32))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("clip", [False, True])
@pytest.mark.parametrize("minority", [40, 5])
def test_a_hub_follows_most_of_its_leaves_and_they_keep_their_labels(kind, clip, minority):
    leaves = np.arange(1, 101)
    graph, labels = Graph.from_edges(np.zeros(100, int), leaves, 101), (leaves > minority).astype(int)
    assert label_propagation(graph, leaves, labels, normalization=kind, clip=clip).argmax(1).tolist() == [1, *labels]
    assert correct_and_smooth(graph, np.full((101, 2), 0.5), leaves, labels).argmax(1).tolist() == [1, *labels]


def test_the_heavier_edge_wins_at_any_scale():
    def middle(weights):
        return label_propagation(Graph.from_edges([0, 0], [1, 2], 3, weights), [1, 2], [0, 1])[0]

    assert (middle([9, 1]).argmax(), middle([1, 9]).argmax()) == (0, 1)
    np.testing.assert_allclose(middle([900, 100]), middle([9, 1]), atol=1e-6)


def test_unit_weights_direction_and_a_mask_change_nothing():
    ends = np.random.default_rng(0).integers(0, 30, (2, 70))
    plain = Graph.from_edges(*ends, 30)
    expected = label_propagation(plain, [0, 1, 2], [0, 1, 2])
    for graph in Graph(plain.indptr, plain.indices, plain.values), Graph.from_edges(*ends, 30, directed=True):
        np.testing.assert_array_equal(label_propagation(graph, np.arange(30) < 3, [0, 1, 2]), expected)


def test_a_component_with_no_label_is_flagged_and_gets_the_prior_or_the_base():
    graph, nodes, labels = Graph.from_edges([0, 1, 3], [1, 2, 4], 6), np.arange(3), [0, 1, 1]
    assert reached(graph, nodes).tolist() == [True] * 3 + [False] * 3
    np.testing.assert_allclose(label_propagation(graph, nodes, labels)[3:], [[1 / 3, 2 / 3]] * 3, atol=1e-6)
    base = np.tile([0.2, 0.8], (6, 1))
    for settings in CorrectAndSmooth(), CorrectAndSmooth(smooth_alpha=1):
        np.testing.assert_allclose(correct_and_smooth(graph, base, nodes, labels, settings)[3:], base[3:], atol=1e-6)


def test_a_graph_with_no_edges_gives_the_prior():
    np.testing.assert_allclose(label_propagation(Graph.from_edges([], [], 3), [0, 1], [0, 1])[2], 0.5)


@pytest.mark.parametrize("autoscale", [True, False])
def test_an_exact_base_model_is_not_corrected(autoscale):
    graph, nodes, labels, base = problem(2)
    base[nodes] = np.eye(5)[labels]
    result = correct_and_smooth(graph, base, nodes, labels, CorrectAndSmooth(autoscale=autoscale, smooth=False))
    np.testing.assert_allclose(result, base, atol=1e-6)


@pytest.mark.parametrize("spoil", [np.log, lambda base: 5 * base, lambda base: base / 2, lambda base: base * np.nan])
def test_logits_are_refused(spoil):
    graph, nodes, labels, base = problem(3)
    with pytest.raises(InputError, match="needs probabilities"):
        correct_and_smooth(graph, spoil(base), nodes, labels)


@pytest.mark.parametrize(
    ("nodes", "labels", "options", "message"),
    [
        ([], [], {}, "no labelled nodes"),
        ([0, -1], [0, 1], {}, "numbers from 0 to 2"),
        ([1, 1], [0, 1], {}, "more than once"),
        ([0, 1], [0], {}, "one label a node"),
        ([0, 1], [0, -1], {}, "class numbers"),
        ([0, 1], [0, 2], {"num_classes": 2}, "only 2 classes"),
        ([0], [[0, 2]], {}, "0 or 1"),
        ([0], [0], {"alpha": 1.5}, "alpha"),
        ([0], [0], {"steps": 0}, "steps"),
        ([0], [0], {"normalization": "left"}, "symmetric, row, column"),
    ],
)
def test_bad_input_is_named(nodes, labels, options, message):
    with pytest.raises(InputError, match=message):
        label_propagation(Graph.from_edges([0], [1], 3), nodes, labels, **options)


def test_a_scale_that_autoscale_would_ignore_is_refused():
    with pytest.raises(InputError, match="Turn autoscale off"):
        CorrectAndSmooth(scale=2)


def test_multilabel_rows_give_a_probability_for_each_label():
    graph = Graph.from_edges([0, 1], [2, 2], 4)
    np.testing.assert_allclose(
        label_propagation(graph, [0, 1], [[1, 1], [1, 0]]), [[1, 1], [1, 0], [1, 0.5], [1, 0.5]], 1e-6
    )


def test_each_label_of_multilabel_data_is_a_two_class_problem():
    graph, nodes, _, base = problem(4, classes=3)
    rows, settings = np.random.default_rng(0).integers(0, 2, (len(nodes), 3)), CorrectAndSmooth(autoscale=False)
    spread, smoothed = label_propagation(graph, nodes, rows), correct_and_smooth(graph, base, nodes, rows, settings)
    for label, column in enumerate(rows.T):
        pair = np.column_stack([1 - base[:, label], base[:, label]])
        np.testing.assert_allclose(spread[:, label], label_propagation(graph, nodes, column)[:, 1], atol=1e-5)
        expected = correct_and_smooth(graph, pair, nodes, column, settings)[:, 1]
        np.testing.assert_allclose(smoothed[:, label], expected, atol=1e-5)


def test_pseudo_labels_are_the_decisions_of_label_propagation():
    graph, nodes, labels, _ = problem(5, classes=150, size=600)
    guessed = pseudo_labels(graph, Labels(nodes, labels))
    np.testing.assert_array_equal(guessed.nodes, np.flatnonzero(reached(graph, nodes)))
    np.testing.assert_array_equal(guessed.values, label_propagation(graph, nodes, labels).argmax(1)[guessed.nodes])


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "roc_auc"])
@pytest.mark.parametrize("noise", [0.0, 0.4])
def test_tuning_is_no_worse_than_the_base_on_a_bipartite_graph(metric, noise):
    random = np.random.default_rng(0)
    graph = Graph.from_edges(2 * random.integers(0, 100, 900), 2 * random.integers(0, 100, 900) + 1, 200)
    labels = np.arange(200) % 2
    second = (0.2 + 0.6 * labels + random.uniform(-noise, noise, 200)).clip(0, 1)
    base = np.column_stack([1 - second, second])
    train, valid = Labels(np.arange(100), labels[:100]), Labels(np.arange(100, 200), labels[100:])
    settings = tune_correct_and_smooth(graph, base, train, valid, metric)
    result = correct_and_smooth(graph, base, train.nodes, train.values, settings)
    assert score(metric, valid.values, result[100:]) >= score(metric, valid.values, base[100:])
    assert noise or not (settings.correct or settings.smooth)
    assert CorrectAndSmooth(**json.loads(json.dumps(asdict(settings)))) == settings


def test_tuning_label_propagation_leaves_the_default_only_for_a_gain():
    # Node 0 has one neighbour of class 1 and two of class 0. Only AD⁻¹ counts the leaf for more than the two others.
    graph = Graph.from_edges([0, 0, 0, 2, 2, 3, 3], [1, 2, 3, 4, 5, 6, 7], 8)
    train = Labels(np.array([1, 2, 3]), np.array([1, 0, 0]))
    assert tune_label_propagation(graph, train, Labels(np.array([4]), np.array([0])), 2, "accuracy") == (
        0.9,
        "symmetric",
    )
    alpha, kind = tune_label_propagation(graph, train, Labels(np.array([0]), np.array([1])), 2, "accuracy")
    assert label_propagation(graph, train.nodes, train.values)[0].argmax() == 0
    assert label_propagation(graph, train.nodes, train.values, alpha=alpha, normalization=kind)[0].argmax() == 1


def test_the_published_arxiv_score(data_dir):
    data = load(data_dir / "ogbn-arxiv")
    train, test = data.splits[0].train, data.splits[0].test
    result = label_propagation(data.graph, train, data.labels[train], normalization="column", clip=True)
    assert score("accuracy", data.labels[test], result[test]) == pytest.approx(0.683, abs=0.001)


def test_correct_and_smooth_on_cora_is_level_with_pytorch_geometric(data_dir):
    models = pytest.importorskip("torch_geometric.nn.models")
    from sklearn.linear_model import LogisticRegression

    data = load(data_dir / "npz" / "cora.npz")
    graph, order = data.graph, np.random.default_rng(0).permutation(data.graph.num_nodes)
    train, valid, test = map(data.labels_of, np.split(order, [1625, 2166]))
    base = LogisticRegression(C=0.1).fit(data.features[train.nodes], train.values).predict_proba(data.features)
    edges = torch.tensor(np.stack([graph.indices, graph.destinations])).long()
    known = torch.tensor(train.values).long(), torch.tensor(train.nodes)
    peer = models.CorrectAndSmooth(50, 0.8, 50, 0.8)(torch.tensor(base).float(), *known, edges).numpy()
    ours = correct_and_smooth(graph, base, train.nodes, train.values)
    settings = tune_correct_and_smooth(graph, base, train, valid, "accuracy")
    tuned = correct_and_smooth(graph, base, train.nodes, train.values, settings)
    assert (ours.argmax(1) == peer.argmax(1))[test.nodes].mean() > 0.98
    before, theirs, *after = (score("accuracy", test.values, each[test.nodes]) for each in (base, peer, ours, tuned))
    assert min(after) > max(before + 0.1, theirs - 0.015)
