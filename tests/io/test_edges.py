import numpy as np
import pandas as pd
import pytest

from nodewise.errors import InputError
from nodewise.io import load


@pytest.mark.parametrize(("rows", "merged"), [("b,a", 0), ("a,b\nb,a", 1), ("a,b\na,b", 1), ("b,a\na,b\nb,a", 2)])
def test_either_order_and_repeats_give_the_same_data(read, assert_same, rows, merged):
    data = read(edges=f"source,target\nb,c\n{rows}\n")
    assert_same(data, read(edges="source,target\na,b\nb,c\n"))
    assert any(f"Merged {merged} repeated" in note for note in data.notes) == bool(merged)


def test_a_graph_without_features_gets_standardised_log_degrees(read):
    def standardised(counts):
        logs = np.log1p(counts)
        return (logs - logs.mean(axis=0)) / logs.std(axis=0)

    edges = "source,target\na,b\na,c\nb,a\n"
    np.testing.assert_allclose(read(edges=edges).features, standardised([[2], [1], [1], [0]]), atol=1e-6)
    directed = read(edges=edges, directed=True)
    np.testing.assert_allclose(directed.features, standardised([[1, 2], [1, 1], [1, 0], [0, 0]]), atol=1e-6)


@pytest.mark.parametrize("weight", ["-1", "inf", "", "nan", "heavy", "1e300"])
def test_a_bad_weight_names_its_row(read, weight):
    with pytest.raises(InputError, match=r"edges.csv, row 5, column 'w'.*--weight"):
        read(edges=f"source,target,w\n# a comment\na,b,1\n\nb,c,{weight}\n", weight="w")


def test_weights_merge_by_their_mean_and_dropped_rows_are_counted(read, pairs):
    data = read(edges="source,target,w\na,b,1\nb,a,4\nc,c,1\nc,d,0\n", weight="w")
    assert pairs(data) == {("a", "b"): 2.5}
    for count in ("1 self-loop", "1 repeated edge row", "1 edge of weight zero"):
        assert count in " ".join(data.notes)


def test_a_column_is_the_weight_only_on_request(read):
    data = read(edges="source,target,weight\na,b,5\nb,c,2\n")
    assert data.graph.weights is None
    assert "'weight' is a feature, and is the weight only with --weight weight" in " ".join(data.notes)


def test_no_edges_at_all(read, write, caplog):
    for data in (read(edges="source,target\n"), load(write("only.csv", "id,label\na,x\nb,y\n"))):
        assert data.graph.num_edges == 0
        assert np.isfinite(data.features).all()
    assert "no edges" in caplog.text


@pytest.mark.parametrize(
    "edges",
    [
        "a,b\nb,c\n",
        "a b\nb c",
        "  a    b \nb  c\n",
        "# Nodes: 4 Edges: 2\n# From\tTo\na\tb\nb\tc\n",
        "# first, of two\n#x\nfrom,to\na,b\n# then, the next\nb,c\n",
        "% konect\na b 1\nb c 1\n",
        "payee,payer\nb,a\nc,b\n",
        "one,other\na,b\nb,c\n",
        "id,amount,left,right\n1,5,a,b\n2,7,b,c\n",
        "Edge list\nsource target\na b\nb c\n",
    ],
)
def test_headers_and_comments_keep_the_first_edge(read, pairs, edges):
    assert set(pairs(read(edges=edges, directed=True))) == {("a", "b"), ("b", "c")}


def test_ids_may_start_with_a_hash(read, pairs):
    assert set(pairs(read("id,label\n#a,x\n#b,y\nc,x\n", "#a,#b\n#b,c\n"))) == {("#a", "#b"), ("#b", "c")}


def test_ids_are_kept_exactly(read, pairs):
    ids = ["007", "7", "NA", "null", "Zoë Ann", "725731259612196864", "=1+1", "x'); DROP TABLE ids;--"]
    data = read("id,label\n" + "".join(f"{id},a\n" for id in ids), "007,7\nNA,null\nZoë Ann,725731259612196864\n")
    assert data.ids.tolist() == ids
    assert set(pairs(data)) == set(zip(ids[0:6:2], ids[1:6:2], strict=True))


def test_float_spellings_match_integer_ids_unless_a_node_has_them(read, pairs):
    nodes = "id,label\n838,a\n1,b\n2,a\n725731259612196865,b\n"
    data = read(nodes, "838.0,1\n8.38e+02,2.000\n7.25731259612196865e17,1\n")
    assert set(pairs(data)) == {(838, 1), (838, 2), (1, 725731259612196865)}
    assert set(pairs(read(nodes + "838.0,b\n", "1,838.0\n"))) == {("1", "838.0")}


def test_a_few_edges_to_unknown_ids_are_dropped_and_shown(read, pairs, caplog):
    data = read(edges="source,target\na,b\nb,ghost\nb,c\n")
    assert set(pairs(data)) == {("a", "b"), ("b", "c")}
    for part in ("row 3, column 'target'", "1 of 3 rows", "'ghost'", "dropped"):
        assert part in caplog.text


def test_when_most_edges_match_no_id_the_matching_column_is_named(read):
    with pytest.raises(InputError, match="--id email"):
        read("id,email,label\n1,a@x,p\n2,b@x,q\n", "source,target\na@x,b@x\n")
    with pytest.raises(InputError, match="'u', 'v' would match"):
        read(edges="p,q,u,v\n1,2,a,b\n", source="p", target="q")


def test_the_id_column_is_found_from_its_values(read):
    assert read("code,email,label\n1,a@x,p\n2,b@x,q\n", "from,to\na@x,b@x\n").ids.tolist() == ["a@x", "b@x"]
    assert read("age,label\n30,p\n41,q\n52,p\n", "0,2\n").ids.tolist() == [0, 1, 2]


def test_two_plausible_choices_name_the_option(read):
    with pytest.raises(InputError, match="--id"):
        read("old,new,label\n1,2,p\n2,3,q\n3,1,p\n", "from,to\n1,2\n2,3\n")
    with pytest.raises(InputError, match="--source and --target"):
        read(edges="buyer,seller,broker\na,b,c\n")
    with pytest.raises(InputError, match="--label"):
        read("id,age,plan\na,1,x\nb,2,y\n")


def test_row_numbers_counted_from_one_are_refused(read):
    with pytest.raises(InputError, match="from 1"):
        read("age,label\n30,p\n41,q\n52,p\n63,q\n", "1,2\n2,3\n1,3\n3,4\n")


def test_repeated_and_blank_ids(read):
    with pytest.raises(InputError, match=r"rows 2 and 4.*'a'"):
        read("id,label\na,x\nb,y\na,y\n")
    with pytest.raises(InputError, match=r"row 3, column 'id'.*blank"):
        read("id,label\na,x\n,y\nb,y\n")
    data = read("id,label\na,x\nb,y\na,x\n")
    assert data.ids.tolist() == ["a", "b"]
    assert "merged 1 repeated row" in " ".join(data.notes)


@pytest.mark.parametrize("spelling", ["{}", "n{}'", "é{}\0", "{:07}", "{:08}", "x" * 61 + "{}", "x" * 70 + "{}"])
def test_a_large_join_gives_each_row_its_own_nodes(spelling):
    random = np.random.default_rng(0)
    names = np.array([spelling.format(number) for number in random.permutation(5100)] + [None], dtype=object)
    ends = random.integers(0, len(names), (2, 70_000))
    edges = pd.DataFrame({"source": names[ends[0]], "target": names[ends[1]]})
    data = load(pd.DataFrame({"id": names[:5000], "label": np.arange(5000) % 2}), edges=edges, directed=True)
    expected = np.unique((ends[1] * 5000 + ends[0])[(ends[0] != ends[1]) & (ends < 5000).all(axis=0)])
    np.testing.assert_array_equal(data.graph.destinations * 5000 + data.graph.indices, expected)


@pytest.mark.parametrize(
    "option", [{"drop": ["nope"]}, {"types": {"nope": "number"}}, {"weight": "nope"}, {"id": "nope"}]
)
def test_an_option_for_a_missing_column_is_refused(read, option):
    with pytest.raises(InputError, match="no column 'nope'"):
        read(label="label", **option)
