"""What each reader finds in its format, and the one way in which that becomes a `Dataset`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nodewise.dataset import Dataset, Matrix, Split, is_labelled
from nodewise.errors import InputError
from nodewise.features.degrees import encode_degrees, fit_degrees, neighbour_counts, row_counts
from nodewise.graph import Graph
from nodewise.io.edges import EdgeRows
from nodewise.io.limits import check_class_count
from nodewise.io.matrices import dense, feature_matrix, side_by_side
from nodewise.io.messages import counted, warn
from nodewise.io.options import Column, Options


@dataclass(eq=False)
class Contents:
    name: str
    ids: np.ndarray
    edges: EdgeRows
    labels: np.ndarray
    classes: tuple[Any, ...]
    features: list[Matrix] = field(default_factory=list)
    """Blocks of columns: the node table's first, then the format's own matrix or that of `--features`."""
    splits: list[Split] = field(default_factory=list)
    encoding: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    found_columns: set[Column] = field(default_factory=set)
    """The columns of --drop and --type that some table had."""
    oriented: bool = False
    """Whether the order of an edge's ends carries information even when the graph is undirected."""

    def add_matrix(self, matrix: Matrix) -> None:
        if matrix.shape[1]:
            self.features.append(matrix)
            self.encoding["features"] = {"kind": "matrix", "width": matrix.shape[1]}

    def add_edge_matrix(self, values: Any, name: object) -> None:
        """Edge features that a format gives as numbers, with a row for each edge row."""
        features = dense(feature_matrix(values, name, len(self.edges.sources), of="edge"))
        self.edges = replace(self.edges, features=features)
        self.notes.append(f"{name} gives {counted(features.shape[1], 'edge feature')}.")

    def add_split(self, train: np.ndarray, valid: np.ndarray, test: np.ndarray) -> None:
        """Add a split given as node numbers. Unlabelled nodes are left out of it."""
        parts = [np.unique(part).astype(np.int64) for part in (train, valid, test)]
        nodes = np.concatenate(parts)
        if nodes.size and (nodes.min() < 0 or nodes.max() >= len(self.ids)):
            raise InputError(f"{self.name}: the split names nodes outside 0 to {len(self.ids) - 1:,}. Correct it.")
        if (shared := np.flatnonzero(np.bincount(nodes) > 1)).size:
            raise InputError(
                f"{self.name}: node {self.ids[shared[0]]} is in more than one of train, valid and test. Put it in one."
            )
        train, valid, test = (part[self.known[part]] for part in parts)
        if not train.size:
            raise InputError(
                f"{self.name}: the split has no labelled training node. Mark some labelled nodes as train."
            )
        self.splits.append(Split(train, valid, test))

    @property
    def known(self) -> np.ndarray:
        return is_labelled(self.labels)

    def dataset(self, options: Options) -> Dataset:
        for flag, columns in (("--drop", options.drop), ("--type", options.types)):
            if missing := [column for column in columns if column not in self.found_columns]:
                raise InputError(f"The data has no column {missing[0]!r} for {flag}. Check its spelling.")
        if options.multilabel and self.labels.ndim == 1:
            raise InputError(f"{self.name} has one class a node. Leave out --multilabel.")
        if self.labels.ndim == 1:
            check_class_count(f"The label of {self.name}", len(self.classes), int(self.known.sum()))
        graph = self.edges.graph(len(self.ids), options.directed, self.notes, options.scratch)
        if not graph.num_edges:
            warn("The graph has no edges, so each node is classified alone. Give them with --edges.")
        features = side_by_side(self.features, options.scratch) if self.features else self._degree_features(graph)
        notes = tuple(self.notes)
        return Dataset(graph, self.ids, features, self.labels, self.classes, tuple(self.splits), self.encoding, notes)

    def _degree_features(self, graph: Graph) -> np.ndarray:
        if self.oriented or graph.directed:
            counts, what = row_counts(self.edges.sources, self.edges.targets, len(self.ids)), "in- and out-degree"
        else:
            counts, what = neighbour_counts(graph), "degree"
        self.encoding["degrees"] = fit_degrees(counts)
        self.notes.append(f"The nodes have no features, so each gets its log {what}.")
        return encode_degrees(self.encoding["degrees"], counts)
