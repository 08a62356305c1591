"""Tables as other programs export them, and options given by mistake."""

import numpy as np
import pandas as pd
import pytest

from nodewise.errors import InputError
from nodewise.io import load

NODES = "id,age,label\n0,30,x\n1,41,y\n2,35,x\n3,52,\n"
EDGES = "source,target\n1,2\n2,3\n"


@pytest.mark.parametrize(
    "nodes",
    [
        " id | age | label\n----+-----+------\n  0 |  30 | x\n  1 |  41 | y\n  2 |  35 | x\n  3 |  52 |\n(4 rows)\n",
        NODES.replace("label\n", "label\n--,---,-----\n") + "\n(4 rows affected)\n",
        "| id | age | label |\n|---|--:|:--|\n| 0 | 30 | x |\n| 1 | 41 | y |\n| 2 | 35 | x |\n| 3 | 52 | |\n",
        NODES.replace("52,", "52,\\N").replace(",", "\t"),
        NODES.replace("52,", "52,#N/A"),
        "sep=;\n" + NODES.replace(",", ";"),
    ],
    ids=["psql", "sqlcmd", "markdown", "mysql", "lookup", "excel"],
)
def test_exports_equal_the_plain_file(read, assert_same, nodes):
    assert_same(read(nodes, EDGES), read(NODES, EDGES))


def test_a_spreadsheets_errors_are_blank_numbers(read, assert_same):
    assert_same(read(NODES.replace("41", "#DIV/0!"), EDGES), read(NODES.replace("41", ""), EDGES))


def test_pandas_numbered_headers_are_not_rows(read, write, assert_same):
    assert_same(read(NODES, pd.DataFrame([[1, 2], [2, 3]]).to_csv()), read(NODES, EDGES))
    frame = pd.DataFrame(np.random.default_rng(0).random((4, 6)))
    from_file = read(NODES, EDGES, features=write("features.csv", frame.to_csv(index=False)))
    assert_same(from_file, read(NODES, EDGES, features=frame))


def test_plain_names_are_the_ends_among_similar_ones(read, pairs):
    assert set(pairs(read(NODES, "source_age,target_age,source,target\n0,1,1,2\n3,0,2,3\n"))) == {(1, 2), (2, 3)}


def test_one_table_for_nodes_and_edges_gives_no_label_away(write, pairs):
    path = write("staff.csv", "id,boss,age,label\n1,,50,x\n2,1,41,y\n3,1,35,x\n4,2,22,y\n")
    for table in (path, pd.read_csv(path)):
        data = load(table, edges=table, source="id", target="boss")
        assert set(pairs(data)) == {(1, 2), (1, 3), (2, 4)}
        assert (data.features.shape[1], data.graph.edge_features) == (1, None)


@pytest.mark.parametrize(
    ("nodes", "edges", "options", "message"),
    [
        (EDGES, NODES, {}, "looks like an edge table"),
        (NODES, "0,1,0,1\n1,0,1,0\n0,1,0,0\n1,0,0,0\n", {}, "adjacency matrix"),
        (NODES, EDGES, {"label": "id"}, "holds the ids"),
        (NODES, EDGES, {"label": "age", "id": "age"}, "holds the ids"),
        (NODES, "source,target,n\n1,2,3\n", {"weight": "source"}, "an end of the edges"),
    ],
)
def test_mistakes_are_refused(read, nodes, edges, options, message):
    with pytest.raises(InputError, match=message):
        read(nodes, edges, **options)


def test_a_warning_is_logged_once_and_its_advice_can_be_pasted(read, caplog):
    data = read("id,row no,part,label\na,1,train,x\nb,2,train,y\nc,3,test,y\nd,4,test,x\n")
    assert len(caplog.messages) == 2
    assert "--type 'row no'=number" in caplog.text
    assert "--split part" in caplog.text
    assert not set(caplog.messages) & set(data.notes)


@pytest.mark.parametrize(
    "features",
    [
        np.eye(4)[:, :2],
        {"0": [0], "1": [1], "2": [], "3": []},
        pd.DataFrame({"id": [1, 0, 2, 3], "a": [0, 1, 0, 0], "aa": [1, 0, 0, 0]}),
    ],
)
def test_a_feature_files_columns_come_last(read, dense, features):
    data = read(NODES, EDGES, features=features)
    np.testing.assert_array_equal(dense(data.features)[:, 1:], np.eye(4)[:, :2])
    assert "gives the last 2 columns" in " ".join(data.notes)


@pytest.mark.parametrize("test_labels", [("2", "1"), ("1", "1"), ("", ""), ("0,5", "2,5")])
def test_test_labels_never_bear_on_the_features(read, test_labels):
    nodes = (
        "id\tn\tcopy\tpart\tlabel\na\t1.250\t1\ttrain\t1\nb\t300\t2\ttrain\t2\nc\t7\t1\ttest\t{}\nd\t9\t2\ttest\t{}\n"
    )
    edges = "source,target,kind\na,b,1\nc,d,2\nd,a,2\n"
    data, plain = (
        read(nodes.format(*labels), edges, split="part", types={"label": "category"}) for labels in (test_labels, "12")
    )
    np.testing.assert_array_equal(data.features, plain.features)
    np.testing.assert_array_equal(data.graph.edge_features, plain.graph.edge_features)
    assert data.encoding == plain.encoding
