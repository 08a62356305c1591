import numpy as np
import pytest
from planted import dataset, random_graph

import nodewise as nw
from nodewise.recipes import recipe_names

CORA, CITESEER, ARXIV = (1433, 7), (3703, 6), (128, 40)


def parameters(name, features, labels, **graph_options):
    data = dataset(random_graph(len(labels), 300, **graph_options), np.ones((len(labels), features)), labels)
    return nw.evaluate(data, name, runs=1, epochs=1).parameters


@pytest.mark.parametrize(
    ("name", "shape", "count"),
    [
        ("cora-gcn", CORA, 46_119),
        ("citeseer-gcn", CITESEER, 118_726),
        ("cora-gat", CORA, 92_373),
        ("citeseer-gat", CITESEER, 237_586),
        ("cora-mlp", CORA, 368_903),
        ("arxiv-gcn", ARXIV, 238_632),
        ("arxiv-gat", ARXIV, 1_441_580),
        ("arxiv-gat-reuse", ARXIV, 1_441_580),
        ("products-gat", (100, 47), 1_045_967),
    ],
)
def test_parameter_counts_are_the_published_ones(name, shape, count):
    assert parameters(name, shape[0], np.arange(141) % shape[1]) == count


def test_proteins_gat_has_about_the_published_size():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=(100, 112), dtype=np.int8)
    assert 2.4e6 < parameters("proteins-gat", 1, labels, edge_features=generator.random((300, 8))) < 2.6e6


@pytest.mark.parametrize("name", recipe_names())
def test_a_recipe_round_trips_through_toml(name, tmp_path):
    recipe = nw.Recipe.load(name)
    (tmp_path / "mine.toml").write_text("\ufeff" + recipe.to_toml(), encoding="utf-8", newline="\r\n")
    assert nw.Recipe.load(tmp_path / "mine.toml") == recipe


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.widht": 3}, "Did you mean model.width"),
        ({"epochs": 3}, "Did you mean search.epochs or training.epochs"),
        ({"model.heads": 4}, "no effect on model.kind = gcn"),
        ({"dropout.attention": 0.1}, "no effect on model.kind = gcn"),
        ({"label_input.rate": 0, "label_input.reuse": 1}, "no effect while label_input.rate = 0"),
        ({"model.layers": 1, "model.width": 9}, "no effect with 0 hidden layers"),
        ({"model.layers": 2, "model.residual": True}, "no effect with 1 hidden layers"),
        ({"sampler.fanout": 3}, "no effect while sampler.kind"),
        ({"loss.kind": "hinge"}, "one of logistic, loge, savage"),
        ({"dropout.hidden": 1}, "below 1"),
        ({"dropout.hidden": float("nan")}, "below 1"),
        ({"model.layers": 2.5}, "whole number"),
        ({"model.skip": "yes"}, "true or false"),
    ],
)
def test_a_setting_is_used_or_refused(settings, message):
    with pytest.raises(nw.InputError, match=message):
        nw.Recipe.load("gcn").set(settings)


def test_a_changed_recipe_no_longer_claims_the_published_score():
    recipe = nw.Recipe.load("cora-gcn")
    assert recipe.set({"training.seed": 4}).published == "82.60"
    assert not recipe.set({"loss.kind": "savage"}).published


def test_a_file_may_extend_a_named_recipe(tmp_path):
    (tmp_path / "deep.toml").write_text('extends = "gat"\nmodel.layers = 5')
    recipe = nw.Recipe.load(tmp_path / "deep.toml")
    assert (recipe.name, recipe.model.layers, recipe.model.heads) == ("deep", 5, 4)


def test_a_change_resets_what_it_leaves_unusable():
    plain = nw.Recipe.load("gat").set({"model.kind": "mlp"})
    assert (plain.model.heads, plain.model.skip, plain.dropout.attention, plain.model.norm) == (1, False, 0, "batch")
    assert not nw.Recipe.load("label-propagation").set({"propagation.alpha": 0.9}).propagation.tune


def test_a_change_of_kind_resets_a_residual_that_needed_the_linear_output():
    recipe = nw.Recipe.load("sage").set({"model": {"layers": 2, "output": "linear", "residual": True}})
    assert not recipe.set({"model.kind": "mlp"}).model.residual
