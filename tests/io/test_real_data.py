"""Public graphs, as their authors publish them, give the published counts."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from nodewise.io import load

CORA = (2708, 5278, 7)

# Folder, data, edge table, options, and the counts of nodes, edges and classes.
FILES = [
    (
        "facebook-pages",
        "facebook_target.csv",
        "facebook_edges.csv",
        {"label": "page_type", "features": "facebook_features.json"},
        (22470, 170823, 4),
    ),
    ("deezer-hu", "HU_genres.json", "HU_edges.csv", {}, (47538, 222887, 84)),
    (
        "air-routes",
        "air-routes-latest-nodes.csv",
        "air-routes-latest-edges.csv",
        {"label": "country:string"},
        (3749, 32496, 232),
    ),
    ("air-routes", "air-routes-small.graphml", None, {"label": "type"}, (47, 695, 2)),
    ("airports", "labels-usa-airports.txt", "usa-airports.edgelist", {"label": "label"}, (1190, 13599, 4)),
    ("airports", "labels-brazil-airports.txt", "brazil-airports.edgelist", {}, (131, 1003, 4)),
    ("german-credit", "german.csv", "german_edges.txt", {"label": "GoodCustomer"}, (1000, 21742, 2)),
    ("cora-linqs", "cora.content.gz", "cora.cites", {"label": "1434"}, CORA),
    ("cora-parquet", "cora_nodes.parquet.gzip", "cora_rels.parquet.gzip", {"label": "subject"}, CORA),
    ("cora-graphsage", "cora-G.json", None, {}, CORA),
    ("gnn-benchmark", "cora.npz", None, {"label": "labels"}, CORA),
    ("blogcatalog", "BlogCatalog.mat", None, {"label": "Label"}, (5196, 171743, 6)),
    ("texas-geom-gcn", "out1_node_feature_label.txt", "out1_graph_edges.txt", {"label": "label"}, (183, 279, 5)),
    (
        "polbooks",
        "political-books-nodes.csv",
        "political-books-edges.csv",
        {"label": "political_ideology"},
        (105, 441, 3),
    ),
    ("polbooks", "polbooks.gml", None, {"label": "gt"}, (105, 441, 3)),
    ("football", "football.gml", None, {"label": "gt"}, (115, 613, 12)),
    ("ppi", "nodes.csv", "edges.csv", {"label": "functions", "multilabel": True}, (3890, 37845, 50)),
]


def counts(data):
    return data.graph.num_nodes, data.graph.num_edges, len(data.classes)


@pytest.mark.parametrize(("folder", "name", "edges", "options", "expected"), FILES, ids=[row[1] for row in FILES])
def test_users_files(data_dir, monkeypatch, folder, name, edges, options, expected):
    monkeypatch.chdir(data_dir / "files" / folder)
    data = load(name, edges=edges, **options)
    assert counts(data) == expected
    if expected == CORA:
        crossing = data.labels[data.graph.indices] != data.labels[data.graph.destinations]
        assert crossing.mean() == pytest.approx(0.1900, abs=5e-5)
        assert "degrees" in data.encoding or (data.features.shape[1], data.features.nnz) == (1433, 49216)


@pytest.mark.parametrize(("folder", "name", "edges", "options", "expected"), FILES, ids=[row[1] for row in FILES])
def test_users_files_fit_with_one_command(data_dir, monkeypatch, tmp_path, cli, folder, name, edges, options, expected):
    monkeypatch.chdir(data_dir / "files" / folder)
    given = {key: value for key, value in (options | {"edges": edges}).items() if value}
    flags = [f"--{key}" if value is True else f"--{key}={value}" for key, value in given.items()]
    cli("fit", name, *flags, "--epochs", 1, "--set", "search.candidates=1", "--out", tmp_path)
    shares = pd.read_csv(tmp_path / "predictions.csv").filter(regex="^p_")
    assert shares.shape == (expected[0], expected[2])
    assert shares.notna().all(axis=None)


@pytest.mark.parametrize(("name", "unlabelled"), [("cora", 0), ("citeseer", 15)])
def test_planetoid_equals_its_npz_copy(data_dir, name, unlabelled):
    data, copy = load(data_dir / "planetoid" / name), load(data_dir / "npz" / f"{name}.npz")
    assert isinstance(data.features, sp.csr_array)
    assert (data.features != copy.features).nnz == (data.graph.to_scipy() != copy.graph.to_scipy()).nnz == 0
    assert len(data.ids) - len(data.labelled) == (data.labels != copy.labels).sum() == unlabelled
    for part in ("train", "valid", "test"):
        np.testing.assert_array_equal(getattr(data.splits[0], part), getattr(copy.splits[0], part))


def test_ogbn_arxiv(data_dir):
    data = load(data_dir / "ogbn-arxiv")
    (split,) = data.splits
    assert counts(data) == (169343, 1157799, 40)
    assert (len(split.train), len(split.valid), len(split.test)) == (90941, 29799, 48603)
