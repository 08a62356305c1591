from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics
from planted import SMALL, communities, tables

import nodewise as nw
from nodewise import metrics
from nodewise.evaluation import splits


def test_multilabel_roc_auc_is_the_mean_over_labels_that_have_both_values():
    generator = np.random.default_rng(0)
    labels, shares = generator.integers(2, size=(50, 4)), generator.random((50, 4)).round(1)
    labels[:, 2] = 0

    def ranked_pairs(column):
        gaps = shares[labels[:, column] == 1, column, None] - shares[labels[:, column] == 0, column]
        return np.mean((gaps > 0) + (gaps == 0) / 2)

    assert metrics.score("roc_auc", labels, shares) == pytest.approx(
        np.mean([ranked_pairs(each) for each in (0, 1, 3)])
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_metrics_agree_with_scikit_learn(classes):
    generator = np.random.default_rng(classes)
    labels, shares = generator.integers(classes, size=200), generator.dirichlet(np.ones(classes), 200)
    labels[:40] = 0  # Of two classes, the second is then the rarer.
    ranked = shares[:, 1] if classes == 2 else shares
    expected = {
        "accuracy": sklearn.metrics.accuracy_score(labels, shares.argmax(1)),
        "micro_f1": sklearn.metrics.f1_score(labels, shares.argmax(1), average="micro"),
        "macro_f1": sklearn.metrics.f1_score(labels, shares.argmax(1), average="macro"),
        "roc_auc": sklearn.metrics.roc_auc_score(labels, ranked, multi_class="ovr"),
        "average_precision": sklearn.metrics.average_precision_score(labels, ranked),
    }
    for metric, value in expected.items():
        assert metrics.score(metric, labels, shares) == pytest.approx(value)
        low, high = metrics.score_interval(metric, labels, shares)
        assert low < value < high


@pytest.mark.parametrize("metric", ["macro_f1", "micro_f1"])
@pytest.mark.parametrize("multilabel", [False, True])
def test_f1_treats_absent_classes_as_scikit_learn_does(metric, multilabel):
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=(60, 5)) * [1, 1, 0, 1, 0] if multilabel else generator.integers(3, size=60)
    shares = generator.random((60, 5)) * [1, 0, 1, 1, 0]
    predicted = shares > 0.5 if multilabel else shares.argmax(1)
    expected = sklearn.metrics.f1_score(labels, predicted, average=metric[:5], zero_division=0)
    assert metrics.score(metric, labels, shares) == pytest.approx(expected)


def test_the_calibration_error_is_the_gap_between_confidence_and_accuracy():
    labels = np.repeat([0, 1, 1, 0], [7, 3, 6, 4])
    shares = np.repeat([[0.9, 0.1], [0.45, 0.55]], 10, axis=0)
    assert metrics.calibration_error(labels, shares) == pytest.approx((0.2 + 0.05) / 2)


@pytest.mark.parametrize(
    ("counts", "metric"),
    [
        ([55, 45], "accuracy"),
        ([50, 30, 10], "accuracy"),
        ([78, 22], "roc_auc"),
        ([99, 1], "average_precision"),
        ([80, 16, 4], "macro_f1"),
        ([40, 40, 3], "macro_f1"),
        ([30, *[1] * 30], "accuracy"),
    ],
)
def test_the_default_metric_follows_the_imbalance(counts, metric, caplog):
    caplog.set_level("INFO", "nodewise")
    labels = np.repeat(np.arange(len(counts)), np.multiply(counts, 10))
    data = replace(communities(len(labels)), labels=labels, classes=tuple(range(len(counts))), splits=())
    assert nw.evaluate(data, "logistic", epochs=1, runs=1).metric == metric
    assert (f"the metric is {metric}" in caplog.text) == (metric != "accuracy")


def test_the_accuracy_interval_is_wilsons():
    expected = scipy.stats.binomtest(7, 9).proportion_ci(method="wilson")
    assert metrics.proportion_interval(7, 9) == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seed", range(5))
def test_splits_are_disjoint_whole_and_stratified(seed):
    data = communities(900)
    data = replace(data, labels=np.random.default_rng(seed).choice(3, 900, p=[0.8, 0.16, 0.04]))
    split = splits.random_split(data, (0.7, 0.15, 0.15), seed, stratified=True)
    assert sorted(np.concatenate([split.train, split.valid, split.test])) == list(range(900))
    assert np.abs(np.bincount(data.labels[split.test]) - 0.15 * np.bincount(data.labels)).max() <= 1.5
    folds = splits.folds(data, data.labelled, 5, seed)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(900))
    for fold in folds:
        assert sorted(np.concatenate([fold.train, fold.valid, fold.test])) == list(range(900))
        assert np.abs(np.bincount(data.labels[fold.test]) - np.bincount(data.labels) / 5).max() < 1


@pytest.mark.parametrize(("nodes", "method", "scored"), [(90, "cross-validation", 90), (600, "stratified", 90)])
def test_fit_scores_on_held_out_labels_then_uses_them_all(nodes, method, scored):
    table, edges = tables(nodes)
    titles = []
    data = nw.load(table, edges=edges, label="kind")
    model = nw.fit(data, "gcn", epochs=20, settings=SMALL, progress=lambda title, epoch: titles.append(title))
    score = model.score
    assert method in score.method
    assert score.nodes == scored
    assert score.baseline == pytest.approx(1 / 3, abs=0.03)
    assert score.baseline < score.low < score.value <= score.high
    assert titles[-1] == "Training on all labels"
    assert model.predict()["known_label"].tolist() == table["kind"].tolist()


def test_the_held_out_score_is_at_chance_on_random_labels():
    table, edges = tables(450)
    table["kind"] = np.random.default_rng(0).permutation(table["kind"])
    score = nw.fit(nw.load(table, edges=edges, label="kind"), "gcn", epochs=30, settings=SMALL).score
    assert score.low < 1 / 3 < score.high


def test_test_labels_count_as_unknown():
    data = communities()
    table = nw.fit(data, epochs=2).predict()
    np.testing.assert_array_equal(np.flatnonzero(table["known_label"].isna()), data.splits[0].test)


def test_runs_take_seeds_and_splits_in_turn():
    data = communities()
    data = replace(data, splits=(*data.splits, *communities(seed=1).splits))
    result = nw.evaluate(data, "mlp", runs=3, epochs=5, seed=10)
    assert [(run.seed, run.split) for run in result.runs] == [(10, 0), (11, 1), (12, 0)]
    assert result.runs[2].test == nw.evaluate(data, "mlp", runs=1, epochs=5, seed=12).test_mean


@pytest.mark.parametrize("split", ["70/30", "70/20/20", "100/0/0", "part"])
def test_a_bad_split_is_refused(split):
    with pytest.raises(nw.InputError, match="70/10/20"):
        nw.evaluate(communities(), split=split)


@pytest.mark.parametrize("metric", ["roc_auc", "average_precision"])
def test_ranking_metrics_treat_ties_as_scikit_learn_does(metric):
    generator = np.random.default_rng(0)
    labels, shares = generator.integers(2, size=(80, 3)), generator.random((80, 3)).round(1)
    assert metrics.score(metric, labels, shares) == pytest.approx(
        getattr(sklearn.metrics, f"{metric}_score")(labels, shares)
    )


def test_a_split_by_time_scores_the_newest_and_then_uses_them():
    table, edges = tables(200)
    table["seen"] = np.datetime64("2024-01-01") + np.arange(200)
    model = nw.fit(nw.load(table, edges=edges, label="kind", split="seen"), epochs=2)
    assert (model.score.nodes, model.score.method) == (40, "the newest by time")
    assert model.predict()["known_label"].notna().all()


def test_marked_test_nodes_stay_unknown_and_unmarked_labels_are_known():
    table, edges = tables(200)
    table["part"] = np.repeat(["train", "valid", "test", None], 50)
    model = nw.fit(nw.load(table, edges=edges, label="kind", split="part"), epochs=2)
    np.testing.assert_array_equal(model.predict()["known_label"].isna(), table["part"] == "test")


def test_average_precision_ranks_the_rarer_class():
    labels, shares = (np.arange(100) >= 5).astype(int), np.full((100, 2), 0.5)
    assert metrics.score("average_precision", labels, shares) == pytest.approx(0.05)
    assert metrics.score("average_precision", 1 - labels, shares) == pytest.approx(0.05)


def test_a_flawless_score_on_few_nodes_has_a_wide_interval():
    labels = np.arange(12) % 2
    low, high = metrics.score_interval("macro_f1", labels, np.eye(2)[labels])
    assert (round(low, 2), high) == (0.61, pytest.approx(1))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("recipe", ["mlp", "label-propagation"])
def test_a_handful_of_positives_can_still_be_ranked(recipe, seed):
    data = replace(communities(600), labels=(np.arange(600) < 4).astype(int), classes=("fine", "fraud"), splits=())
    assert nw.fit(data, recipe, metric="roc_auc", epochs=2, seed=seed).score.nodes == 600


def test_evaluate_keeps_a_rare_class_in_every_part():
    data = replace(communities(), labels=(np.arange(300) < 12).astype(int), classes=(0, 1), splits=())
    assert len(nw.evaluate(data, "mlp", metric="roc_auc", epochs=1, runs=10).runs) == 10


def test_test_nodes_of_one_class_give_an_unscored_model(tmp_path):
    data = communities(classes=2)
    data.labels[data.splits[0].test] = 0
    model = nw.fit(data, metric="roc_auc", epochs=2)
    model.save(tmp_path)
    assert model.score is None


def test_an_unknown_metric_is_refused():
    with pytest.raises(nw.InputError, match="no metric 'f1'"):
        metrics.score("f1", np.array([0, 1]), np.eye(2))
