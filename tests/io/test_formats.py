"""One small graph in every format."""

import gzip
import io
import json
import pickle
import subprocess
import sys
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.io
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.io import load

X = np.array([[1, 0], [0, 1], [1, 1], [0, 0]])
Y = np.array([0, 1, 1, 0])
PAIRS = np.array([[0, 1], [1, 2], [3, 1]])
ADJACENCY = sp.csr_array((np.ones(3), tuple(PAIRS.T)), shape=(4, 4))
NODES = pd.DataFrame({"id": range(4), "p": X[:, 0], "q": X[:, 1], "label": Y})
EDGES = pd.DataFrame(PAIRS, columns=["source", "target"])


@pytest.fixture
def check(pairs, dense):
    def check(data):
        assert set(pairs(data)) == {(0, 1), (1, 2), (3, 1)}
        assert dense(data.features).tolist() == X.tolist()
        assert (data.labels.tolist(), data.classes) == (Y.tolist(), (0, 1))
        return data

    return check


def network():
    graph = nx.DiGraph()
    graph.add_nodes_from((k, {"p": int(p), "q": int(q), "kind": int(Y[k])}) for k, (p, q) in enumerate(X))
    graph.add_edges_from(PAIRS.tolist())
    return graph


@pytest.mark.parametrize("suffix", ["parquet", "tsv.gz", "jsonl", "jsonl.gz", "json"])
def test_table_files(tmp_path, check, suffix):
    for name, frame in (("nodes", NODES), ("edges", EDGES)):
        path = tmp_path / f"{name}.{suffix}"
        if suffix == "parquet":
            frame.to_parquet(path)
        elif suffix == "tsv.gz":
            frame.to_csv(path, sep="\t", index=False)
        else:
            frame.to_json(path, orient="records", lines=suffix != "json")
    check(load(tmp_path / f"nodes.{suffix}", edges=tmp_path / f"edges.{suffix}", directed=True))


@pytest.mark.parametrize("suffix", ["graphml", "graphml.gz", "gml", "json"])
def test_graph_files(tmp_path, check, suffix):
    path = tmp_path / f"graph.{suffix}"
    if suffix == "json":
        path.write_text(json.dumps(nx.node_link_data(network(), edges="links")))
    else:
        (nx.write_gml if suffix == "gml" else nx.write_graphml)(network(), path)
    check(load(path, label="kind", directed=True, drop=["label"] if suffix == "gml" else []))


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (NODES, {"edges": EDGES}),
        (NODES.set_index("id"), {"edges": EDGES.iloc[::-1]}),
        (NODES.drop(columns="label"), {"edges": PAIRS, "label": Y}),
        (NODES, {"edges": ADJACENCY}),
        (pl.from_pandas(NODES), {"edges": pl.from_pandas(EDGES)}),
        (network(), {"label": "kind"}),
        (X, {"edges": PAIRS, "label": Y}),
        (X, {"edges": PAIRS.T, "label": Y.tolist()}),
        (X, {"edges": EDGES, "label": pd.Series(Y)}),
        (sp.csr_matrix(X), {"edges": ADJACENCY, "label": Y}),
        (ADJACENCY, {"features": X, "label": Y}),
    ],
)
def test_python_objects(check, data, options):
    check(load(data, directed=True, **options))


def test_an_array_of_class_names_may_have_blanks():
    data = load(X, edges=PAIRS, label=["b", None, "a", "b"])
    assert (data.classes, data.labels.tolist()) == (("a", "b"), [1, -1, 0, 1])


def test_pytorch_geometric(check, pairs):
    import torch
    from torch_geometric.data import Data

    masks = {f"{part}_mask": torch.arange(4) == k for k, part in enumerate(("train", "val", "test"))}
    data = Data(torch.tensor(X), torch.tensor(PAIRS.T), y=torch.tensor(Y), edge_weight=torch.arange(1.0, 4), **masks)
    assert check(load(data, directed=True)).splits[0].test.tolist() == [2]
    assert pairs(load(data, directed=True, weight="edge_weight"))[3, 1] == 3


def test_array_archives(tmp_path, check):
    masks = {f"{part}_masks": np.eye(4, dtype=bool)[[k, k + 1]] for k, part in enumerate(("train", "val", "test"))}
    np.savez(tmp_path / "a.npz", node_features=X, node_labels=Y, edges=PAIRS, **masks)
    assert [split.test.tolist() for split in check(load(tmp_path / "a.npz", directed=True)).splits] == [[2], [3]]
    matrices = {"adj": ADJACENCY, "attr": sp.csr_array(X)}
    parts = {f"{k}_{p}": getattr(m, p) for k, m in matrices.items() for p in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "b.npz", labels=Y, metadata=np.array({}, dtype=object), **parts)
    assert sp.issparse(check(load(tmp_path / "b.npz", directed=True)).features)
    scipy.io.savemat(tmp_path / "c.mat", {"Network": ADJACENCY, "Attributes": X, "Label": Y})
    check(load(tmp_path / "c.mat", directed=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"node_labels": Y.astype(object)}, "pickled"),
        ({"edges": PAIRS + 1}, "edge 2"),
        ({"node_features": X[:3]}, "4 nodes"),
        ({"train_masks": np.ones(4, bool), "test_masks": np.ones(4, bool)}, "more than one"),
    ],
)
def test_a_bad_npz_is_refused(tmp_path, change, message):
    np.savez(tmp_path / "a.npz", **{"node_features": X, "node_labels": Y, "edges": PAIRS} | change)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "a.npz")


def test_an_npz_that_claims_an_absurd_size_is_refused(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**5)})
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("node_features.npy", header.getvalue())
    with pytest.raises(InputError, match="claims an array"):
        load(tmp_path / "a.npz")
    with zipfile.ZipFile(tmp_path / "b.npz", "w") as archive:
        archive.writestr("node_features.npy", header.getvalue())
        archive.infolist()[0].file_size = 2**50
    with pytest.raises(InputError, match="would unpack to"):
        load(tmp_path / "b.npz")


def test_ogb_needs_no_table_library_and_refuses_table_options(write, tmp_path, check):
    files = {"raw/edge": PAIRS, "raw/node-feat": X, "raw/node-label": Y}
    for name, rows in (files | {"split/any/train": [0, 1], "split/any/valid": [2], "split/any/test": [3]}).items():
        write(f"ogb/{name}.csv.gz", gzip.compress(pd.DataFrame(rows).to_csv(header=False, index=False).encode()))
    assert check(load(tmp_path / "ogb", directed=True)).splits[0].train.tolist() == [0, 1]
    with pytest.raises(InputError, match="--weight does not apply"):
        load(tmp_path / "ogb", weight="w")

    (tmp_path / "ogb/raw/node-feat.csv.gz").unlink()
    assert load(tmp_path / "ogb").features.argmax(axis=0).tolist() == [1, 0]
    script = "import sys; from nodewise.io import load; load(sys.argv[1]); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", script, tmp_path / "ogb"], capture_output=True, check=True).stdout
    assert not set(imported.decode().split()) & {"pandas", "sklearn", "duckdb", "torch", "pyarrow"}


def test_a_planetoid_pickle_may_only_hold_arrays(write, tmp_path):
    write("ind.tiny.graph", pickle.dumps({}))
    write("ind.tiny.y", pickle.dumps(print))
    with pytest.raises(InputError, match=r"builtins\.print, which is not allowed"):
        load(tmp_path / "tiny")


def test_graphsage(write, tmp_path):
    marks = [(False, False), (True, False), (False, True), (True, True)]
    nodes = [{"id": f"n{k}", "val": val, "test": test, "label": 9} for k, (val, test) in enumerate(marks)]
    write("g-G.json", json.dumps({"nodes": nodes, "links": [{"source": 0, "target": 3}]}))
    write("g-class_map.json", json.dumps({f"n{k}": k % 2 for k in range(4)}))
    write("g-id_map.json", json.dumps({f"n{k}": 3 - k for k in range(4)}))
    np.save(tmp_path / "g-feats.npy", X)
    data = load(tmp_path)
    assert data.labels.tolist() == [0, 1, 0, -1]
    assert data.features.tolist() == X[::-1].tolist()
    assert data.graph.indices.tolist() == [3, 0]
    assert (data.splits[0].valid.tolist(), data.splits[0].test.tolist()) == ([1], [2])


@pytest.mark.parametrize("name", ["x.npz", "x.mat", "x.graphml", "x.gml", "x.json", "x.jsonl", "x.parquet", "x.npy"])
def test_a_damaged_or_missing_file_is_an_input_error(write, tmp_path, name):
    with pytest.raises(InputError, match="does not exist"):
        load(tmp_path / name)
    with pytest.raises(InputError, match=name):
        load(write(name, "PAR1 {not what the name says"))
