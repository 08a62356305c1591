"""The raw folders of the Open Graph Benchmark's node-property data sets (Hu et al. 2020)."""

from __future__ import annotations

import csv
import gzip
from pathlib import Path

import numpy as np

from nodewise.errors import InputError
from nodewise.io.contents import Contents
from nodewise.io.edges import edges_from_pairs
from nodewise.io.matrices import feature_matrix
from nodewise.io.messages import reading
from nodewise.io.numbered import numbered_contents
from nodewise.io.options import Options


def is_ogb(folder: Path) -> bool:
    return _file(folder / "raw", "edge") is not None


def read_ogb(folder: Path, options: Options) -> Contents:
    raw = folder / "raw"
    labels = _numbers(raw, "node-label", np.float32)
    edges = edges_from_pairs(_numbers(raw, "edge", np.int32), _file(raw, "edge"), len(labels))
    contents = numbered_contents(str(folder), edges, labels, options, _class_names(folder))
    if path := _file(raw, "node-feat"):
        contents.add_matrix(feature_matrix(_numbers(raw, "node-feat", np.float32), path, len(labels)))
    if path := _file(raw, "edge-feat"):
        contents.add_edge_matrix(_numbers(raw, "edge-feat", np.float32), path)
    # The sets with edge features list each undirected edge once, so the order of its ends means nothing.
    contents.oriented = contents.edges.features is None
    for split in sorted(folder.glob("split/*/")):
        contents.add_split(*(_numbers(split, part, np.int64) for part in ("train", "valid", "test")))
    return contents


def _file(folder: Path, stem: str) -> Path | None:
    return next((path for suffix in (".csv.gz", ".csv") if (path := folder / (stem + suffix)).is_file()), None)


def _numbers(folder: Path, stem: str, dtype: type) -> np.ndarray:
    path = _file(folder, stem)
    if path is None:
        raise InputError(f"{folder / stem}.csv.gz is missing. Unpack the whole OGB archive again.")
    with reading(path, "rows of numbers"):
        return np.loadtxt(path, dtype=dtype, delimiter=",", ndmin=2)


def _class_names(folder: Path) -> list[str]:
    for path in folder.glob("mapping/labelidx2*.csv.gz"):
        with reading(path, "a table of class names"), gzip.open(path, "rt", encoding="utf-8", newline="") as lines:
            return [row[1] for row in csv.reader(lines)][1:]
    return []
