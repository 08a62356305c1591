from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from planted import SMALL, communities, dataset, random_graph, with_scrambled_test_labels

import nodewise as nw


def test_ablate_turns_each_trick_off_with_paired_intervals():
    data = communities(signal=0)
    result = nw.ablate(data, "gcn", runs=4, epochs=25, settings=SMALL)
    by_key = {variant.key: variant for variant in result.variants}
    assert by_key.keys() == {
        "label_input.rate",
        "loss.kind",
        "model.skip",
        "model.norm",
        "dropout.input",
        "dropout.hidden",
    }
    without = by_key["label_input.rate"]
    assert without.verdict == "worse"
    alone = nw.evaluate(data, "gcn", runs=4, epochs=25, settings=SMALL | {"label_input.rate": 0})
    expected = scipy.stats.ttest_rel([run.test for run in alone.runs], [run.test for run in result.base.runs])
    assert (without.test_difference.low, without.test_difference.high) == pytest.approx(expected.confidence_interval())
    assert without.to_dict()["data_hash"] == result.base.data_hash != communities().fingerprint


def test_a_recipe_compared_with_itself_shows_no_gain():
    (same,) = nw.ablate(communities(), "mlp", vary={"loss.kind": ["loge"]}, runs=3, epochs=3, split="60/20/20").variants
    assert (same.test_difference.mean, same.verdict) == (0, "no clear difference")


def test_a_stopped_ablation_resumes():
    started = []

    def ablate(progress=None):
        return nw.ablate(communities(), "mlp", vary={"model.width": [4, 8]}, runs=2, epochs=1, progress=progress)

    def stop_in_the_fourth_run(title, epoch):
        started.append(title)
        if len(started) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ablate(stop_in_the_fourth_run)
    resumed = ablate(stop_in_the_fourth_run)
    assert len(started) == 4 + 3
    assert repr(resumed) == repr(ablate())


def test_labels_set_by_one_column_and_random_edges_give_no_gain():
    features = np.random.default_rng(0).standard_normal((1000, 4))
    data = dataset(random_graph(1000, 4000), features, (features[:, 0] > 0).astype(int))
    assert nw.diagnose(data, trial=True).verdict == "no_gain"


def test_a_bipartite_graph_helps():
    generator = np.random.default_rng(0)
    graph = nw.Graph.from_edges(generator.integers(200, size=1600), generator.integers(200, 400, size=1600), 400)
    found = nw.diagnose(dataset(graph, generator.random((400, 4)), np.arange(400) // 200), trial=True)
    assert (found.label_smoothness, found.verdict) == (1, "helps")


def test_the_trial_sees_a_clique_of_rare_nodes():
    clique, others = np.triu_indices(16, 1), np.random.default_rng(0).integers(16, 400, size=(2, 1200))
    graph = nw.Graph.from_edges(*np.hstack([clique, others]), 400)
    data = dataset(graph, np.random.default_rng(1).random((400, 4)), (np.arange(400) < 16).astype(int))
    found = nw.diagnose(data, trial=True, seed=3)
    assert (found.trial.metric, found.verdict) == ("roc_auc", "helps")


def test_the_diagnosis_and_trial_read_training_labels_only():
    data = communities(120)
    found, scrambled = (nw.diagnose(each, trial=True) for each in (data, with_scrambled_test_labels(data)))
    assert found.to_dict() == scrambled.to_dict()
    assert (found.labelled, nw.diagnose(data, labels="all").labelled) == (60, 120)
    assert nw.diagnose(replace(data, splits=())).labelled == 120


def test_the_sweeps_lower_the_smoothness():
    sweep = nw.diagnose(communities(homophily=0.3), sweep=True).sweep
    first, last = sweep.edge_dropping[0], sweep.edge_dropping[-1]
    assert last.smoothness == 0 < first.smoothness
    assert last.scores["GNN"] > first.scores["GNN"] + 0.15
    assert last.scores["features only"] == first.scores["features only"]
    assert sweep.broadcast[-1].smoothness < sweep.broadcast[0].smoothness
