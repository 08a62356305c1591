from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from planted import (
    SMALL,
    assert_same_fit,
    communities,
    dataset,
    probabilities,
    random_graph,
    with_scrambled_test_labels,
)

import nodewise as nw
from nodewise.dataset import UNLABELLED
from nodewise.recipes import recipe_names

MODELS = {
    "mlp": ("mlp", {}),
    "gcn": ("gcn", {}),
    "sage-mean": ("sage", {}),
    "sage-sum": ("sage", {"model.aggregator": "sum"}),
    "sage-max": ("sage", {"model.aggregator": "max"}),
    "gat": ("gat", {"model.normalized": True}),
    "cs-gnn": ("cs-gnn", {"dropout.input": 0.2}),  # The recipe's rate suits thousands of columns, not eight.
    "appnp": ("appnp", {}),
    "appnp-hidden": ("appnp", {"propagation.stage": "hidden", "dropout.node": 0.3, "consistency.warmup": 10}),
}
TRICKS = {
    "label input": {"label_input.rate": 0.5},
    "reuse": {"label_input.rate": 0.5, "label_input.reuse": 1},
    "loge": {"loss.kind": "loge"},
    "savage": {"loss.kind": "savage"},
    "dropouts": {"dropout.input": 0.1, "dropout.edge": 0.2, "dropout.attention": 0.1},
    "averaging": {"training.averaging": 0.8, "training.validate_every": 2},
    "compressed": {"features.components": 6, "features.spectral": 3, "features.scale": "tfidf"},
    "warm-up": {"training.warmup": 5},
    "residual": {"model.residual": True, "model.norm": "layer", "model.layers": 3},
    "flag": {"flag.step": 0.01, "flag.biased": True},
    "consistency": {"consistency.weight": 0.5},
    "neighbor": {"sampler.kind": "neighbor", "sampler.fanout": 4},
    "correct and smooth": {"correct_and_smooth.enabled": True},
    "bfloat16": {"training.precision": "bfloat16"},
}
PLAIN_GAT = nw.Recipe().set(
    {"model": {"kind": "gat", "width": 8, "heads": 2, "skip": True}, "training.learning_rate": 0.03}
)


def quick_fit(data, name, epochs=3, **options):
    recipe = nw.Recipe.load(name)
    if not recipe.trains:
        return nw.fit(data, recipe, **options)
    return nw.fit(
        data, recipe, epochs=epochs, settings={"model.width": 8} if recipe.uses("model.width") else {}, **options
    )


def model_score(data, model, epochs=40, **settings):
    name, own = MODELS[model]
    return nw.evaluate(data, name, runs=1, epochs=epochs, settings=SMALL | own | settings).test_mean


@pytest.fixture(scope="module")
def data():
    return communities()


@pytest.mark.parametrize("name", recipe_names())
def test_scrambled_test_labels_change_nothing(name):
    data = communities(120, edge_features=np.random.default_rng(0).random((360, 2)))
    assert_same_fit(quick_fit(data, name), quick_fit(with_scrambled_test_labels(data), name))


@pytest.mark.parametrize("trick", ["flag", "consistency", "neighbor", "correct and smooth"])
def test_scrambled_test_labels_change_no_trick(data, trick):
    recipe = PLAIN_GAT.set(TRICKS[trick] | TRICKS["reuse"])
    assert_same_fit(quick_fit(data, recipe), quick_fit(with_scrambled_test_labels(data), recipe))


@pytest.mark.parametrize("sampler", ["full", "neighbor"])
def test_random_labels_stay_at_chance_with_label_input_and_reuse(sampler):
    data = communities(2000, classes=2)
    data = replace(data, labels=np.random.default_rng(3).integers(2, size=2000))
    settings = SMALL | {"label_input.reuse": 1, "sampler.kind": sampler}
    epochs = nw.fit(data, "gcn", epochs=30, settings=settings).predictor.history.epochs
    assert abs(np.mean([epoch.valid_score for epoch in epochs[-10:]]) - 0.5) < 0.07
    assert epochs[-1].train_loss > 0.9  # A node that saw its own label would drive this to 0.


def test_a_seed_repeats_and_another_differs(data):
    recipe = nw.Recipe.load("gat").set(TRICKS["dropouts"] | TRICKS["reuse"])
    before = torch.get_rng_state()
    first = quick_fit(data, recipe, seed=7)
    assert torch.equal(before, torch.get_rng_state())
    assert_same_fit(first, quick_fit(data, recipe, seed=7))
    assert not np.array_equal(probabilities(first.predict()), probabilities(quick_fit(data, recipe, seed=8).predict()))


@pytest.mark.parametrize(
    "name", ["mlp", "gcn", "sage", "gat", "cora-gat", "cs-gnn", "appnp", "label-propagation", "trees", "auto"]
)
@pytest.mark.parametrize("edges", ["none", "few", "zero weight"])
def test_degenerate_graphs_give_probabilities(name, edges):
    graph = {
        "none": nw.Graph.from_edges([], [], 40),
        "few": nw.Graph.from_edges([0, 1], [1, 2], 40),
        "zero weight": nw.Graph.from_edges([0, 1, 5], [1, 2, 6], 40, [0, 2, 1]),
    }[edges]
    features = np.random.default_rng(0).random((40, 4))
    features[::3] = 0
    shares = probabilities(quick_fit(dataset(graph, features, np.arange(40) % 2), name).predict())
    assert np.isfinite(shares).all()
    np.testing.assert_allclose(shares.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("model", sorted(MODELS.keys() - {"mlp"}))
@pytest.mark.parametrize("sampler", ["full", "neighbor"])
def test_each_graph_model_beats_the_features_alone(data, model, sampler):
    assert model_score(data, model, 60, **{"sampler.kind": sampler}) > 0.65 > model_score(data, "mlp")


@pytest.mark.parametrize("model", ["gcn", "sage-mean", "sage-sum", "sage-max", "gat", "cs-gnn"])
def test_direction_tells_senders_from_receivers(model):
    senders = np.arange(100).repeat(3)
    receivers = 100 + (senders + np.tile(np.arange(3), 100)) % 100
    labels, ones = np.arange(200) // 100, np.ones((200, 1))
    directed, plain = (nw.Graph.from_edges(senders, receivers, 200, directed=each) for each in (True, False))
    settings = {"label_input.rate": 0, "dropout.input": 0}
    assert model_score(dataset(directed, ones, labels), model, **settings) == 1
    assert model_score(dataset(plain, ones, labels), model, **settings) < 0.7


@pytest.mark.parametrize("model", ["gcn", "sage-mean", "sage-sum", "gat", "appnp"])
def test_weights_say_which_edges_count(model):
    graph = random_graph(600, 9000)
    labels = np.arange(600) % 2
    weights = np.where(labels[graph.indices] == labels[graph.destinations], 1, 0.01)
    features = 0.5 * labels[:, None] + np.random.default_rng(0).standard_normal((600, 2))
    weighted = nw.Graph(graph.indptr, graph.indices, weights)
    assert (
        model_score(dataset(weighted, features, labels), model)
        > model_score(dataset(graph, features, labels), model) + 0.1
    )


def test_weights_are_refused_or_flagged_where_they_cannot_be_used(caplog):
    data = communities(weights=np.linspace(1, 2, 900))
    with pytest.raises(nw.InputError, match="Max pooling can't use edge weights"):
        model_score(data, "sage-max")
    model_score(data, "mlp", 1)
    assert "weights play no part" in caplog.text


@pytest.mark.parametrize("pair", list(combinations(TRICKS, 2)), ids=" + ".join)
def test_any_two_tricks_learn_together(pair):
    recipe = PLAIN_GAT.set(TRICKS[pair[0]] | TRICKS[pair[1]])
    assert nw.evaluate(communities(signal=1.5), recipe, runs=1, epochs=20).test_mean > 0.8


@pytest.mark.parametrize("trick", sorted(TRICKS.keys() - {"correct and smooth"}))
def test_each_trick_has_an_effect(data, trick):
    plain, changed = (quick_fit(data, recipe).predict() for recipe in (PLAIN_GAT, PLAIN_GAT.set(TRICKS[trick])))
    assert not np.array_equal(probabilities(plain), probabilities(changed))


def test_tricks_at_zero_strength_reproduce_the_plain_run(data):
    on = PLAIN_GAT.set(TRICKS["reuse"] | TRICKS["flag"] | TRICKS["consistency"] | TRICKS["warm-up"])
    off = on.set({"label_input.rate": 0, "flag.step": 0, "consistency.weight": 0, "training.warmup": 0})
    assert_same_fit(quick_fit(data, PLAIN_GAT), quick_fit(data, off))


def test_flag_follows_its_formula(data):
    """One epoch of a linear model, against the three ascents written out."""
    recipe = nw.Recipe().set({"features.scale": "none", "flag.step": 0.5, "flag.biased": True})
    seen = []

    class Spy(torch.nn.Linear):
        def forward(self, graph, x):
            if self.training:
                seen.append(x)
            return super().forward(x)

    nw.fit(data, recipe, module=Spy(8, 3), epochs=1)
    steps = torch.ones(300, 1)
    steps[data.splits[0].train] = 0.5
    start = (seen[0].detach() - torch.from_numpy(data.features)) / steps
    assert len(seen) == 3
    assert 0.99 < start.abs().max() <= 1.00001
    for before, after in pairwise(seen):
        torch.testing.assert_close(after, before + steps * before.grad.sign())


@pytest.mark.parametrize("trick", ["reuse", "flag", "neighbor", "bfloat16"])
def test_sparse_features_learn_too(trick):
    data = communities(signal=2)
    sparse = replace(data, features=sp.csr_array(np.where(data.features > 1.2, data.features, 0)))
    assert nw.evaluate(sparse, PLAIN_GAT.set(TRICKS[trick]), runs=1, epochs=20).test_mean > 0.8


@pytest.mark.parametrize("name", ["gcn", "gat", "cs-gnn", "appnp", "label-propagation", "trees"])
def test_multilabel_data_gets_a_probability_for_each_label(name):
    base = communities(600, classes=4, signal=1.5)
    labels = np.stack([base.labels % 2, base.labels // 2, base.labels == 3], 1).astype(np.int8)
    recipe = nw.Recipe.load(name)
    settings = {"correct_and_smooth.enabled": True} if name == "gcn" else {}
    model = nw.fit(
        dataset(base.graph, base.features, labels), recipe, epochs=40 if recipe.trains else None, settings=settings
    )
    assert model.score.metric == "roc_auc"
    assert model.score.value > 0.75
    table = model.predict()
    np.testing.assert_array_equal(table["prediction"].str.contains("1"), table["p_1"] > 0.5)


def test_proteins_gat_learns_from_edge_features_alone():
    generator = np.random.default_rng(0)
    ends, values = generator.integers(600, size=(2, 3000)), generator.standard_normal((3000, 8))
    sums = np.zeros((600, 8))
    for end in ends:
        np.add.at(sums, end, values)
    labels = (sums @ generator.standard_normal((8, 5)) > 0).astype(np.int8)

    def score(features):
        data = dataset(nw.Graph.from_edges(*ends, 600, edge_features=features), np.ones((600, 1)), labels)
        return nw.evaluate(data, "proteins-gat", runs=1, epochs=6, settings={"model.width": 8}).test_mean

    assert score(values) > 0.85
    assert score(generator.permutation(values)) < 0.6


@pytest.mark.parametrize("name", ["gat", "cs-gnn"])
def test_attention_uses_edge_features_to_find_the_telling_edges(name):
    graph, labels = random_graph(600, 9000), np.arange(600) % 2
    telling = (labels[graph.indices] == labels[graph.destinations])[:, None] * 2.0 - 1
    features = 0.5 * labels[:, None] + np.random.default_rng(0).standard_normal((600, 4))
    data = dataset(nw.Graph(graph.indptr, graph.indices, edge_features=telling), features, labels)
    settings = {"features.edge_sums": False, "label_input.rate": 0, "training.weight_decay": 0}
    used, unused = (model_score(data, name, 80, **settings, **{"model.edge_features": on}) for on in (True, False))
    assert used > unused + 0.1


def test_side_information_reaches_cs_gnn():
    base = communities(signal=0, homophily=0)
    data = replace(base, features=np.hstack([base.features, np.eye(3, dtype=np.float32)[base.labels]]))
    model = nw.fit(data, "cs-gnn", epochs=150, settings={"model.side_columns": 3})
    assert (model.predictor.shape.inputs, model.predictor.shape.side_inputs) == (8, 3)
    assert model.score.value > 0.9


def only_labelled(data, nodes):
    labels = np.full_like(data.labels, UNLABELLED)
    labels[nodes] = data.labels[nodes]
    return replace(data, labels=labels, splits=())


def test_one_class_is_refused(data):
    with pytest.raises(nw.InputError, match="at least two"):
        nw.fit(only_labelled(data, np.arange(0, 300, 3)))


def test_a_class_with_one_node_trains_and_warns(data, caplog):
    model = quick_fit(only_labelled(data, [2, *range(0, 60, 3), *range(1, 60, 3)]), "gcn")
    assert "single labelled node" in caplog.text
    assert model.score.nodes == 41


def test_three_labels_give_a_marked_unscored_result(data, caplog):
    few = only_labelled(data, [0, 1, 2])
    model = quick_fit(few, "gcn")
    assert model.score is None
    assert "unscored" in caplog.text
    assert np.isfinite(probabilities(model.predict())).all()
    with pytest.raises(nw.InputError, match="too few"):
        nw.evaluate(few)


def test_early_stopping_keeps_the_best_epoch(data):
    model = nw.fit(data, "gcn", settings=SMALL | {"training.patience": 5})
    history, valid = model.predictor.history, data.splits[0].valid
    assert len(history.epochs) == history.best_epoch + 5
    shares = model.predictor.probabilities(data.graph, data.features, data.labels_of(data.splits[0].train), valid)
    assert (shares.argmax(1) == data.labels[valid]).mean() == max(epoch.valid_score for epoch in history.epochs)


def test_averaging_keeps_the_moving_mean_of_the_weights(data):
    def weights(epochs, averaging):
        settings = {"training.averaging": averaging, "training.select": "last"}
        return nw.fit(data, "logistic", epochs=epochs, settings=settings).predictor.state()[1][
            "weights.layers.0.weight"
        ]

    # The share that is kept is 0.1 after the first epoch, and then the setting's.
    expected = 0.15 * (0.1 * weights(1, 0) + 0.9 * weights(2, 0)) + 0.85 * weights(3, 0)
    np.testing.assert_allclose(weights(3, 0.15), expected, atol=1e-6)


def test_validation_may_skip_epochs(data):
    settings = {"training": {"epochs": 10, "validate_every": 4}}
    model = nw.fit(data, "logistic", settings=settings)
    assert [each.number for each in model.predictor.history.epochs if each.valid_loss] == [1, 4, 8, 10]
    assert "Learning curves" in model._repr_html_()


def test_epochs_means_exactly_that_many(data):
    assert len(nw.fit(data, "mlp", epochs=30, settings={"training.patience": 1}).predictor.history.epochs) == 30


def test_time_stops_training(data):
    history = nw.fit(data, "mlp", epochs=10**9, time=0.2).predictor.history
    assert history.seconds >= 0.2
    assert len(history.epochs) < 10**5


@pytest.mark.parametrize("name", ["gat", "cs-gnn", "products-gat"])
def test_a_stopped_fit_resumes_to_the_same_model(data, name, tmp_path, monkeypatch):
    monkeypatch.setattr("nodewise.training.state._CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("nodewise.training.state._CHECKPOINT_SHARE", 1e9)
    recipe, numbers = nw.Recipe.load(name).set({"training.plateau": 1, "training.averaging": 0.5}), []

    def stop_after_two(title, epoch):
        numbers.append(epoch.number)
        if numbers == [1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        quick_fit(data, recipe, 4, checkpoints=tmp_path, progress=stop_after_two)
    resumed = quick_fit(data, recipe, 4, checkpoints=tmp_path, progress=stop_after_two)
    assert numbers == [1, 2, 3, 4]
    assert not list(tmp_path.iterdir())
    assert_same_fit(resumed, quick_fit(data, recipe, 4))


def test_a_job_that_cannot_fit_is_refused_at_once(data):
    with pytest.raises(nw.InputError, match=r"needs about [\d,.]+ GiB.*model.width"):
        nw.fit(data, "gat", settings={"model.width": 60000, "model.heads": 200})
    with pytest.raises(nw.InputError, match=r"--memory allows 0\.1 GiB"):
        nw.fit(data, memory=0.1)


class Own(torch.nn.Module):
    def __init__(self, inputs):
        super().__init__()
        self.first, self.second = nw.nn.GCNConv(inputs, 16), nw.nn.SAGEConv(16, 3)

    def forward(self, graph, x):
        return self.second(graph, self.first(graph, x).relu())


def test_a_users_own_module_trains_saves_and_loads(data, tmp_path):
    module = Own(8 + 3)
    before = module.first.weight.clone()
    model = nw.fit(data, module=module, epochs=60, settings={"label_input.rate": 0.5})
    assert model.score.value > 0.7
    assert torch.equal(module.first.weight, before)
    model.save(tmp_path)
    assert_same_fit(model, nw.Model.load(tmp_path, module=Own(11)))
    with pytest.raises(nw.InputError, match="module="):
        nw.Model.load(tmp_path)


@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop"])
def test_optimizers_and_warm_up_match_pytorchs(data, name):
    training = {"optimizer": name.lower(), "weight_decay": 0.1, "warmup": 3, "select": "loss"}
    module, train = Own(8), data.splits[0].train
    recipe = nw.Recipe().set({"training": training, "features.scale": "none"})
    losses = [epoch.train_loss for epoch in nw.fit(data, recipe, module=module, epochs=6).predictor.history.epochs]
    optimizer = getattr(torch.optim, name)(module.parameters(), weight_decay=0.1)
    for epoch, found in enumerate(losses, 1):
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, epoch / 3)
        logits = module(data.graph, torch.from_numpy(data.features))[train]
        loss = torch.nn.functional.cross_entropy(logits, torch.from_numpy(data.labels[train]))
        assert found == pytest.approx(loss.item(), rel=1e-4)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
