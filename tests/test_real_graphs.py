"""Quick checks on public graphs. The full protocols are in benchmarks/accuracy.py."""

import numpy as np
import pandas as pd
import pytest

import nodewise as nw


@pytest.fixture(scope="module")
def cora(data_dir):
    return nw.load(data_dir / "npz/cora.npz")


@pytest.mark.parametrize(("name", "published"), [("cora-gcn", 0.826), ("cora-gat", 0.8372), ("cora-mlp", 0.6039)])
def test_one_run_is_near_the_published_score(cora, name, published):
    assert nw.evaluate(cora, name, runs=1).test_mean == pytest.approx(published, abs=0.025)


def test_label_propagation_has_the_published_score_on_arxiv(data_dir):
    result = nw.evaluate(nw.load(data_dir / "ogbn-arxiv"), "arxiv-label-propagation", runs=1)
    assert result.test_mean == pytest.approx(0.683, abs=0.001)
    assert result.parameters == 0


def test_correct_and_smooth_lifts_an_mlp_by_ten_points(cora):
    vary = {"correct_and_smooth.enabled": [True]}
    result = nw.ablate(cora, "mlp", vary=vary, runs=1, split="60/20/20", epochs=60)
    assert result.variants[0].test_difference.mean > 0.1


@pytest.mark.parametrize("recipe", ["gcn", "label-propagation"])
def test_multilabel_fit_beats_label_frequencies(data_dir, recipe):
    folder = data_dir / "files/ppi"
    data = nw.load(folder / "nodes.csv", edges=folder / "edges.csv", label="functions", multilabel=True)
    assert nw.evaluate(data, recipe, runs=1, epochs=300).test_mean > 0.65


def test_facebook_pages_get_predictions_under_their_ids(data_dir, tmp_path, cli):
    folder = data_dir / "files/facebook-pages"
    arguments = folder / "facebook_target.csv", "--edges", folder / "facebook_edges.csv", "--label", "page_type"
    cli("fit", *arguments, "--recipe", "gcn", "--epochs", 3, "--out", tmp_path)
    written, given = pd.read_csv(tmp_path / "predictions.csv"), pd.read_csv(arguments[0])
    assert len(written) == 22_470
    np.testing.assert_array_equal(written[["id", "prediction"]], given[["id", "page_type"]])
