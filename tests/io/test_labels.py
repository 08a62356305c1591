import pandas as pd
import pytest

from nodewise.errors import InputError
from nodewise.io import load


@pytest.fixture
def labelled(read):
    def labelled(labels, **options):
        return read("id,label\n" + "".join(f'{k},"{label}"\n' for k, label in enumerate(labels)), "0,1\n", **options)

    return labelled


def test_minus_one_is_a_class_unless_it_is_declared_unlabelled(labelled):
    data = labelled(["-1", "1", "", "1.0"])
    assert (data.classes, data.labels.tolist()) == ((-1, 1), [0, 1, -1, 1])
    data = labelled(["-1", "1", "2", "NA"], unlabelled="-1")
    assert (data.classes, data.labels.tolist()) == ((1, 2), [-1, 0, 1, -1])


def test_spellings_of_one_class_are_merged_and_reported(labelled):
    data = labelled(["Fraud", "fraud ", "fraud", "ok", "ｏｋ.", "ok"])  # noqa: RUF001
    assert (data.classes, data.labels.tolist()) == (("fraud", "ok"), [0, 0, 0, 1, 1, 1])
    assert "merged the labels 'fraud', 'Fraud'" in " ".join(data.notes)


def test_class_names_stay_as_written(labelled):
    names = ("-5", "007", "<script>alert(1);</script>", "=1+1", "@SUM(A1)", "Rome, Lazio")
    assert labelled(names).classes == names


def test_joined_labels_need_multilabel(labelled):
    data = labelled(["a;b", "a", ""], multilabel=True)
    assert (data.classes, data.labels.tolist()) == (("a", "b"), [[1, 1], [1, 0], [-1, -1]])
    with pytest.raises(InputError, match=r"row 2.*--multilabel"):
        labelled(["a;b", "a", ""])
    assert labelled(["a;b", "a"], types={"label": "category"}).classes == ("a", "a;b")


def test_frames_keep_their_labels_types():
    def classes(labels):
        return load(pd.DataFrame({"label": labels}), edges=[(0, 1)]).classes

    assert [type(name) for name in classes([True, None, False])] == [bool, bool]
    assert [type(name) for name in classes([10.0, None, 2.0])] == [int, int]
    assert classes([["b", "a"], None, ["c"]]) == ("a", "b", "c")


def test_a_label_with_a_class_for_nearly_every_row_is_refused(labelled):
    with pytest.raises(InputError, match=r"column 'label' has 29 different values.*--label"):
        labelled([*range(29), 0])
    with pytest.raises(InputError, match="no labels"):
        labelled(["", ""])


def parts(data):
    (split,) = data.splits
    return split.train.tolist(), split.valid.tolist(), split.test.tolist()


def test_a_split_from_marks(read):
    nodes = "id,part,label\na,Train,x\nb,val,y\nc,test,x\nd,train,\ne,,y\n"
    data = read(nodes, split="part")
    assert parts(data) == ([0], [1], [2])
    assert "degrees" in data.encoding
    with pytest.raises(InputError, match=r"row 4, column 'part'.*'tset'"):
        read(nodes.replace("test", "tset"), split="part")


@pytest.mark.parametrize("spell", ["2024-03-{:02}", "20{:02}"])
def test_a_split_by_time_tests_on_the_newest(read, spell):
    nodes = "id,seen,label\n" + "".join(f"{k},{spell.format(20 - k)},{k % 2}\n" for k in range(10))
    assert parts(read(nodes, "0,1\n", split="seen")) == ([3, 4, 5, 6, 7, 8, 9], [2], [0, 1])
