"""What a reader returns, and the part of it that training may see."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.graph import Graph

Matrix: TypeAlias = np.ndarray | sp.csr_array

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Split:
    """Three disjoint sets of labelled nodes, as sorted node numbers."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Labels:
    """Some nodes' labels: class numbers of shape (k,), or 0/1 rows of shape (k, classes) for multi-label data."""

    nodes: np.ndarray
    values: np.ndarray

    def __len__(self) -> int:
        return len(self.nodes)

    def __getitem__(self, rows: np.ndarray | slice) -> Labels:
        return Labels(self.nodes[rows], self.values[rows])

    @property
    def multilabel(self) -> bool:
        return self.values.ndim == 2

    def among(self, nodes: np.ndarray) -> Labels:
        """The labels of those of the distinct `nodes` that have one, numbered by their place in `nodes`."""
        position = np.full(max(nodes.max(initial=0), self.nodes.max(initial=0)) + 1, -1)
        position[nodes] = np.arange(len(nodes))
        places = position[self.nodes]
        return Labels(places[places >= 0], self.values[places >= 0])

    def memberships(self, num_classes: int) -> sp.csr_array:
        """The labels as sparse 0/1 rows of shape (k, classes)."""
        return Labels(np.arange(len(self)), self.values).as_rows(len(self), num_classes)

    def as_rows(self, num_nodes: int, num_classes: int) -> sp.csr_array:
        """A sparse 0/1 row for each node of the graph, empty where there is no label."""
        rows, classes = np.nonzero(self.values) if self.multilabel else (slice(None), self.values)
        places = self.nodes[rows].astype(np.int32), classes.astype(np.int32)
        return sp.csr_array((np.ones(len(classes), np.int64), places), shape=(num_nodes, num_classes))

    def indicators(self, num_classes: int) -> np.ndarray:
        """The labels as float32 0/1 rows of shape (k, classes)."""
        return (self.values if self.multilabel else self.values[:, None] == np.arange(num_classes)).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Task:
    """All that a model may learn from. It has no field for test labels, so none can leak."""

    graph: Graph
    features: Matrix
    num_classes: int
    train: Labels
    valid: Labels
    has_features: bool = True
    """False if `features` holds nothing but degrees."""


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A graph with its nodes' ids, features and labels. Make one with `nodewise.load`."""

    graph: Graph
    ids: np.ndarray
    """The user's id of each node, in the input's order: integers, or an object array of strings."""
    features: Matrix
    """Finite float32 values of shape (nodes, columns)."""
    labels: np.ndarray
    """Class numbers of shape (nodes,), or int8 0/1 rows for multi-label data. `UNLABELLED` fills the unknown."""
    classes: tuple[Any, ...]
    """The user's name of each class: all strings, all integers or all booleans."""
    splits: tuple[Split, ...] = ()
    """The splits that came with the data."""
    encoding: dict[str, Any] = field(default_factory=dict)
    """How the files were read and the columns encoded, as plain JSON values. It is saved with a model."""
    notes: tuple[str, ...] = ()
    """What the reader did that the user should know: how each column was read, and rows merged or dropped."""

    def __repr__(self) -> str:
        return f"<Dataset: {self.summary}>"

    @property
    def summary(self) -> str:
        return (
            f"{self.graph.num_nodes:,} nodes ({len(self.labelled):,} labelled), "
            f"{self.graph.num_edges:,} edges, {self.features.shape[1]:,} features, {len(self.classes):,} classes"
        )

    @property
    def multilabel(self) -> bool:
        return self.labels.ndim == 2

    @property
    def has_features(self) -> bool:
        """False if the data came with none, so that `features` holds degrees."""
        return "degrees" not in self.encoding

    @property
    def reserves_test_labels(self) -> bool:
        """Whether the data marks nodes as test nodes. A split by time only says how to score."""
        return bool(self.splits) and "split_by_time" not in self.encoding

    @property
    def labelled(self) -> np.ndarray:
        """The numbers of the nodes that have a label."""
        return np.flatnonzero(is_labelled(self.labels))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a result depends on: the graph, the features, the labels and the splits."""
        graph, features = self.graph, self.features
        values = (
            (features.data, features.indices, features.indptr) if isinstance(features, sp.csr_array) else [features]
        )
        splits = (nodes for split in self.splits for nodes in vars(split).values())
        edges = graph.indptr, graph.indices, graph.weights, graph.edge_features, graph.directed
        return fingerprint(*edges, *values, features.shape, self.labels, *splits)

    def labels_of(self, nodes: np.ndarray) -> Labels:
        return Labels(nodes, self.labels[nodes])

    def task(self, split: Split) -> Task:
        train, valid = self.labels_of(split.train), self.labels_of(split.valid)
        return Task(self.graph, self.features, len(self.classes), train, valid, self.has_features)


def fingerprint(*parts: Any) -> str:
    """The SHA-256 of arrays and plain values."""
    digest = hashlib.sha256()
    for part in parts:
        array = isinstance(part, np.ndarray)
        digest.update(repr((part.dtype.name, part.shape) if array else part).encode())
        digest.update(np.asarray(part).ravel().data if array else b"")
    return digest.hexdigest()


def is_labelled(labels: np.ndarray) -> np.ndarray:
    """For each class number or 0/1 row, whether it is known."""
    return (labels[:, 0] if labels.ndim == 2 else labels) != UNLABELLED


def check_dataset(data: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"The data must come from nodewise.load(...), not be a {type(data).__name__}.")
