"""`load`: pick the reader for a file, a folder, a name or a Python object."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nodewise.dataset import Dataset
from nodewise.errors import InputError
from nodewise.io.archives import read_mat, read_npz
from nodewise.io.contents import Contents
from nodewise.io.downloads import DOWNLOADS, downloaded
from nodewise.io.ogb import is_ogb, read_ogb
from nodewise.io.options import COLUMN_OPTIONS, Column, Options
from nodewise.io.planetoid import find_planetoid, read_planetoid
from nodewise.io.store import find_store, read_store

ARCHIVES = {".npz": read_npz, ".mat": read_mat}


def load(
    data: Any,
    *,
    edges: Any = None,
    label: Any = None,
    id: Column | None = None,
    source: Column | None = None,
    target: Column | None = None,
    weight: Column | None = None,
    features: Any = None,
    drop: Column | Iterable[Column] = (),
    types: Mapping[Any, str] | None = None,
    unlabelled: Any = None,
    multilabel: bool = False,
    directed: bool = False,
    split: Column | None = None,
    scratch: Path | None = None,
) -> Dataset:
    """Read a graph with its features and labels. `Dataset.notes` says how it was read.

    A column is a name, or a position from 0 in a file with no header.

    Args:
        data: A node table (a file, or a pandas or Polars frame), a graph file, a benchmark file or folder,
            a store, a public data set's name, a NetworkX graph, a PyTorch Geometric `Data`, or a feature matrix.
        edges: The edge table, an array of pairs, or a SciPy adjacency matrix. A table's other columns become
            edge features.
        label: The label column, or an array with a label for each node. A blank label means unlabelled.
        id: The node table's id column. It is found from names and values if left out, as are `source` and `target`.
        source: The edge table's column of sources.
        target: The edge table's column of targets.
        weight: The edge table's column of weights. Without it, every edge has weight 1.
        features: More features: a matrix or .npy file, a table with an id column, or a JSON map of index lists.
        drop: Columns of the node or edge table that are not to be features.
        types: The kinds of columns that would be read wrongly, such as `{"postcode": "category"}`.
        unlabelled: A label that means "unknown".
        multilabel: Whether a label cell lists several classes, as in `a;b`.
        directed: Whether an edge from a to b differs from one from b to a.
        split: A column of train/valid/test marks, or of dates for a split by time.
        scratch: A folder for long tables to pass through, as `prepare` has them do. The result is mapped from it.

    Raises:
        InputError: The input is wrong or ambiguous. The message names the place and the fix.
    """
    dropped = (drop,) if isinstance(drop, str | int) else tuple(drop or ())
    options = Options(
        edges=edges,
        label=label,
        id=id,
        source=source,
        target=target,
        weight=weight,
        features=features,
        drop=dropped,
        types=dict(types or {}),
        unlabelled=unlabelled,
        multilabel=multilabel,
        directed=directed,
        split=split,
        scratch=scratch,
    )
    if isinstance(data, str | os.PathLike) and (store := find_store(Path(data).expanduser())):
        return read_store(store, options)
    contents = _read(data, options)
    if features is not None:
        from nodewise.io.feature_files import add_features

        add_features(contents, options)
    return contents.dataset(options)


def _read(data: Any, options: Options) -> Contents:
    if isinstance(data, str | os.PathLike):
        path = Path(data).expanduser()
        # A folder that only shares the name, such as an earlier run's output, doesn't hide the public set.
        if data in DOWNLOADS and not (path.is_file() or is_ogb(path) or find_planetoid(path)):
            _refuse_table_options(data, options)
            with downloaded(str(data)) as copy:
                return _read_path(copy, options)
        return _read_path(path, options)
    from nodewise.io.objects import read_object

    return read_object(data, options)


def _read_path(path: Path, options: Options) -> Contents:
    if path.is_file() and (reader := ARCHIVES.get(path.suffix.lower())):
        options.refuse(COLUMN_OPTIONS | {"edges"}, f"{path} holds arrays, with its own edges")
        return reader(path, options)
    if is_ogb(path):
        _refuse_table_options(path, options)
        return read_ogb(path, options)
    if planetoid := find_planetoid(path):
        _refuse_table_options(path, options)
        return read_planetoid(planetoid, options)
    if not path.exists():
        raise InputError(f"{path} does not exist. Give a file, a benchmark folder, or one of {', '.join(DOWNLOADS)}.")
    # The table readers need pandas and Arrow, which the benchmark formats do without.
    from nodewise.io.graph_files import read_file

    return read_file(path, options)


def _refuse_table_options(name: object, options: Options) -> None:
    options.refuse(COLUMN_OPTIONS | {"edges", "label"}, f"{name} has its own edges and labels, and no columns")
