"""Generates graphs of any size for benchmarks: heavy-tailed degrees, planted classes and shuffled ids."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from nodewise.errors import InputError

_CELLS_AT_ONCE = 2**23
_SPLIT_NAMES = pa.array(["train", "valid", "test"])


def write(
    folder: str | os.PathLike[str],
    nodes: int,
    edges: int,
    features: int = 100,
    classes: int = 47,
    *,
    homophily: float = 0.5,
    signal: float = 0.15,
    train_share: float = 1 / 12,
    seed: int = 0,
) -> tuple[Path, Path]:
    """Write `nodes.parquet` (id, label, split, f0, f1...) and `edges.parquet` (source, target), and return their paths.

    An end of an edge is the node of rank ⌊nodes · u²⌋, for a uniform u, so degrees follow a power law with exponent 3.
    The share `homophily` of the edges stay within a class. A few rows repeat others, or are self-loops.
    Features are standard normal noise around a centre for each class, whose own deviation is `signal`.
    A fifth as many nodes as train are marked for validation, and the rest for testing.
    """
    if not (2 <= classes <= nodes and edges >= 1 and features >= 0 and 0 <= homophily <= 1 and 0 < train_share < 0.8):
        raise InputError("Give at least 2 classes, as many nodes, an edge, a homophily up to 1 and a share below 0.8.")
    generator, paths = np.random.default_rng(seed), (Path(folder, "nodes.parquet"), Path(folder, "edges.parquet"))
    Path(folder).mkdir(parents=True, exist_ok=True)
    ids = generator.permutation(nodes)
    centres = signal * generator.standard_normal((features, classes), np.float32)
    _write(paths[0], _node_tables(generator, ids, centres, train_share))
    _write(paths[1], _edge_tables(generator, ids, edges, classes, homophily))
    return paths


def _node_tables(
    generator: np.random.Generator, ids: np.ndarray, centres: np.ndarray, train_share: float
) -> Iterator[pa.Table]:
    """A node's class is its rank's remainder. Neither its id nor its row says anything of either."""
    order, trained = generator.permutation(len(ids)), round(train_share * len(ids))
    parts = generator.permutation(np.searchsorted([trained, trained + trained // 5], np.arange(len(ids)), "right"))
    length = _CELLS_AT_ONCE // (len(centres) + 3)
    for first in range(0, len(ids), length):
        ranks = order[first : first + length]
        labels = ranks % centres.shape[1]
        values = centres.take(labels, axis=1) + generator.standard_normal((len(centres), len(ranks)), np.float32)
        columns = {"id": ids[ranks], "label": labels, "split": _SPLIT_NAMES.take(parts[first : first + length])}
        yield pa.table(columns | {f"f{index}": column for index, column in enumerate(values)})


def _edge_tables(
    generator: np.random.Generator, ids: np.ndarray, edges: int, classes: int, homophily: float
) -> Iterator[pa.Table]:
    for first in range(0, edges, _CELLS_AT_ONCE // 2):
        count = min(_CELLS_AT_ONCE // 2, edges - first)
        sources, targets = (len(ids) * np.square(generator.random((2, count)))).astype(np.int32)
        alike = targets - targets % classes + sources % classes
        targets = np.where((generator.random(count, np.float32) < homophily) & (alike < len(ids)), alike, targets)
        yield pa.table({"source": ids[sources], "target": ids[targets]})


def _write(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
