"""What each reader finds in its format, and the one way in which that becomes a `Dataset`."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nodewise.dataset import UNLABELLED, Dataset, Matrix, Split, is_labelled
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


def numbered_contents(name: str, edges: EdgeRows, labels: Any, options: Options, class_names: Any = ()) -> Contents:
    """Contents whose ids are row numbers, from a label a node or a 0/1 row a node."""
    values = dense(labels)
    if not values.size or values.ndim not in (1, 2):
        raise InputError(f"{name}: the labels have shape {values.shape}. Give one label, or one 0/1 row, a node.")
    notes: list[str] = []
    if values.ndim == 2 and values.shape[1] > 1:
        numbers, classes = _indicator_labels(values, name, options, notes)
    elif values.dtype.kind in "iufb":
        numbers, classes = _numeric_labels(values.ravel(), name, options)
    else:
        from nodewise.io.labels import labels_from_values

        numbers, classes = labels_from_values(values.ravel(), options, notes)
    names = [str(name) for name in class_names]
    if len(set(names)) == len(names) and set(classes) <= set(range(len(names))):
        classes = tuple(names[number] for number in classes)
    if not classes:
        raise InputError(f"{name} has no labelled node. Label some nodes.")
    encoding = {"unlabelled": None if options.unlabelled is None else str(options.unlabelled)}
    return Contents(name, np.arange(len(values)), edges, numbers, classes, encoding=encoding, notes=notes)


def _blank(values: np.ndarray, options: Options) -> np.ndarray:
    try:
        marker = np.nan if options.unlabelled is None else float(options.unlabelled)
    except ValueError:
        raise InputError(
            f"The labels are numbers, and --unlabelled is {options.unlabelled!r}. Give a number."
        ) from None
    return ~np.isfinite(values) | (values == marker)


def _numeric_labels(values: np.ndarray, name: str, options: Options) -> tuple[np.ndarray, tuple]:
    known = ~_blank(values, options)
    classes, numbers = np.unique(values[known], return_inverse=True)
    if classes.dtype.kind == "f":
        classes = classes.astype(np.int64 if (classes == np.floor(classes)).all() else str)
    labels = np.full(len(values), UNLABELLED)
    labels[known] = numbers
    if classes[:2].tolist() == [-1, 0]:
        warn(f"{name}: the label -1 is read as a class. If it means unknown, pass --unlabelled -1.")
    return labels, tuple(classes.tolist())


def _indicator_labels(values: np.ndarray, name: str, options: Options, notes: list[str]) -> tuple[np.ndarray, tuple]:
    if values.dtype.kind not in "iufb" or not np.isin(values[~_blank(values, options)], (0, 1)).all():
        raise InputError(f"{name}: labels of shape {values.shape} must be 0 or 1, with a column for each class.")
    rows = np.where(_blank(values, options).any(axis=1, keepdims=True), UNLABELLED, values.astype(np.float32))
    classes = tuple(range(values.shape[1]))
    if options.multilabel or rows.sum(axis=1).max() > 1:
        notes.append(f"{name} is multi-label, with {counted(len(classes), 'label')}.")
        return rows.astype(np.int8), classes
    return np.where(rows.max(axis=1) == 1, rows.argmax(axis=1), UNLABELLED), classes
