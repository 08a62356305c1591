"""`--features`: a matrix with a row a node, a table with an id column, or a JSON map from id to a list."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from nodewise.dataset import Matrix
from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.archives import npy_array
from nodewise.io.batches import joined, read_batches
from nodewise.io.contents import Contents
from nodewise.io.delimited import read_bytes
from nodewise.io.feature_columns import add_feature_columns, encode_columns
from nodewise.io.header import HeaderHints
from nodewise.io.ids import distinct_nodes, match, stored_ids
from nodewise.io.keys import MOST, share_matched
from nodewise.io.limits import check_feature_count
from nodewise.io.matrices import feature_matrix
from nodewise.io.messages import counted, listed, reading, warn
from nodewise.io.names import is_id_name
from nodewise.io.objects import as_array
from nodewise.io.options import Options
from nodewise.io.table import Table
from nodewise.io.tables import as_column, file_type, from_json, is_frame, is_path, read_json


def add_features(contents: Contents, options: Options) -> None:
    if "features" in contents.encoding:
        options.refuse({"features"}, f"{contents.name} has its own feature matrix")
    name, source = open_features(options.features, contents.encoding.get("id"), options.scratch)
    ids, notes = stored_ids(contents.ids), contents.notes
    first = len(contents.features)
    if isinstance(source, Table):
        table, key = _aligned(source, ids, contents.encoding.get("id"), notes)
        label = table.lookup(contents.encoding["label"]) if table.has_header and "label" in contents.encoding else None
        if label is not None:
            notes.append(f"{name}: not using the column {label!r}, which has the label's name.")
        encoders = add_feature_columns(contents, table, {key, label}, options)
        contents.encoding["features"] = {"kind": "table", "id": key, "columns": encoders}
    elif isinstance(source, Mapping):
        contents.features.append(block := _index_lists(source, name, ids, None, notes))
        contents.encoding["features"] = {"kind": "indices", "width": block.shape[1]}
        notes.append(f"{name}: read as lists of indices.")
    else:
        contents.add_matrix(feature_matrix(source, name, len(ids)))
        notes.append(f"{name}: read with a row for each node, in order.")
    width = sum(block.shape[1] for block in contents.features[first:])
    notes.append(f"{name} gives the last {counted(width, 'column')} of the feature matrix.")


def new_features(saved: dict[str, Any], features: Any, ids: pa.Array, notes: list[str]) -> list[Matrix]:
    """The blocks that `add_features` made, for the new nodes `ids`."""
    expected = {"table": "a table", "indices": "a JSON map of index lists", "matrix": "a matrix"}[saved["kind"]]
    name, source = ("", None) if features is None else open_features(features, saved.get("id"))
    kind = "table" if isinstance(source, Table) else "indices" if isinstance(source, Mapping) else "matrix"
    if source is None or kind != saved["kind"]:
        raise InputError(
            f"The model was fitted with features from {expected}. Give the new nodes' in one, with --features."
        )
    if kind == "table":
        return encode_columns(_aligned(source, ids, saved["id"], notes)[0], saved["columns"], notes, new=True)
    if kind == "indices":
        return [_index_lists(source, name, ids, saved["width"], notes)]
    block = feature_matrix(source, name, len(ids))
    if block.shape[1] != saved["width"]:
        raise InputError(f"{name} has {counted(block.shape[1], 'column')}. Give the {saved['width']:,} of the model.")
    return [block]


def open_features(source: Any, id_column: str | None, scratch: Path | None = None) -> tuple[str, Any]:
    """A name, and a `Table`, a map from id to indices, or a matrix."""
    name = str(source) if is_path(source) else "the features"
    if scratch and is_path(source) and Path(source).suffix.lower() == ".npy":
        with reading(name, "a .npy file"):
            return name, np.lib.format.open_memmap(Path(source).expanduser(), "r")
    if is_path(source) and file_type(path := Path(source).expanduser()) in (".npy", ".json"):
        source = npy_array(read_bytes(path), path) if file_type(path) == ".npy" else read_json(path)
        if isinstance(source, list) and source and isinstance(source[0], dict):
            return name, from_json(source, name)
    if isinstance(source, Mapping):
        if _holds_indices(source):
            return name, source
        return name, from_json(
            {key: row if isinstance(row, dict) else {"features": row} for key, row in source.items()}, name
        )
    if is_path(source) or is_frame(source):
        hints = HeaderHints([] if id_column is None else [id_column])
        return name, joined(read_batches(source, name, hints, scratch), scratch)
    return name, source if isinstance(source, list) else as_array(source)


def _holds_indices(lists: Mapping[Any, Any]) -> bool:
    """Lists of one length that repeat their values, as 0/1 rows and counts do, are vectors."""
    rows = list(lists.values())
    if not all(isinstance(row, list) and all(type(item) is int and item >= 0 for item in row) for row in rows):
        return False
    return len({len(row) for row in rows}) > 1 or all(len(set(row)) == len(row) for row in rows)


def _index_lists(lists: Mapping[Any, list], name: str, ids: pa.Array, width: int | None, notes: list[str]) -> Matrix:
    rows = _rows_of_nodes(as_column([str(key) for key in lists]), ids, name, notes)
    everything = list(lists.values())
    chosen = [everything[row] if row >= 0 else [] for row in rows]
    largest = max(chain.from_iterable(chosen), default=0)
    check_feature_count(name, largest + 1)
    indices = np.fromiter(chain.from_iterable(chosen), np.int32)
    nodes = np.repeat(np.arange(len(ids), dtype=np.int32), [len(row) for row in chosen])
    width = width or largest + 1
    if (unseen := indices >= width).any():
        notes.append(
            f"{name}: left out {counted(int(unseen.sum()), 'unseen feature')} ({listed(np.unique(indices[unseen]))})."
        )
    places = nodes[~unseen], indices[~unseen]
    return sp.csr_array((np.ones(len(places[0]), bool), places), shape=(len(ids), width)).astype(np.float32)


def _aligned(table: Table, ids: pa.Array, id_column: str | None, notes: list[str]) -> tuple[Table, str | None]:
    """The table with a row for each node in order, and its id column."""
    notes += table.notes
    key = _key_column(table, ids, id_column)
    if key is None:
        if len(table) != len(ids):
            raise InputError(
                f"{table.name} has no column that matches the nodes' ids, and {counted(len(table), 'row')} for "
                f"{counted(len(ids), 'node')}. Add a column named 'id'."
            )
        notes.append(f"{table.name} has no id column, so its rows are taken in the order of the nodes.")
        return table, None
    table = distinct_nodes(table, key, notes)
    rows = _rows_of_nodes(table[key], ids, table.name, notes)
    columns = {name: column.take(pa.array(rows, mask=rows < 0)) for name, column in table.columns.items()}
    return replace(table, columns=columns, rows=table.rows[rows]), key


def _key_column(table: Table, ids: pa.Array, id_column: str | None) -> str | None:
    named = [name for name in table.columns if is_id_name(name)]
    if table.has_header and (key := (id_column and table.lookup(id_column)) or next(iter(named), None)):
        return key
    scalar = (name for name, column in table.columns.items() if not parse.is_list(column))
    unique = (name for name in scalar if len(table[name].unique()) > 0.9 * len(table))
    return next((name for name in unique if share_matched(table[name], ids) > MOST), None)


def _rows_of_nodes(keys: pa.Array, ids: pa.Array, name: str, notes: list[str]) -> np.ndarray:
    """For each node its row among `keys`, or -1."""
    nodes = match(keys, ids)
    rows = np.full(len(ids), -1)
    rows[nodes[nodes >= 0]] = np.flatnonzero(nodes >= 0)
    if (missing := rows < 0).any():
        problem = (
            f"{name} has no features for {counted(int(missing.sum()), 'node')} ({listed(ids.filter(missing)[:6])})."
        )
        if missing.mean() > MOST:
            raise InputError(f"{problem} Its ids look like {listed(keys[:3])}; give --features the nodes' own ids.")
        warn(f"{problem} They are read as blank.")
    if spare := int((nodes < 0).sum()):
        notes.append(f"{name}: not using {counted(spare, 'row')} for other ids.")
    return rows
