import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from planted import SMALL, assert_same_fit, communities, probabilities, run_in_new_process, tables

import nodewise as nw
from nodewise.io import extend

NEW_NODE = pd.DataFrame({"colour": ["red"], "y": [0.3], "id": ["fresh"], "x": [2.0]})
NEW_EDGE = pd.DataFrame({"source": ["fresh"], "target": ["n200"]})
RECIPES = ["gcn", "gat", "cs-gnn", "appnp", "label-propagation", "graphwave", "deepwalk", "trees", "auto"]


def fitted(name="gcn", settings=None):
    nodes, edges = tables(labelled=0.5)
    recipe = nw.Recipe.load(name).set_usable(SMALL | {"search.candidates": 5})
    options = {"epochs": 15, "settings": settings} if recipe.trains else {}
    return nw.fit(nw.load(nodes, edges=edges, label="kind"), recipe, split="60/20/20", **options)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def model():
    return fitted()


def test_predictions_have_the_documented_columns(model):
    nodes, edges = tables(labelled=0.5)
    table = model.predict()
    assert list(table)[:7] == ["id", "prediction", "confidence", "known_label", "p_ant", "p_bee", "p_cow"]
    assert table["id"].tolist() == nodes["id"].tolist()
    assert table["prediction"][:120].tolist() == table["known_label"][:120].tolist() == nodes["kind"][:120].tolist()
    assert table["known_label"][120:].isna().all()
    np.testing.assert_array_equal(table["confidence"], probabilities(table).max(1))
    neighbours = [*edges.query("source == 'n200'")["target"], *edges.query("target == 'n200'")["source"]]
    kinds = nodes.set_index("id")["kind"][neighbours]
    assert [table[f"neighbours_{kind}"][200] for kind in model.classes] == [
        sum(kinds == kind) for kind in model.classes
    ]


@pytest.mark.parametrize("name", RECIPES)
def test_a_saved_model_is_the_same_model(name, tmp_path):
    model = fitted(name)
    model.save(tmp_path)
    loaded = nw.Model.load(tmp_path)
    assert_same_fit(model, loaded)
    assert (loaded.score, loaded.recipe, loaded.leaderboard) == (model.score, model.recipe, model.leaderboard)


def test_correct_and_smooth_and_edge_features_are_saved(tmp_path):
    data = communities(directed=True, weights=np.linspace(1, 2, 900), edge_features=np.linspace(0, 1, 900)[:, None])
    model = nw.fit(data, "gat", epochs=2, settings={"correct_and_smooth.enabled": True})
    model.save(tmp_path)
    assert model.predictor.choices
    assert_same_fit(model, nw.Model.load(tmp_path))


def test_a_new_node_in_a_new_process_scores_as_in_the_merged_graph(model, tmp_path):
    model.save(tmp_path / "result")
    NEW_NODE.to_csv(tmp_path / "node.csv", index=False)
    NEW_EDGE.to_csv(tmp_path / "edge.csv", index=False)
    additions = "--nodes", tmp_path / "node.csv", "--edges", tmp_path / "edge.csv"
    done = run_in_new_process("predict", tmp_path / "result", *additions, "--out", tmp_path / "new.parquet")
    assert done.returncode == 0, done.stderr
    written = pd.read_parquet(tmp_path / "new.parquet")
    assert written["id"].tolist() == ["fresh"]
    np.testing.assert_allclose(probabilities(written), whole_graph(model, NEW_NODE, NEW_EDGE)[-1:], atol=1e-5)


def whole_graph(model, nodes=None, edges=None):
    merged, _ = extend(model.data, nodes=nodes, edges=edges)
    return probabilities(nw.Model(**vars(model) | {"data": merged}).predict())


@pytest.mark.parametrize(
    ("name", "settings"), [*((name, {}) for name in RECIPES), ("gat", {"label_input.reuse": 1, "model.layers": 2})]
)
def test_a_neighbourhood_gives_what_the_whole_graph_gives(name, settings):
    model = fitted(name, settings)
    expected = whole_graph(model, NEW_NODE, NEW_EDGE)
    np.testing.assert_allclose(probabilities(model.predict(NEW_NODE, NEW_EDGE)), expected[-1:], atol=1e-5)
    np.testing.assert_allclose(whole_graph(model, NEW_NODE)[:-1], probabilities(model.predict()), atol=1e-6)


def test_a_node_without_edges_is_flagged_and_changes_nothing(model):
    table = model.predict(NEW_NODE)
    assert table["no_label_reaches"].tolist() == [True]
    assert table.attrs["changed"] == []


def test_unseen_values_are_reported(model, caplog):
    caplog.set_level("INFO", "nodewise")
    table = model.predict(NEW_NODE.assign(colour="mauve", x=1e4))
    assert "mauve" in caplog.text
    assert np.isfinite(probabilities(table)).all()


def test_changed_predictions_are_listed(model):
    edges = pd.DataFrame(
        [(f"n{ant}", f"n{node}") for ant in range(0, 60, 3) for node in range(200, 210)], columns=["source", "target"]
    )
    before, after = model.predict(), model.predict(edges=edges)
    differ = before["prediction"] != after["prediction"]
    assert differ.any()
    expected = zip(before["id"][differ], before["prediction"][differ], after["prediction"][differ], strict=True)
    assert after.attrs["changed"] == list(expected)


def test_a_new_label_is_used(model):
    row = tables()[0].iloc[[200]].assign(kind="ant")
    table = model.predict(row)
    assert table[["id", "prediction", "known_label"]].to_numpy().tolist() == [["n200", "ant", "ant"]]


def test_formulas_stay_text_in_csv_and_exact_elsewhere(tmp_path, caplog, cli):
    ids = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "<script>", "@alice", "-5", "007", "7", "NA", "null", "Zoë Ann"]
    nodes = pd.DataFrame({"id": ids, "kind": ["=1+1", "<script>"] * 6})
    model = nw.fit(nw.load(nodes, edges=pd.DataFrame({"source": ids[1:], "target": ids[:-1]}), label="kind"), epochs=1)
    model.save(tmp_path)
    written = pd.read_csv(tmp_path / "predictions.csv", dtype=str, keep_default_na=False)
    assert written["id"].tolist() == [f"'{each}" for each in ids[:4]] + ids[4:]
    assert set(written["prediction"]) == set(written["known_label"]) == {"'=1+1", "<script>"}
    assert "leading apostrophe" in caplog.text
    cli("predict", tmp_path, "--out", tmp_path / "exact.parquet")
    assert pd.read_parquet(tmp_path / "exact.parquet")["id"].tolist() == model.predict()["id"].tolist() == ids


def test_a_full_disk_leaves_the_earlier_result_whole(model, tmp_path, monkeypatch):
    fitted("mlp").save(tmp_path / "old")
    before = contents(tmp_path)

    def full(*_, **__):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr("pyarrow.csv.write_csv", full)
    for name in "old", "new":
        with pytest.raises(OSError, match="space"):
            model.save(tmp_path / name)
    assert contents(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_saving_keeps_other_files_and_refuses_a_foreign_folder(model, tmp_path):
    model.save(tmp_path / "result")
    (tmp_path / "result/notes.txt").write_text("mine")
    model.save(tmp_path / "result")
    assert (tmp_path / "result/notes.txt").read_text() == "mine"
    with pytest.raises(nw.InputError, match="didn't write"):
        model.save(tmp_path)


@pytest.mark.parametrize(
    "damage", [lambda raw: raw[: len(raw) // 2], lambda raw: raw[:-9] + b"123456789", lambda raw: b""]
)
def test_a_damaged_model_is_refused(model, tmp_path, damage):
    model.save(tmp_path)
    path = tmp_path / "model/model.safetensors"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(nw.InputError, match="damaged"):
        nw.Model.load(tmp_path)


def test_a_newer_model_is_refused(model, tmp_path):
    model.save(tmp_path)
    path = tmp_path / "model/model.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load(path.read_bytes()), path, {"format_version": "99"})
    with pytest.raises(nw.InputError, match=r"format version 99.*Upgrade"):
        nw.Model.load(tmp_path)


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent / "saved_models").glob("*/*")), ids=lambda path: path.name
)
def test_every_format_version_still_opens(folder):
    model = nw.Model.load(folder)
    expected = pd.read_csv(folder / "predictions.csv")
    assert model.predict()["prediction"].tolist() == expected["prediction"].tolist()
    np.testing.assert_allclose(probabilities(model.predict()), probabilities(expected), atol=1e-4)
    assert model.predict(NEW_NODE, NEW_EDGE.assign(target="n1"))["id"].tolist() == ["fresh"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    fitted().save("~/result")
    nw.Model.load("~/result").write_predictions("~/again.csv")
    assert (home / "again.csv").read_bytes() == (home / "result/predictions.csv").read_bytes()
    assert nw.Recipe.load("~/result/recipe.toml").model.kind == "gcn"
    assert list(tmp_path.iterdir()) == [home]
