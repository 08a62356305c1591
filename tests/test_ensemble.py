from dataclasses import replace

import numpy as np
import pytest
from planted import communities, probabilities
from scipy.special import softmax

import nodewise as nw
from nodewise import metrics
from nodewise.dataset import Split
from nodewise.recipes import Member

TWO = """
[[members]]
extends = "logistic"
weight = 3
training.epochs = 30

[[members]]
extends = "trees"
training.epochs = 30
"""


def ensemble(*names, **settings):
    return nw.Recipe().with_members(Member(nw.Recipe.load(name)) for name in names).set(settings)


def on_test(model, data):
    split = data.splits[0]
    return model.predictor.probabilities(data.graph, data.features, data.labels_of(split.train), split.test)


def test_an_ensemble_is_the_weighted_mean_of_its_members_logits(tmp_path):
    data = communities()
    (tmp_path / "two.toml").write_text(TWO)
    recipe = nw.Recipe.load(tmp_path / "two.toml").set({"ensemble": {"tune": False, "temperature": 2}})
    first, second = (np.log(on_test(nw.fit(data, each.recipe, seed=4), data)) for each in recipe.members)
    expected = softmax((0.75 * first + 0.25 * second) / 2, axis=1)
    np.testing.assert_allclose(on_test(nw.fit(data, recipe, seed=4), data), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TWO.replace("weight = 3", "weight = 0"), "Member 1: A member's weight must be a number above 0"),
        (TWO.replace('"trees"', '"trees"\nmodel.heads = 2'), "Member 2: model.heads = 2 has no effect"),
        ('[[members]]\nextends = "auto"', "can't have model.kind = auto"),
        ("members = [1]", r"must be a \[\[members\]\] table"),
        ('model.kind = "ensemble"', "give both or neither"),
        ("loss.kind = 'loge'" + TWO, "no effect on model.kind = ensemble"),
    ],
)
def test_a_bad_ensemble_is_refused(text, message, tmp_path):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(nw.InputError, match=message):
        nw.Recipe.load(tmp_path / "bad.toml")


def test_a_failing_member_is_named():
    wild = nw.Recipe.load("mlp").set({"training.learning_rate": 1e30})
    with pytest.raises(nw.InputError, match=r"Member 2, mlp: .*NaN"):
        nw.fit(communities(), nw.Recipe().with_members([Member(nw.Recipe.load("logistic")), Member(wild)]), epochs=5)


def test_calibration_mends_a_timid_model():
    data = communities(6000)
    alone, calibrated = (nw.fit(data, recipe) for recipe in ("label-propagation", ensemble("label-propagation")))
    errors = [
        metrics.calibration_error(data.labels[data.splits[0].test], on_test(m, data)) for m in (alone, calibrated)
    ]
    assert errors[0] > 0.15
    assert errors[1] < 0.03


def test_class_offsets_come_only_with_a_shift_in_the_shares():
    data = communities(6000, classes=2, signal=1.0)
    split = data.splits[0]
    thinned = [nodes[(data.labels[nodes] == 0) | (nodes % 10 == 1)] for nodes in (split.valid, split.test)]
    shifted = replace(data, splits=(Split(split.train, *thinned),))
    options = {"epochs": 100, "metric": "accuracy"}
    assert "offsets" not in nw.fit(data, ensemble("logistic"), **options).predictor.choices
    plain, moved = (nw.fit(shifted, recipe, **options).score.value for recipe in ("logistic", ensemble("logistic")))
    assert moved > plain + 0.05


def test_the_decision_rule_follows_the_metric_and_leaves_the_probabilities():
    data = communities(4000, classes=10, signal=1.3)
    data = replace(data, labels=(data.labels == 0).astype(int), classes=("common", "rare"))
    recipe = nw.Recipe().with_members([Member(nw.Recipe.load("logistic").set({"training.select": "last"}))])
    by_accuracy, by_f1 = (nw.fit(data, recipe, epochs=300, metric=metric) for metric in ("accuracy", "macro_f1"))
    first, second = by_accuracy.predict(), by_f1.predict()
    np.testing.assert_array_equal(probabilities(first), probabilities(second))
    np.testing.assert_array_equal(first["prediction"] == "rare", first["p_rare"] > 0.5)
    assert by_f1.breakdown.classes[1].f1.value > by_accuracy.breakdown.classes[1].f1.value + 0.03
    np.testing.assert_array_equal(
        second["confidence"], second["p_rare"].where(second["prediction"] == "rare", second["p_common"])
    )


@pytest.mark.parametrize(("homophily", "kept"), [(0.9, True), (0.0, False)])
def test_correct_and_smooth_is_kept_only_where_it_wins(homophily, kept, tmp_path):
    data = communities(900, homophily=homophily)
    model = nw.fit(data, ensemble("logistic", **{"correct_and_smooth.enabled": True}), epochs=50)
    assert ("smoothing" in model.predictor.choices) == (model.score.value > 0.8) == kept
    model.save(tmp_path)
    np.testing.assert_array_equal(probabilities(nw.Model.load(tmp_path).predict()), probabilities(model.predict()))
