import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.io import load


@pytest.fixture
def encode(read, dense):
    """The features and the notes of a CSV file with one feature column."""

    def encode(cells, name="x", **options):
        frame = pd.DataFrame({"id": [f"n{k}" for k in range(len(cells))], name: pd.Series(cells, dtype=object)})
        frame["label"] = ["p", *"q" * (len(cells) - 1)]
        data = read(frame.to_csv(index=False), "n0,n1\n", **options)
        assert json.loads(json.dumps(data.encoding, allow_nan=False)) == data.encoding
        assert data.features.dtype == np.float32
        return dense(data.features), " ".join(data.notes)

    return encode


def test_blank_numbers_are_filled_and_flagged(encode):
    features, notes = encode(["10", "", "30", "NA"])
    np.testing.assert_allclose(features, [[-1, 0], [0, 1], [1, 0], [0, 1]])
    assert "'x' read as number (blanks filled and flagged)" in notes


def test_a_skewed_number_is_compressed(encode):
    values = np.sort(np.random.default_rng(0).lognormal(0, 3, 200))
    features, notes = encode(values.tolist())
    assert "log scale" in notes
    assert features.max() < 5
    assert (np.diff(features[:, 0]) >= 0).all()


def test_a_stray_word_among_numbers_is_reported(encode, caplog):
    features, _ = encode([*np.linspace(0, 1, 20), "pending"])
    assert features[-1].tolist() == [0, 1]
    assert "row 22, column 'x'" in caplog.text


def test_the_country_na_and_a_blank_are_categories(encode):
    assert encode(["NA", "US", "", "NA"])[0].tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0]]


def test_an_accent_typed_in_two_ways_is_one_category(encode):
    assert encode(["Zu\u0308rich", "Zürich", "Bern"])[0].tolist() == [[0, 1], [0, 1], [1, 0]]


def test_a_blank_column_is_dropped_and_reported(encode):
    assert "'x' dropped, as every cell is blank" in encode(["", "", ""])[1]


@pytest.mark.parametrize("cells", [("TRUE", "false"), ("yes", "No"), ("Y", "N"), ("1", "0"), ("1.0", "0.0")])
def test_booleans(encode, cells):
    assert encode([*cells, ""])[0].tolist() == [[1, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "cells",
    [
        ["01/02/2024", "13/03/2024", "05/06/2025"],
        ["2/1/2024", "3/13/2024", "6/5/2025"],
        ["01.02.2024", "13.03.2024", "05.06.2025"],
        ["1 Feb 2024", "13-Mar-2024", "June 5, 2025"],
        ["2024-02-01T01:00:00+01:00", "2024-03-13 00:00", "2025/06/05"],
    ],
)
def test_dates_in_any_spelling(encode, cells):
    expected, notes = encode(["2024-02-01", "2024-03-13", "2025-06-05", ""])
    assert "read as date" in notes
    assert expected[0, 0] < expected[1, 0] < expected[2, 0]
    np.testing.assert_allclose(encode([*cells, ""])[0], expected)


@pytest.mark.parametrize("spell", ["{},{},{}", "[{}, {}, {}]", "{} {} {}", "[{} {} {}]", "{};{};{}"])
def test_a_vector_in_one_cell(encode, spell):
    features, _ = encode([spell.format(0.5, -1, 2), "", spell.format(1, 0, 0)])
    assert features.tolist() == [[0.5, -1, 2, 0], [0, 0, 0, 1], [1, 0, 0, 0]]


def test_tags(encode):
    assert encode(["a;b", "b", "", "c; a"])[0].tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1]]


def test_free_text_is_compared_by_its_words(encode):
    features, notes = encode(["my card was stolen today", "Stolen card, please help", "", "please send the new rates"])
    assert "read as text" in notes
    similarity = features @ features.T
    assert similarity[0, 1] > 0.5
    assert similarity[0, 3] == similarity[2, 2] == 0


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("row", range(1, 13)),
        ("account_id", [1000 + 7 * k for k in range(12)]),
        ("email", [f"user{k}@example.org" for k in range(12)]),
        ("name", [f"First{k} Last{k}" for k in range(12)]),
    ],
)
def test_an_identifier_is_named_and_not_used(encode, caplog, name, cells):
    assert "no features" in encode(list(cells), name)[1]
    assert repr(name) in caplog.text


def test_codes_are_categories_and_the_user_can_overrule(encode):
    assert "read as category" in encode(["01234", "99501", "01234"])[1]
    assert "read as category" in encode([17, 4, 17], "store_id")[1]
    assert encode([17, 4, 17], types={"X": "category"})[0].tolist() == [[1, 0], [0, 1], [1, 0]]
    assert "no features" in encode([17, 4, 17], drop=["x"])[1]
    with pytest.raises(InputError, match="the kinds are number"):
        encode([1, 2], types={"x": "float"})


def test_many_categories_make_a_sparse_matrix():
    nodes = pd.DataFrame({"shop": [f"s{k % 40}" for k in range(200)], "label": np.arange(200) % 3})
    assert isinstance(load(nodes, edges=[(0, 1)]).features, sp.csr_array)


def test_a_copy_of_the_label_is_named_and_labels_never_change_the_features(caplog):
    labels = np.array(["p", "q", "r"] * 10)
    nodes = pd.DataFrame({"outcome": np.char.upper(labels), "size": np.arange(30) % 4, "label": labels})
    nodes["part"] = ["train"] * 9 + ["valid"] * 6 + ["test"] * 15
    data = load(nodes, edges=[(0, 1)], split="part")
    assert "'outcome' copies the label" in caplog.text
    assert "'size'" not in caplog.text
    nodes.loc[15:, "label"] = np.random.default_rng(0).permutation(labels[15:])
    scrambled = load(nodes, edges=[(0, 1)], split="part")
    np.testing.assert_array_equal(scrambled.features, data.features)
    assert scrambled.encoding == data.encoding


def test_features_from_a_matrix_a_table_or_index_lists(read, write, dense, tmp_path):
    expected = [[1, 0, 1], [0, 1, 0], [0, 0, 0], [0, 0, 1]]
    np.save(tmp_path / "x.npy", expected)
    for features in (
        tmp_path / "x.npy",
        sp.csr_matrix(expected),
        write("x.json", '{"d": [2], "a": [2, 0], "b": [1], "c": []}'),
        write("rows.json", '{"d": [0, 0, 1], "a": [1, 0, 1], "b": [0, 1, 0], "c": [0, 0, 0]}'),
        write("x.csv", "key,p,q,r\nd,0,0,1\nc,0,0,0\nb,0,1,0\na,1,0,1\n"),
        write("plain.csv", "1,0,1\n0,1,0\n0,0,0\n0,0,1\n"),
    ):
        assert dense(read(features=features).features).tolist() == expected


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (np.ones((3, 2)), "4 nodes"),
        (np.array([[1], [2], [np.nan], [4]]), "row 2, column 0"),
        ({"a": [10**12], "b": [], "c": [], "d": []}, "claims"),
        ({"w": [1], "x": []}, "no features for 4 nodes"),
    ],
)
def test_bad_features_are_refused(read, features, message):
    with pytest.raises(InputError, match=message):
        read(features=features)
