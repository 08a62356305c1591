"""A label column as class numbers and class names."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from shlex import quote
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.dataset import UNLABELLED
from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.ids import id_text
from nodewise.io.limits import check_class_count
from nodewise.io.messages import counted, listed, warn
from nodewise.io.options import Options
from nodewise.io.table import Table
from nodewise.io.tables import as_column


def class_key(name: object) -> int | str:
    """What the spellings of one class share: `Fraud` and `fraud`, or `1` and `1.0`."""
    text = " ".join(unicodedata.normalize("NFKC", str(name)).split()).casefold()
    text = re.sub(r"(?<=\w)\.$", "", text)
    return int(whole[1]) if (whole := re.fullmatch(r"(0|-?[1-9]\d{0,17})(?:[.,]0+)?", text)) else text


def read_labels(table: Table, column: str, options: Options, notes: list[str]) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Labels of shape (nodes,), or (nodes, classes) if multi-label, and the classes in sorted order."""
    where = f"{table.name}, column {column!r}"
    multilabel = options.multilabel or parse.is_list(table[column])
    if not multilabel and not any(table.lookup(name) == column for name in options.types):
        _refuse_joined_labels(table, column)
    rows, names = _label_items(table[column], multilabel, options.unlabelled)
    if options.unlabelled is not None and len(names) == len(_label_items(table[column], multilabel, None)[1]):
        notes.append(f"{where}: --unlabelled {options.unlabelled} matches no label that would otherwise be a class.")
    counts = {entry["values"]: entry["counts"] for entry in pc.value_counts(names).to_pylist()}
    if not multilabel:
        check_class_count(where, len(counts), len(names))
    classes = _classes(counts, where, notes)
    if not classes:
        raise InputError(f"{where} has no labels. Label some rows, or name another column with --label.")
    if pa.types.is_boolean(table[column].type):
        classes = tuple(name == "true" for name in classes)
    return _label_array(rows, _class_numbers(names, classes), len(table), classes, multilabel), classes


def labels_from_values(values: np.ndarray, options: Options, notes: list[str]) -> tuple[np.ndarray, tuple[Any, ...]]:
    return read_labels(
        Table("the labels", {"label": as_column(values)}, np.arange(len(values))), "label", options, notes
    )


def known_labels(table: Table, column: str, classes: tuple[Any, ...], multilabel: bool, unlabelled: Any) -> np.ndarray:
    """Labels in terms of a trained model's classes, which can't grow."""
    rows, names = _label_items(table[column], multilabel, unlabelled)
    numbers = _class_numbers(names, classes)
    if unseen := pc.unique(names.filter(numbers < 0)).to_pylist():
        warn(
            f"{table.name}, column {column!r}: ignored {counted(int((numbers < 0).sum()), 'label')} of classes that "
            f"the model has not seen ({listed(unseen)}). Fit again to learn them.",
        )
    return _label_array(rows, numbers, len(table), classes, multilabel)


def _label_items(column: pa.Array, multilabel: bool, unlabelled: Any) -> tuple[np.ndarray, pa.Array]:
    """Each label that is given, with its row."""
    rows, names = parse.tags(column) if multilabel else (np.arange(len(column)), id_text(column))
    markers = parse.NO_VALUE if unlabelled is None else (*parse.NO_VALUE, unlabelled)
    keep = parse.flags(names.is_valid()) & (_class_numbers(names, markers) < 0)
    return rows[keep], names.filter(keep)


def _classes(counts: dict[str, int], where: str, notes: list[str]) -> tuple[Any, ...]:
    spellings: dict[int | str, list[str]] = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        spellings[class_key(name)].append(name)
    missing = [key for key in spellings if key in parse.MISSING]
    numbers = [key for key in spellings if isinstance(key, int)]
    for names in spellings.values():
        if len(names) > 1:
            notes.append(f"{where}: merged the labels {listed(names)} into one class.")
    markers = listed(spellings[key][0] for key in missing)
    if numbers and len(numbers) + len(missing) == len(spellings):
        notes += [f"{where}: among numbers, {markers} is read as unlabelled."] if missing else []
        return tuple(sorted(numbers))
    if missing:
        warn(f"{where}: {markers} is read as a class. If it means unknown, pass it to --unlabelled.")
    return tuple(spellings[key][0] for key in sorted(spellings, key=str))


def _class_numbers(names: pa.Array, classes: tuple[Any, ...]) -> np.ndarray:
    distinct = pc.unique(names).drop_null()
    numbers = {class_key(name): number for number, name in enumerate(classes)}
    found = [numbers.get(class_key(name), UNLABELLED) for name in distinct.to_pylist()]
    return np.array([*found, UNLABELLED])[parse.positions(names, distinct)]


def _label_array(rows: np.ndarray, numbers: np.ndarray, count: int, classes: tuple, multilabel: bool) -> np.ndarray:
    rows, numbers = rows[numbers >= 0], numbers[numbers >= 0]
    if not multilabel:
        labels = np.full(count, UNLABELLED)
        labels[rows] = numbers
        return labels
    labels = np.full((count, len(classes)), UNLABELLED, np.int8)
    labels[rows] = 0
    labels[rows, numbers] = 1
    return labels


def _refuse_joined_labels(table: Table, column: str) -> None:
    """`a;b` is several labels if a or b also occurs elsewhere. Commas are common in names, so they need more."""
    cells = parse.text(table[column])
    names = set(pc.unique(cells).drop_null().to_pylist())
    parts = {name: {part.strip(" []'\"") for part in re.split("[;|,]", name)} - {""} for name in names}
    uses = Counter(part for each in parts.values() for part in each)
    wholes = {part for each in parts.values() if len(each) == 1 for part in each}
    joined = [
        name
        for name, each in parts.items()
        if len(each) > 1 and (any(uses[part] > 1 for part in each) if re.search("[;|]", name) else each <= wholes)
    ]
    if joined:
        row = int(np.argmax(parse.flags(pc.is_in(cells, pa.array(joined)))))
        raise InputError(
            f"{table.place(row, column)}: {cells[row].as_py()!r} looks like several labels. Pass --multilabel, "
            f"or --type {quote(column)}=category if it is one class."
        )
