"""A `Table` from a file (text, Parquet, JSON or JSON Lines), a data frame, an array or a list of rows."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from nodewise.errors import InputError
from nodewise.io.delimited import as_utf8, read_bytes, read_delimited, without_blank_ends
from nodewise.io.header import HeaderHints
from nodewise.io.messages import reading
from nodewise.io.table import INDEX, Table, clean, column_names


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_frame(source: Any) -> bool:
    return isinstance(source, pd.DataFrame | pa.Table) or (hasattr(source, "to_arrow") and hasattr(source, "columns"))


def file_type(path: Path) -> str:
    """The suffix, looking through `.gz`."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".gzip")
    return Path(name).suffix


def read_table(source: Any, role: str, hints: HeaderHints) -> Table:
    """`role` names a table that is no file, as in "the node table"."""
    if isinstance(source, Table):
        return source
    if is_path(source):
        return _from_file(Path(source).expanduser(), hints)
    with reading(role, "a table"):
        if isinstance(source, pd.DataFrame):
            return _from_pandas(source, role)
        if is_frame(source):
            return from_arrow(source if isinstance(source, pa.Table) else source.to_arrow(), role, first_row=0)
        if isinstance(source, Mapping):
            return _from_columns(source.items(), role, first_row=0)
        rows = source if isinstance(source, np.ndarray) else list(source)
        if len(rows) and isinstance(rows[0], Mapping):
            return from_records(list(rows), role, first_row=0)
        columns = rows.T if isinstance(rows, np.ndarray) else list(zip(*rows, strict=True)) or [(), ()]
        return _from_columns(enumerate(columns), role, first_row=0, has_header=False)


def read_json(path: Path) -> Any:
    """A JSON value, or the list of a JSON Lines file's values."""
    text = as_utf8(read_bytes(path), path).decode()
    lines = [(row, line) for row, line in enumerate(text.split("\n"), 1) if line.strip()]
    one_a_line = len(lines) > 1 and all(line.strip()[0] + line.strip()[-1] == "{}" for _, line in lines[:2])
    if file_type(path) == ".json" and not one_a_line:
        with reading(path, "JSON"):
            return json.loads(text)
    records = []
    try:
        for row, line in lines:  # noqa: B007
            records.append(json.loads(line))
    except ValueError as error:
        raise InputError(f"{path}, row {row} is not JSON ({error}). Put one whole record on each line.") from error
    return records


def from_json(value: Any, name: str) -> Table:
    """From a list of records or of rows, a map from id to record, or a map from id to label."""
    if isinstance(value, dict):
        cells = (cell if isinstance(cell, dict) else {"label": cell} for cell in value.values())
        return from_records([{"id": key} | cell for key, cell in zip(value, cells, strict=True)], name)
    if isinstance(value, list) and value and all(isinstance(record, dict) for record in value):
        return from_records(value, name)
    return read_table(value if isinstance(value, list) else [value], name, HeaderHints())


def from_records(records: Sequence[Mapping[Any, Any]], name: str, first_row: int = 1) -> Table:
    keys = dict.fromkeys(key for record in records for key in record)
    return _from_columns(((key, [record.get(key) for record in records]) for key in keys), name, first_row)


def as_column(values: Any) -> pa.Array:
    try:
        return clean(pa.array(values, from_pandas=True))
    except (pa.ArrowException, OverflowError, TypeError):  # Mixed types are read as a CSV file's would be.
        blank = (value is None or (np.ndim(value) == 0 and pd.isna(value)) for value in values)
        return clean(pa.array([None if skip else str(value) for value, skip in zip(values, blank, strict=True)]))


def _from_file(path: Path, hints: HeaderHints) -> Table:
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if file_type(path) in (".json", ".jsonl", ".ndjson"):
        return from_json(read_json(path), str(path))
    raw = read_bytes(path)
    if file_type(path) == ".npy":
        from nodewise.io.archives import npy_array

        return read_table(npy_array(raw, path), str(path), hints)
    if raw.startswith(b"PAR1"):
        from pyarrow import parquet

        with reading(path, "Parquet"):
            return from_arrow(parquet.ParquetFile(pa.BufferReader(raw)).read(), str(path), first_row=1)
    return without_blank_ends([read_delimited(as_utf8(raw, path), str(path), hints)])[0]


def _from_pandas(frame: pd.DataFrame, name: str) -> Table:
    columns = list(frame.items())
    index = frame.index
    # An index may hold the ids, unless it only counts the rows.
    if any(index.names) or not index.equals(pd.RangeIndex(len(frame))):
        levels = [(level or INDEX, index.get_level_values(k)) for k, level in enumerate(index.names)]
        columns += [(level, values) for level, values in levels if level not in frame.columns]
    return _from_columns(columns, name, first_row=0, has_header=not frame.columns.equals(pd.RangeIndex(frame.shape[1])))


def from_arrow(table: pa.Table, name: str, first_row: int) -> Table:
    names = column_names(INDEX if key == "__index_level_0__" else key for key in table.column_names)
    return Table(name, dict(zip(names, map(clean, table.columns), strict=True)), first_row + np.arange(len(table)))


def _from_columns(columns: Iterable[tuple[Any, Any]], name: str, first_row: int, has_header: bool = True) -> Table:
    pairs = list(columns)
    cells = dict(zip(column_names(key for key, _ in pairs), (as_column(values) for _, values in pairs), strict=True))
    if len(lengths := {len(column) for column in cells.values()}) > 1:
        raise InputError(f"The columns of {name} differ in length. Give each a value for every row.")
    return Table(name, cells, first_row + np.arange(max(lengths, default=0)), has_header)
