import os
import re
import signal
import subprocess
import time
from dataclasses import asdict, replace
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from planted import (
    assert_same_fit,
    command,
    communities,
    dataset,
    probabilities,
    random_graph,
    tables,
    timeless,
    write_tables,
)

import nodewise as nw
from nodewise import metrics
from nodewise.dataset import UNLABELLED, Split


def auto(data, candidates=4, **options):
    return nw.fit(data, settings={"search.candidates": candidates}, **options)


def unsplit(graph, features, labels, known):
    return replace(dataset(graph, features, labels), labels=np.where(known, labels, UNLABELLED), splits=())


@pytest.fixture(scope="module")
def data():
    return communities(450)


@pytest.fixture(scope="module")
def model(data):
    return auto(data, 16)


def test_the_ensemble_beats_the_features_and_says_that_the_graph_helps(model):
    board = model.leaderboard
    scores = [entry.score for entry in board.entries]
    assert len(scores) == 16
    assert scores == sorted(scores, reverse=True)
    assert sum(entry.weight for entry in board.entries) == pytest.approx(1)
    assert {each.name for each in board.entries if each.weight} == {each.recipe.name for each in model.recipe.members}
    assert model.score.value > 0.85 > max(each.score for each in board.entries if not each.uses_graph)
    assert "The graph helps" in str(board)
    assert board.to_frame()["name"].tolist() == [entry.name for entry in board.entries]
    assert board.entries[0].name in model._repr_html_()


def test_every_family_is_tried_weak_ones_stop_and_the_rest_is_tuning(model):
    entries = model.leaderboard.entries
    kinds = {"mlp", "label-propagation", "trees", "gcn", "sage", "gat", "cs-gnn", "appnp"}
    assert {entry.recipe.model.kind for entry in entries} == kinds
    assert any(entry.note == "stopped as weak" and entry.epochs == 40 for entry in entries)
    assert any(re.search(r"-\d+$", entry.name) for entry in entries)


def test_neither_test_labels_nor_cores_change_a_counted_search(data, model):
    labels, test = data.labels.copy(), data.splits[0].test
    labels[test] = np.random.default_rng(0).choice(3, len(test), p=[0.98, 0.01, 0.01])
    other = auto(replace(data, labels=labels), 16, threads=1)
    assert_same_fit(model, other)
    assert timeless(asdict(model.leaderboard)) == timeless(asdict(other.leaderboard))
    assert model.recipe == other.recipe


@pytest.mark.parametrize(("nodes", "split"), [(240, "60/20/20"), (90, None)], ids=["held out", "cross-validated"])
def test_the_written_recipe_trains_the_same_ensemble(nodes, split, tmp_path):
    table, edges = tables(nodes, labelled=0.6)
    data = nw.load(table, edges=edges, label="kind")
    first = auto(data, epochs=12, split=split, seed=5)
    first.save(tmp_path)
    again = nw.fit(data, tmp_path / "recipe.toml", split=split)
    pd.testing.assert_frame_equal(again.predict(), first.predict(), check_exact=True)
    assert again.leaderboard is None


def test_the_recipe_of_a_given_split_trains_the_same_ensemble(data, model):
    pd.testing.assert_frame_equal(nw.fit(data, model.recipe).predict(), model.predict(), check_exact=True)


def test_a_graph_that_does_not_help_is_left_out():
    features = np.random.default_rng(0).standard_normal((800, 4))
    labels = (features[:, 0] + 0.5 * np.random.default_rng(1).standard_normal(800) > 0).astype(int)
    model = auto(dataset(random_graph(800, 3000), features, labels), 6)
    assert model.leaderboard.graph_helps is False
    assert "doesn't help" in str(model.leaderboard)
    rewired = model.predict(edges=pd.DataFrame({"source": np.arange(400), "target": np.arange(400, 800)}))
    np.testing.assert_array_equal(probabilities(rewired), probabilities(model.predict()))


def test_neighbours_that_always_differ_help():
    sources, targets = np.random.default_rng(0).integers(200, size=(2, 1200))
    graph = nw.Graph.from_edges(sources, 200 + targets, 400)
    model = auto(dataset(graph, np.random.default_rng(1).random((400, 3)), np.arange(400) // 200), 3)
    assert model.leaderboard.graph_helps
    assert model.score.value > 0.95


def test_multilabel_data_gets_its_rare_labels_predicted():
    base = communities(900, classes=3, signal=1.0)
    rare = (base.labels == 0) & (np.random.default_rng(0).random(900) < 0.3)
    data = dataset(base.graph, base.features, np.column_stack([base.labels == 1, rare]).astype(np.int8))
    model = auto(data)
    assert model.score.value > 0.85
    assert model.breakdown.classes[1].recall.value > 0.5


def test_without_validation_labels_the_diagnosis_chooses(data):
    model = nw.fit(unsplit(data.graph, data.features, data.labels, np.arange(450) < 6))
    assert (model.score, model.leaderboard, len(model.recipe.members)) == (None, None, 1)
    assert (model.predict()["prediction"] == data.labels).mean() > 0.45


@pytest.mark.clocked
def test_the_default_budget_is_printed_and_not_all_spent(cli, tmp_path):
    nodes, edges = tables(120)
    nodes["x"] = nodes["kind"].factorize()[0] + 0.1 * nodes["y"].abs()
    done = cli("evaluate", *write_tables(tmp_path, nodes, edges), "--runs", 1)
    assert "The time budget is 30 s a run" in done.err
    assert "more had stopped helping" in done.err


@pytest.mark.clocked
def test_the_time_budget_is_kept():
    data = replace(communities(6000), splits=())
    nw.fit(communities(), epochs=1)  # The first fit of all also compiles the kernels.
    started = time.perf_counter()
    model = nw.fit(data, time=8)
    assert time.perf_counter() - started < 8.8
    assert model.score.value > 0.8


@pytest.mark.skipif(os.name != "posix", reason="it signals a process group")
@pytest.mark.clocked
def test_ctrl_c_keeps_the_best_so_far(tmp_path):
    arguments = command("fit", *write_tables(tmp_path, *tables(6000)), "--time", 600, "--out", tmp_path / "out")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A suite in the background inherits "ignore".
    with subprocess.Popen(arguments, start_new_session=True, preexec_fn=listen, **pipes) as process:
        next(line for line in process.stderr if line.startswith("Searching"))
        time.sleep(2)
        os.killpg(process.pid, signal.SIGINT)  # As a terminal does, to the workers too.
        printed, messages = process.communicate(timeout=60)
    assert process.returncode == 0, messages
    assert "it was interrupted" in printed
    assert "keeping the best model so far" in messages
    assert "Traceback" not in messages
    assert nw.Model.load(tmp_path / "out").score.value > 0.6


def test_the_other_frauds_of_a_clique_rank_first_and_are_predicted():
    generator = np.random.default_rng(0)
    ordinary = generator.integers(990, size=(2, 3000))
    clique = np.transpose(list(combinations(range(990, 1000), 2)))
    bridges = [np.arange(990, 1000), generator.integers(990, size=10)]
    graph = nw.Graph.from_edges(*np.hstack([ordinary, clique, bridges]), 1000)
    labels, known = (np.arange(1000) >= 990).astype(int), np.arange(1000) % 2 == 0
    model = auto(unsplit(graph, generator.standard_normal((1000, 4)), labels, known))
    unknown = model.predict()[~known]
    assert model.score.metric == "average_precision"
    assert (
        set(unknown.nlargest(5, "p_1")["id"]) == set(unknown.query("prediction == 1")["id"]) == {*range(991, 1000, 2)}
    )


def test_a_small_class_that_smoothing_would_erase_is_predicted_with_its_recall(cli, tmp_path):
    generator = np.random.default_rng(0)
    labels = generator.permutation(np.repeat([0, 1, 2], [1200, 240, 60]))
    sources = generator.integers(1500, size=6000)
    alike = np.array([generator.choice(np.flatnonzero(labels == labels[node])) for node in sources])
    targets = np.where(
        (generator.random(6000) < 0.6) & (labels[sources] < 2), alike, generator.integers(1500, size=6000)
    )
    features, known = 2.5 * np.eye(3)[labels] + generator.standard_normal((1500, 3)), np.arange(1500) < 1000
    graph, settings = nw.Graph.from_edges(sources, targets, 1500), nw.propagation.CorrectAndSmooth(correct=False)
    smoothed = nw.correct_and_smooth(graph, np.eye(3)[labels] * 0.7 + 0.1, known, labels[known], settings)
    assert (smoothed.argmax(1)[~known] == 2).sum() <= 1

    nodes = pd.DataFrame(features, columns=list("xyz")).assign(id=range(1500))
    nodes["kind"] = pd.Series(np.array(["most", "some", "few"])[labels]).where(known)
    data = write_tables(tmp_path, nodes, pd.DataFrame({"source": sources, "target": targets}))
    done = cli("fit", *data, "--set", "search.candidates=4", "--out", tmp_path / "out")
    predicted = pd.read_csv(tmp_path / "out/predictions.csv")["prediction"]
    assert (predicted[~known & (labels == 2)] == "few").mean() > 0.6
    assert "the metric is macro_f1" in done.err
    assert all(re.search(rf"{name}: \d+% \(\d+% to \d+%\)", done.out) for name in ("most", "some", "few"))


def test_a_class_with_nine_held_out_nodes_has_a_wide_interval_and_a_note():
    data = communities(600, signal=2)
    split = data.splits[0]
    test = np.union1d(split.test[data.labels[split.test] < 2], split.test[data.labels[split.test] == 2][:9])
    model = auto(replace(data, splits=(Split(split.train, split.valid, test),)), 2)
    small = model.breakdown.classes[2]
    assert small.recall.high - small.recall.low > 0.29
    assert [line for line in model.breakdown.recalls.splitlines() if "rough" in line and "of 9," in line]
    assert "few nodes" in model._repr_html_()


def test_a_search_compared_with_itself_shows_no_gain():
    options = {"vary": {"search.candidates": [2]}, "settings": {"search.candidates": 2}, "runs": 2, "epochs": 5}
    (variant,) = nw.ablate(communities(), "auto", **options).variants
    assert (variant.test_difference.mean, variant.verdict) == (0, "no clear difference")


def test_cora_is_calibrated_and_beats_the_papers_models(data_dir):
    data = nw.load(data_dir / "npz/cora.npz")
    model, test = auto(data, 3), data.splits[0].test
    assert model.score.value > 0.835
    shares = model.predictor.probabilities(data.graph, data.features, data.labels_of(data.splits[0].train), test)
    assert metrics.calibration_error(data.labels[test], shares) < 0.06
