"""Contents whose ids are row numbers, with labels from an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from nodewise.dataset import UNLABELLED
from nodewise.errors import InputError
from nodewise.io.contents import Contents
from nodewise.io.edges import EdgeRows
from nodewise.io.matrices import dense
from nodewise.io.messages import counted, warn
from nodewise.io.options import Options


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
