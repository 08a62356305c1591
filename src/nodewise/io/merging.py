"""Builds a graph from more edge rows than memory holds: it sorts them into buckets of destinations, on disk."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nodewise.graph import Graph
from nodewise.io.scratch import PIECE, Pile
from nodewise.slices import pieces


def merge_on_disk(columns: dict[str, np.ndarray], num_nodes: int, directed: bool, scratch: Path) -> Graph:
    """What `Graph.from_edges` makes of the `sources`, the `targets` and any `weights` and `features`."""
    counts, indices, weights, features = np.zeros(num_nodes, np.int64), Pile(scratch), Pile(scratch), Pile(scratch)
    weighted = False
    for bucket in _buckets(columns, num_nodes, directed, scratch):
        rows = {name: pile.taken() for name, pile in bucket.items()}
        part = Graph.from_edges(
            rows["sources"], rows["targets"], num_nodes, rows.get("weights"),
            directed=True, edge_features=rows.get("features"),
        )  # fmt: skip
        counts += np.diff(part.indptr)
        indices.add(part.indices)
        weighted |= part.weighted
        if "weights" in rows:
            weights.add(part.values)
        if part.edge_features is not None:
            features.add(part.edge_features)
    return Graph(
        np.append(0, np.cumsum(counts)),
        indices.whole(),
        weights.whole() if weighted else None,
        directed=directed,
        edge_features=features.whole() if features.count else None,
    )


def _buckets(columns: dict[str, np.ndarray], num_nodes: int, directed: bool, scratch: Path) -> list[dict[str, Pile]]:
    """The rows for each run of destinations. A piece has as many rows as there are nodes, or more."""
    length, totals = max(PIECE, num_nodes), np.zeros(num_nodes, np.int64)
    for rows in _each_way(columns, directed, length):
        totals += np.bincount(rows["targets"], minlength=num_nodes)
    starts, bucket_of = np.unique((np.cumsum(totals) - totals) // length, return_inverse=True)
    bucket_of = bucket_of.astype(np.min_scalar_type(len(starts)))  # NumPy sorts small integers by radix.
    buckets = [{name: Pile(scratch) for name in columns} for _ in starts]
    for rows in _each_way(columns, directed, length):
        numbers = bucket_of[rows["targets"]]
        order, bounds = np.argsort(numbers, kind="stable"), np.cumsum(np.bincount(numbers, minlength=len(buckets)))
        for name, values in rows.items():
            for bucket, part in zip(buckets, np.split(values[order], bounds[:-1]), strict=True):
                bucket[name].add(part)
    return buckets


def _each_way(columns: dict[str, np.ndarray], directed: bool, length: int) -> Iterator[dict[str, np.ndarray]]:
    for piece in pieces(len(columns["sources"]), length):
        yield (rows := {name: np.asarray(values[piece]) for name, values in columns.items()})
        if not directed:
            yield rows | {"sources": rows["targets"], "targets": rows["sources"]}


def derive_on_disk(graph: Graph, scratch: Path) -> None:
    """Give a directed graph its `reverse` and `undirected` forms, which would otherwise be made in memory."""
    heads = Pile(scratch)
    for rows, block in graph.row_blocks():
        heads.add(block.destinations + np.int32(rows.start))
    backward = {"sources": heads.whole(), "targets": graph.indices}
    backward |= {} if graph.weights is None else {"weights": graph.weights}
    graph.undirected = merge_on_disk(backward, graph.num_nodes, False, scratch)
    backward |= {} if graph.edge_features is None else {"features": graph.edge_features}
    graph.reverse = merge_on_disk(backward, graph.num_nodes, True, scratch)
