import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nodewise.errors import InputError
from nodewise.io import extend, load

NODES = "id,age,city,label\na,20,Oslo,x\nb,40,Rome,y\nc,30,Oslo,\n"


def stored(data):
    return replace(data, encoding=json.loads(json.dumps(data.encoding)), notes=())


def test_new_nodes_use_the_saved_encoders(read, write, pairs):
    base = stored(read(NODES))
    nodes = write("new.csv", "CITY;extra;id;age\nRome;1;d;40\nLima;1;e;4000,5\n;1;f;\n")
    data, numbers = extend(base, nodes=nodes, edges=write("more.csv", "d,a\n"))
    assert numbers.tolist() == [3, 4, 5]
    assert set(pairs(data)) == {("a", "b"), ("a", "d")}
    np.testing.assert_array_equal(data.features[:4], base.features[[0, 1, 2, 1]])
    np.testing.assert_allclose(data.features[4:], [[3 * base.features[1, 0], 0, 0], [0, 0, 0]], atol=1e-6)
    assert data.labels.tolist() == [0, 1, -1, -1, -1, -1]
    for part in ("unseen, read as no category ('Lima'", "outside the fitted range ('4000,5')", "'extra'"):
        assert part in " ".join(data.notes)


def test_labels_for_old_and_new_nodes(read, caplog):
    base = stored(read(NODES))
    nodes = pd.DataFrame({"id": ["c", "d", "a", "e"], "age": 99, "city": "Rome", "label": ["Y", "x", None, "z"]})
    data, numbers = extend(base, nodes=nodes)
    assert numbers.tolist() == [2, 3, 0, 4]
    assert data.labels.tolist() == [0, 1, 1, 0, -1]
    np.testing.assert_array_equal(data.features[:3], base.features)
    assert "'z'" in caplog.text
    assert extend(base, nodes=pd.DataFrame({"id": ["c"], "label": ["x"]}))[0].labels.tolist() == [0, 1, 0]


def test_multilabel_rows(read):
    base = stored(read("id,label\na,p;q\nb,q\n", multilabel=True))
    data, _ = extend(base, nodes=pd.DataFrame({"id": ["c", "d"], "label": ["p", None]}))
    assert data.labels.tolist() == [[1, 1], [0, 1], [1, 0], [-1, -1]]


@pytest.mark.parametrize("directed", [False, True])
def test_degree_features_change_only_where_edges_do(read, write, directed):
    base = stored(read(edges="a,b\nb,c\nd,a\n", directed=directed))
    data, _ = extend(base, nodes=write("new.csv", "id\nZoë Ann\nBo Li\n"), edges=[("Zoë Ann", "c"), ("c", "Bo Li")])
    np.testing.assert_array_equal(data.features[[0, 1, 3]], base.features[[0, 1, 3]])
    np.testing.assert_allclose(data.features[4], base.features[3], atol=1e-6)
    assert (data.features[2] > base.features[2]).all()


def test_weights_are_required_and_kept(read, write, pairs):
    base = stored(read(edges="source,target,w\na,b,3\n", weight="w"))
    data, numbers = extend(base, edges=write("more.csv", "w,target,source\n2,c,b\n"))
    assert (pairs(data), numbers.size) == ({("a", "b"): 3, ("b", "c"): 2}, 0)
    with pytest.raises(InputError, match="no column 'w'"):
        extend(base, edges=[("b", "c")])


def test_a_matrix_adds_numbered_nodes(pairs):
    base = stored(load(np.eye(3), edges=np.array([[0, 1]]), label=[0, 1, 0]))
    data, numbers = extend(base, features=np.ones((1, 3)), edges=np.array([[3, 0]]))
    assert (numbers.tolist(), data.ids.tolist(), data.features[3].tolist()) == ([3], [0, 1, 2, 3], [1, 1, 1])
    assert set(pairs(data)) == {(0, 1), (0, 3)}
    assert extend(base, nodes={"id": ["007"]}, features=np.ones((1, 3)))[0].ids.tolist() == ["0", "1", "2", "007"]
    with pytest.raises(InputError, match="Give the 3"):
        extend(base, features=np.ones((1, 2)))


def test_feature_files(read, dense):
    base = stored(read(features={"a": [0], "b": [1, 2], "c": [], "d": []}))
    data, _ = extend(base, nodes={"id": ["e"]}, features={"e": [2, 9]})
    assert dense(data.features)[4].tolist() == [0, 0, 1]
    assert "1 unseen feature" in " ".join(data.notes)
    with pytest.raises(InputError, match="--features"):
        extend(base, nodes={"id": ["e"]})
    base = stored(read(features=pd.DataFrame({"id": list("dcba"), "size": [1.5, 2, 3, 9]})))
    data, _ = extend(base, nodes={"id": ["e"]}, features=pd.DataFrame({"size": [9], "id": ["e"]}))
    assert data.features[4] == base.features[0]


def test_one_new_row_keeps_the_fitted_styles_and_kinds(read, write, dense):
    header = "id;day;n;note;tags;v;on;label\n"
    rows = "a;01/02/2024;1,250;one two three four;p|q;1 0 2;yes;x\nb;25/03/2024;2,5;two four six eight;q;0 1 1;no;y\n"
    base = stored(read(header + rows))
    new = write("new.csv", header + "c;01/02/2024;1,250;one two three four;p|q;1 0 2;yes;\nd;;;;;;;\n")
    features = dense(extend(base, nodes=new)[0].features)
    np.testing.assert_array_equal(features[2], features[0])
    assert not features[3].any()


def test_nothing_added_changes_nothing(read, assert_same):
    base = stored(read(NODES))
    assert_same(extend(base)[0], base)


@pytest.mark.parametrize(
    ("additions", "message"),
    [
        ({"nodes": {"id": ["d"], "age": [1]}}, "no column 'city'"),
        ({"nodes": {"age": [1], "city": ["Oslo"]}}, "no column 'id'"),
        ({"edges": [("a", "ghost")]}, "'ghost'"),
        ({"nodes": {"id": ["a"]}, "features": np.ones((1, 2))}, "--features does not apply"),
    ],
)
def test_bad_additions_name_the_cause(read, additions, message):
    with pytest.raises(InputError, match=message):
        extend(stored(read(NODES)), **additions)
