import gzip
import json
import struct
import subprocess
import sys
from itertools import product
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.sparse as sp
from planted import communities, tables, write_tables

import nodewise as nw
from nodewise.io.store import STORE_FILE


@pytest.fixture
def in_pieces(monkeypatch):
    """Small inputs then take the way of large ones."""
    monkeypatch.setattr("nodewise.io.batches.BATCH_BYTES", 2000)
    monkeypatch.setattr("nodewise.io.container.MAPPED_FROM", 1)
    monkeypatch.setattr("nodewise.features.cells.VECTORS_AT_ONCE", 50)
    monkeypatch.setattr("nodewise.graph.csr.LARGE_FROM", 1)
    for module in "edges", "merging":
        monkeypatch.setattr(f"nodewise.io.{module}.PIECE", 300)


def assert_same_data(found, expected):
    forms = ["graph", "graph.undirected", "graph.reverse"][: 1 + 2 * expected.graph.directed]
    for form, name in product(forms, ("indptr", "indices", "weights", "edge_features")):
        first, second = map(attrgetter(f"{form}.{name}"), (found, expected))
        assert (first is None) == (second is None)
        if first is not None:
            np.testing.assert_allclose(first, second, rtol=1e-5, atol=1e-6, err_msg=name)
    features = (each.toarray() if sp.issparse(each) else each for each in (found.features, expected.features))
    np.testing.assert_array_equal(*features)
    np.testing.assert_array_equal(found.ids, expected.ids)
    np.testing.assert_array_equal(found.labels, expected.labels)
    np.testing.assert_equal([vars(each) for each in found.splits], [vars(each) for each in expected.splits])
    assert (found.classes, found.graph.directed) == (expected.classes, expected.graph.directed)


def messy_tables():
    nodes, edges = tables(labelled=0.7)
    generator = np.random.default_rng(0)
    nodes["part"] = generator.choice(["train", "valid", "test"], len(nodes))
    nodes["note"] = generator.choice(['say "hi"\nand go', "a, b", "plain words here"], len(nodes))
    nodes["vector"] = [" ".join(map(str, row)) for row in generator.random((len(nodes), 3)).round(2)]
    extra = pd.DataFrame({"source": ["n1", "n2", "nobody"], "target": ["n1", "ghost", "n3"]})
    edges = pd.concat([edges, edges[:100].rename(columns={"source": "target", "target": "source"}), extra])
    return nodes, edges.assign(amount=generator.integers(4, size=len(edges)), age=generator.random(len(edges)))


WRITERS = {
    "csv": lambda table, path: table.to_csv(path, index=False),
    "csv.gz": lambda table, path: table.to_csv(path, index=False, sep=";", lineterminator="\r\n"),
    "txt": lambda table, path: table.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "parquet": lambda table, path: table.to_parquet(path, index=False),
}


@pytest.mark.parametrize("ending", WRITERS)
@pytest.mark.parametrize("options", [{}, {"directed": True, "weight": "amount"}, {"weight": "amount", "split": "part"}])
def test_a_store_holds_what_load_reads(ending, options, tmp_path, request, caplog):
    paths = tmp_path / f"nodes.{ending}", tmp_path / f"edges.{ending}"
    for table, path in zip(messy_tables(), paths, strict=True):
        WRITERS[ending](table, path)
    expected = nw.load(paths[0], edges=paths[1], label="kind", **options)
    warnings = caplog.messages
    caplog.clear()
    request.getfixturevalue("in_pieces")
    stored = nw.prepare(paths[0], tmp_path / "store", edges=paths[1], label="kind", **options)
    assert_same_data(stored, expected)
    assert (stored.notes, caplog.messages) == (expected.notes, warnings)
    assert [path.name for path in (tmp_path / "store").iterdir()] == [STORE_FILE]
    assert not stored.features.flags.writeable


def test_batches_keep_a_late_column_and_take_a_stray_quote_as_text(tmp_path, request):
    sizes = ['5" disk', '"two\nlines, here"', "small"]
    rows = [f"n{k},{sizes[k % 3 if k else 0]},{'ab'[k % 2] if k > 300 else ''}," for k in range(400)]
    (tmp_path / "nodes.csv").write_text("\n".join(rows))
    options = {"edges": [("n1", "n2")], "id": 0, "label": -1}
    expected = nw.load(tmp_path / "nodes.csv", **options)
    request.getfixturevalue("in_pieces")
    assert_same_data(nw.prepare(tmp_path / "nodes.csv", tmp_path / "store", **options), expected)
    assert expected.classes == ("a", "b")


def test_edge_columns_are_fitted_on_rows_from_the_whole_file(tmp_path, in_pieces, monkeypatch):
    monkeypatch.setattr("nodewise.io.edge_table.SAMPLE_ROWS", 100)
    nodes, edges = tables()
    arguments = write_tables(tmp_path, nodes, edges.assign(day=np.linspace(0, 9.5, len(edges))))
    features = nw.prepare(arguments[0], tmp_path / "store", edges=arguments[2], label="kind").graph.edge_features
    assert (features.mean(), features.std()) == pytest.approx((0, 1), abs=0.05)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("n1,n2,-1", "row 701, column 'weight': the weight is -1"),
        ("n1,n2", "row 701: 'n1,n2' doesn't have the 3 cells"),
    ],
)
def test_a_fault_deep_in_the_file_names_its_row_and_leaves_nothing(row, message, tmp_path, in_pieces):
    tables()[0].to_csv(tmp_path / "nodes.csv", index=False)
    rows = ["source,target,weight", *(f"n{k % 200},n{k % 199},1" for k in range(699)), row, *["n3,n4,1"] * 300]
    (tmp_path / "edges.csv.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    with pytest.raises(nw.InputError, match=message):
        nw.prepare(
            tmp_path / "nodes.csv", tmp_path / "out", edges=tmp_path / "edges.csv.gz", label="kind", weight="weight"
        )
    assert not (tmp_path / "out").exists()


def test_counting_from_one_is_refused_even_if_the_sample_misses_it(tmp_path, in_pieces, monkeypatch):
    monkeypatch.setattr("nodewise.io.edge_table.SAMPLE_ROWS", 10)
    edges = pd.DataFrame({"source": np.arange(999) % 238 + 1, "target": np.arange(999) % 237 + 2})
    edges.loc[501, "target"] = 240
    arguments = write_tables(tmp_path, tables()[0].drop(columns="id"), edges)
    with pytest.raises(nw.InputError, match="seems to count its rows from 1"):
        nw.prepare(arguments[0], tmp_path / "store", edges=arguments[2], label="kind")


def test_any_input_can_be_stored(data_dir, tmp_path, in_pieces):
    for source in data_dir / "npz/texas.npz", communities(directed=True):
        expected = source if isinstance(source, nw.Dataset) else nw.load(source)
        stored = nw.prepare(source, tmp_path / "store")
        assert_same_data(stored, expected)
        assert stored.fingerprint == expected.fingerprint


def test_every_command_takes_a_store(cli, tmp_path):
    files, store = write_tables(tmp_path, *tables(labelled=0.5)), tmp_path / "store"
    cli("prepare", *files, "--out", store)
    quick = "--recipe", "sage", "--epochs", 2, "--split", "60/20/20"
    for data, out in (files, "a"), ([store], "b"):
        cli("fit", *data, *quick, "--out", tmp_path / out)
    assert (tmp_path / "a/predictions.csv").read_bytes() == (tmp_path / "b/predictions.csv").read_bytes()
    assert cli("diagnose", store, "--json").out == cli("diagnose", *files, "--json").out
    assert json.loads(cli("evaluate", store, *quick, "--runs", 1, "--json").out)["runs"][0]["plan"] == "full"
    cli("ablate", store, *quick, "--runs", 1, "--vary", "loss.kind=savage")
    cli("prepare", store, "--out", tmp_path / "copy")
    assert "fixed by `nodewise prepare`" in cli("diagnose", store, "--label", "x", status=2).err
    assert "without --directed" in cli("diagnose", store, "--directed", status=2).err
    assert "no random split" in cli("prepare", *files, "--split", "60/20/20", "--out", store, status=2).err
    assert "didn't write" in cli("prepare", *files, "--out", tmp_path, status=2).err
    assert "didn't write" in cli("fit", store, "--out", store, status=2).err


def test_a_newer_damaged_or_unsafe_store_is_refused(tmp_path):
    nw.prepare(communities(), tmp_path)
    path = tmp_path / STORE_FILE
    whole = path.read_bytes()
    arrays = safetensors.numpy.load(whole)
    safetensors.numpy.save_file(arrays, path, {"format_version": "2"})
    with pytest.raises(nw.InputError, match=r"format version 2.*Upgrade"):
        nw.load(tmp_path)
    safetensors.numpy.save_file(arrays | {"graph.indices": arrays["graph.indices"] + 1}, path, {"format_version": "1"})
    with pytest.raises(nw.InputError, match="outside the graph"):
        nw.load(tmp_path)
    path.write_bytes(whole[:-100])
    with pytest.raises(nw.InputError, match=r"damaged.*prepare it again"):
        nw.load(tmp_path)


def test_offsets_beyond_two_billion_entries(tmp_path):
    """Nearly all the entries are a hole in a sparse file, which reads as edges from node 0."""
    nodes, filler, last = 2050, 2**20, np.array([5, 6, 7], np.int32)
    nw.prepare(communities(nodes, classes=2), tmp_path)
    path = tmp_path / STORE_FILE
    arrays = safetensors.numpy.load(path.read_bytes())
    count = (nodes - 1) * filler + len(last)
    arrays["graph.indptr"] = np.append(np.arange(nodes) * filler, count)
    del arrays["graph.indices"]
    small = safetensors.numpy.save(arrays, {"format_version": "1"})
    (length,) = struct.unpack("<Q", small[:8])
    header, body = json.loads(small[8 : 8 + length]), small[8 + length :]
    padding = -len(body) % 8
    header["padding"] = {"dtype": "U8", "shape": [padding], "data_offsets": [len(body), start := len(body) + padding]}
    header["graph.indices"] = {"dtype": "I32", "shape": [count], "data_offsets": [start, start + 4 * count]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text + body)
        file.seek(padding + 4 * (count - len(last)), 1)
        file.write(last.tobytes())

    graph = nw.load(tmp_path).graph
    assert graph.indptr[-2] > 2**31
    sampled, _ = nw.sampling.NeighborSampler(graph, 5).sample([nodes - 1], layers=1)
    assert sampled.tolist() == [nodes - 1, *last]
    ((_, block),) = graph.row_blocks(np.array([nodes - 1]))
    assert block.indices.tolist() == (graph.placed(slice(nodes - 1, nodes), 1).indices - 1).tolist() == [5, 6, 7]
    x = nw.ops.as_features(np.arange(nodes, dtype=np.float32)[:, None])
    assert nw.ops.aggregate(block, x).item() == 18
    path.unlink()


@pytest.mark.parametrize(
    "folder", sorted((Path(__file__).parent.parent / "saved_stores").glob("*")), ids=lambda path: path.name
)
def test_every_format_version_still_opens(folder):
    expected = nw.load(folder / "nodes.csv", edges=folder / "edges.csv", label="kind", split="part", weight="amount")
    assert_same_data(nw.load(folder), expected)


def test_a_store_that_lacks_an_array_is_refused(tmp_path):
    nw.prepare(communities(), tmp_path)
    arrays = safetensors.numpy.load_file(tmp_path / STORE_FILE)
    del arrays["labels"]
    safetensors.numpy.save_file(arrays, tmp_path / STORE_FILE, {"format_version": "1"})
    with pytest.raises(nw.InputError, match="a store"):
        nw.load(tmp_path)


def test_preparing_needs_no_pytorch(tmp_path):
    nodes, edges = tables()
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    edges.to_csv(tmp_path / "edges.csv", index=False)
    command = [sys.executable, "-X", "importtime", "-m", "nodewise", "prepare", "nodes.csv", "--edges", "edges.csv"]
    done = subprocess.run(
        [*command, "--label", "kind", "--out", "store"], cwd=tmp_path, capture_output=True, check=True
    )
    assert b" pyarrow\n" in done.stderr
    assert b" torch\n" not in done.stderr
