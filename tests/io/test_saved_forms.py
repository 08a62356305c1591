"""Files as people save them give the same data as clean ones, or a message that names the cause."""

import csv
import gzip
import io
import re

import pytest

from nodewise.errors import InputError

NODES = [
    ["id", "spend", "city", "label"],
    ["Zoë", "1234.5", "Zürich", "café"],
    ["b", "", "Rome, Lazio", "bar"],
    ["c d", "2.25", "Zürich", ""],
    ["e", "-7", "Oslo", "bar"],
]
EDGES = [["source", "target", "amount"], ["Zoë", "b", "0.5"], ["b", "c d", "1200.25"], ["e", "Zoë", "3"]]


def saved(rows, separator=",", end="\n", **dialect):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=end, **dialect).writerows(rows)
    return text.getvalue()


def with_numbers(rows, spell):
    return [[spell(float(cell)) if re.fullmatch(r"-?[\d.]+", cell) else cell for cell in row] for row in rows]


FORMS = {
    "semicolons": lambda rows: saved(rows, ";"),
    "tabs": lambda rows: saved(rows, "\t"),
    "bars": lambda rows: saved(rows, "|"),
    "spaces": lambda rows: saved(rows, " ", quoting=csv.QUOTE_ALL),
    "decimal commas": lambda rows: saved(with_numbers(rows, lambda x: str(x).replace(".", ",")), ";"),
    "quoted decimal commas": lambda rows: saved(with_numbers(rows, lambda x: str(x).replace(".", ","))),
    "thousands and currency": lambda rows: saved(with_numbers(rows, lambda x: f"${x:,.2f}")),
    "byte-order mark": lambda rows: saved(rows).encode("utf-8-sig"),
    "Excel CSV": lambda rows: saved(rows, end="\r\n").encode("cp1252"),
    "Excel Unicode text": lambda rows: saved(rows, "\t", "\r\n").encode("utf-16"),
    "Excel separator line": lambda rows: "sep=;\n" + saved(rows, ";"),
    "spaces around values": lambda rows: saved([[f" {cell} " for cell in row] for row in rows]),
    "spaces before quotes": lambda rows: saved(rows, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "capital headers": lambda rows: saved([[name.upper() for name in rows[0]], *rows[1:]]),
    "empty rows": lambda rows: "\n" + saved([rows[0], [], *rows[1:3], [""] * len(rows[0]), *rows[3:]]) + " \n\n",
    "title": lambda rows: "Export of 3 May, by region\n" + saved(rows, ";"),
    "padded title": lambda rows: saved([["Export"] + [""] * (len(rows[0]) - 1), [""] * len(rows[0]), *rows]),
    "old Mac line ends": lambda rows: saved(rows, end="\r"),
    "mixed line ends": lambda rows: saved(rows[:2], end="\r\n") + saved(rows[2:]).rstrip(),
    "trailing separators": lambda rows: saved([[*row, ""] for row in rows]),
    "gzip": lambda rows: gzip.compress(saved(rows).encode()),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("table", ["nodes", "edges"])
def test_a_saved_form_gives_the_clean_result(read, assert_same, table, form):
    clean = {"nodes": saved(NODES), "edges": saved(EDGES)}
    changed = clean | {table: FORMS[form](NODES if table == "nodes" else EDGES)}
    options = {"label": "label", "weight": "amount", "directed": True}
    assert_same(read(**changed, **options), read(**clean, **options))


def test_a_node_table_without_a_header_takes_positions(read):
    for label in (2, "2", "-1"):
        data = read("a\t0.5\tx\nb\t1.5\ty\nc\t1\tx\n", label=label)
        assert (data.ids.tolist(), data.classes) == (["a", "b", "c"], ("x", "y"))


def test_a_row_of_totals_is_not_a_node(read, caplog):
    assert read("id,spend,label\na,1,x\nb,2,y\nTotal,3,\n").ids.tolist() == ["a", "b"]
    assert "row 4" in caplog.text


def test_a_quoted_cell_may_span_lines(read):
    assert read('id,note,label\na,"one\n# two, three",x\nb,four,y\n').ids.tolist() == ["a", "b"]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("id,n,label\na,1,x\nb,2,5,y\nc,3,x\n", "row 3.*3 cells"),
        ("id,n,label\na,1,x\nb,2\nc,3,x\n", "row 3.*3 cells"),
        ('id,n,label\na,1,x\nb,2,"y\nc,3,x\n', "row 3.*quote"),
        ('id,n,label\na,"1,234",x\nb,999,y\n', "row 2, column 'n'.*'1,234'.*--type n=number-comma"),
        ("id;n;label\na;1.234;x\nb;999;y\n", "row 2, column 'n'.*--type n=number-point"),
        ("id,day,label\na,01/02/2024,x\nb,03/04/2024,y\n", "row 2, column 'day'.*--type day=date-dmy"),
        ("", "empty"),
        ("id,label\n", "no rows"),
        (b"PK\x03\x04\x00\x00", "Save it as CSV"),
        (gzip.compress(b"id,label\na,x\n", mtime=0)[:-9], "can't be read"),
    ],
)
def test_an_ambiguous_or_broken_file_names_the_cause(read, nodes, message):
    with pytest.raises(InputError, match=message):
        read(nodes, label="label")


def test_a_type_or_another_column_settles_an_ambiguous_number(read):
    nodes = "id;n;m;label\na;1,234;{};x\nb;999;1;y\n"
    assert read(nodes.format("2,5")).features[0, 1] < 0
    assert read(nodes.format("2.5")).features[0, 1] > 0
    assert read(nodes.format("2"), types={"n": "number-point"}).features[0, 1] > 0


def test_a_header_that_is_narrower_than_its_rows_is_not_taken_for_a_title(read):
    with pytest.raises(InputError, match=r"row 1.*3 cells"):
        read("id,label\n1,x\n2,y\n3,x\n", '"source" "target"\n"1" 2 3\n"2" 1 3\n')
