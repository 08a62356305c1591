import gzip
import json
from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.data import Data

from nodewise.errors import InputError
from nodewise.io import extend, load

EDGES = "source,target,amount,channel\na,b,10,web\nb,c,30,shop\nc,d,20,web\n"
STEP = np.sqrt(1.5)
EXPECTED = {("a", "b"): [-STEP, 0, 1], ("b", "c"): [STEP, 1, 0], ("c", "d"): [0, 0, 1]}


def by_edge(data):
    graph, ids = data.graph, data.ids.tolist()
    entries = zip(graph.indices, graph.destinations, graph.edge_features.tolist(), strict=True)
    return {(ids[a], ids[b]): row for a, b, row in entries if graph.directed or a < b}


def check(data, expected):
    assert by_edge(data) == {edge: pytest.approx(row, abs=1e-6) for edge, row in expected.items()}


def stored(data):
    return replace(data, encoding=json.loads(json.dumps(data.encoding)))


@pytest.fixture
def many():
    """A node table, and the ends of 600 edges."""
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": np.arange(300), "label": random.integers(0, 3, 300)})
    return nodes, pd.DataFrame(random.integers(0, 300, (600, 2)), columns=["source", "target"])


@pytest.mark.parametrize("directed", [False, True])
def test_other_columns_are_encoded(read, directed):
    data = read(edges=EDGES + "d,ghost,999,post\n", directed=directed)
    check(data, EXPECTED)
    assert "gives 3 edge features" in " ".join(data.notes)


@pytest.mark.parametrize("rows", ["b,a,10,web", "a,b,10,web\nb,a,10,web", "a,b,10,web\na,b,10,web"])
def test_either_order_and_repeats_give_the_same_data(read, rows):
    data, plain = read(edges=EDGES.replace("a,b,10,web", rows)), read(edges=EDGES)
    assert (data.fingerprint, data.encoding) == (plain.fingerprint, plain.encoding)


def test_differing_repeats_get_the_mean(read):
    check(
        read(edges="source,target,channel\na,b,web\nb,a,shop\nc,d,web\n"), {("a", "b"): [0.5, 0.5], ("c", "d"): [0, 1]}
    )


def test_drop_type_and_weight_reach_edge_columns(read):
    check(read(edges=EDGES, drop="Channel"), {edge: row[:1] for edge, row in EXPECTED.items()})
    check(read(edges=EDGES, weight="amount"), {edge: row[1:] for edge, row in EXPECTED.items()})
    assert by_edge(read(edges=EDGES, types={"amount": "category"}))["c", "d"] == [0, 1, 0, 0, 1]
    assert read(edges=EDGES, drop=["amount", "channel"]).graph.edge_features is None


def test_identifiers_constants_text_and_wide_columns_are_left_out(many, caplog):
    nodes, edges = many
    rows = np.arange(len(edges))
    edges = edges.assign(
        row=rows + rows // 10,
        shop_id=rows % 7,
        code=[f"x{row}" for row in rows],
        kind="Undirected",
        memo=[f"paid for order {row} in full" for row in rows],
        town=[f"town{row % 40}" for row in rows],
        late=rows % 2,
    )
    data = load(nodes, edges=edges)
    assert [encoder["column"] for encoder in data.encoding["edges"]["columns"]] == ["late"]
    for part in (
        "'code', 'row', 'shop_id' left out, as it is an identifier",
        "'kind' left out, as all cells are equal",
        "'memo' left out, as it is free text",
        "'town' left out, to keep within 32 edge features",
    ):
        assert part in " ".join(data.notes)
    assert not caplog.text
    assert load(nodes, edges=edges, types={"town": "category"}).graph.edge_features.shape[1] == 41


def test_a_column_that_gives_away_an_ends_label_is_named(many, caplog):
    nodes, edges = many
    tiers = np.array(["gold", "silver", "bronze"])
    edges = edges.assign(tier=tiers[nodes["label"][edges["target"]]], noise=tiers[np.arange(len(edges)) % 3])
    load(nodes, edges=edges)
    assert len(caplog.messages) == 1
    assert "'tier' copies the target's label" in caplog.text


def test_new_edges_use_the_saved_encoders_and_old_ones_keep_theirs(read, write):
    more = write("more.csv", "Channel;source;target;amount;memo\npost;a;e;30;x\nshop;b;a;30;y\nweb;a;d;10;z\n")
    data, _ = extend(stored(read(edges=EDGES)), nodes={"id": ["e"]}, edges=more)
    check(data, EXPECTED | {("a", "e"): [STEP, 0, 0], ("a", "d"): [-STEP, 0, 1]})
    for part in ("unseen, read as no category ('post')", "not using the columns 'memo'"):
        assert part in " ".join(data.notes)
    check(extend(stored(read(edges=EDGES)), nodes={"id": ["e"]})[0], EXPECTED)


@pytest.mark.parametrize("edges", [[("a", "d")], sp.csr_array(([1], ([0], [3])), shape=(4, 4))])
def test_new_edges_without_the_columns_are_blank(read, caplog, edges):
    rows = "a,b,1.5,2024-01-05,yes,p;q,1 2\nb,c,,2024-03-09,no,q,0 1\nc,d,2.5,2024-02-01,no,p,3 1\n"
    base = stored(read(edges="source,target,amount,day,late,tags,vector\n" + rows))
    features = by_edge(extend(base, edges=edges)[0])
    assert features.pop(("a", "d")) == [0, 1] + [0] * (base.graph.edge_features.shape[1] - 2)
    assert features == by_edge(base)
    assert (
        "'amount', 'day', 'late', 'tags', 'vector', which the model was fitted with, are read as blank" in caplog.text
    )


def test_graph_files_and_networkx(tmp_path):
    graph = nx.MultiGraph()
    graph.add_nodes_from((node, {"label": label}) for node, label in zip("abcd", "xyxy", strict=True))
    for row in EDGES.split()[1:] * 2:
        a, b, amount, channel = row.split(",")
        graph.add_edge(a, b, amount=int(amount), channel=channel)
    nx.write_graphml(graph, tmp_path / "g.graphml")
    (tmp_path / "g.json").write_text(json.dumps(nx.node_link_data(graph, edges="links")))
    for source in (graph, tmp_path / "g.graphml", tmp_path / "g.json"):
        check(load(source), EXPECTED)


def test_a_matrix_with_an_edge_table():
    edges = pd.DataFrame({"source": [0, 1], "target": [1, 2], "late": [True, False]})
    check(load(np.eye(3), edges=edges, label=[0, 1, 0]), {(0, 1): [1], (1, 2): [0]})


def test_geometric_edge_attr_is_passed_on_and_extended():
    data = Data(edge_index=torch.tensor([[0, 1, 2], [1, 0, 1]]), y=torch.tensor([0, 1, 0]))
    data.edge_attr = torch.tensor([[1.0, 50], [1, 50], [3, 4]])
    expected = {(0, 1): [1, 50], (1, 2): [3, 4]}
    check(load(data), expected)
    more = {"source": [0], "target": [2], "edge_attr": [[5, 6]]}
    check(extend(stored(load(data)), edges=more)[0], expected | {(0, 2): [5, 6]})
    data.edge_attr = data.edge_attr[:2]
    with pytest.raises(InputError, match=r"edge_attr.*3 edges"):
        load(data)


def test_ogb_edge_features_and_many_labels(write, tmp_path):
    random = np.random.default_rng(0)
    values, labels = random.random((3, 8)).round(3), random.integers(0, 2, (4, 112))
    for name, rows in {"edge": [[1, 0], [1, 2], [3, 2]], "edge-feat": values, "node-label": labels}.items():
        write(f"ogb/raw/{name}.csv.gz", gzip.compress(pd.DataFrame(rows).to_csv(header=False, index=False).encode()))
    data = load(tmp_path / "ogb")
    check(data, dict(zip([(0, 1), (1, 2), (2, 3)], values.tolist(), strict=True)))
    np.testing.assert_array_equal(data.labels, labels)
    np.testing.assert_allclose(data.features, [[-1], [1], [1], [-1]], atol=1e-6)
