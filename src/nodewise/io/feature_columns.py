"""A table's feature columns: choose each one's kind, fit and apply its encoder, and say how it was read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.dataset import UNLABELLED, Matrix
from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.features.columns import KINDS, Encoder, encode_column, fit_column
from nodewise.features.kinds import infer_kind, is_nearly_unique, mean_words
from nodewise.io.contents import Contents
from nodewise.io.messages import counted, listed, warn
from nodewise.io.options import Options
from nodewise.io.styles import STYLED_TYPES, column_style
from nodewise.io.table import INDEX, Table

COPY_AGREEMENT = 0.98


def add_feature_columns(contents: Contents, table: Table, used: set[str | None], options: Options) -> list[Encoder]:
    """Encode the columns that have no other role. The table has a row for each node, in order."""
    for column, kind in options.types.items():
        if kind not in KINDS and kind not in STYLED_TYPES:
            raise InputError(f"--type {column}={kind}: the kinds are {', '.join([*KINDS, *STYLED_TYPES])}.")
    contents.found_columns |= {column for column in (*options.drop, *options.types) if table.lookup(column)}
    types = {name: kind for column, kind in options.types.items() if (name := table.lookup(column))}
    names = table.columns.keys() - used - {INDEX} - set(map(table.lookup, options.drop))
    encoders = _fit_columns(table, names, types, contents.notes)
    contents.features += encode_columns(table, encoders, contents.notes)
    _warn_of_label_copies(table, encoders, contents.labels, contents.notes)
    return encoders


def stated_type(table: Table, column: str | None, options: Options) -> str | None:
    return next((kind for name, kind in options.types.items() if column and table.lookup(name) == column), None)


def _fit_columns(table: Table, names: Iterable[str], types: Mapping[str, str], notes: list[str]) -> list[Encoder]:
    """Encoders for the usable columns, in the order of their names, so that the file's own order doesn't matter."""
    encoders, readings = [], defaultdict(list)
    for name in sorted(names, key=lambda name: (name.zfill(9) if name.isdigit() else name.casefold(), name)):
        cells, stated = table[name], types.get(name)
        if stated is None or cells.null_count == len(cells):
            kind = infer_kind(name, cells)
        else:
            kind = STYLED_TYPES[stated][0] if stated in STYLED_TYPES else stated
        if kind in KINDS and table.has_header and _is_constant(cells):
            kind = "constant"
        if kind in KINDS:
            encoder = {"column": name} | fit_column(kind, cells, column_style(table, name, kind, stated))
            if encoder.get("values") == [] and not encoder.get("flag"):
                kind = "identifier"
            else:
                encoders.append(encoder)
                readings[f"read as {_describe(encoder)}"].append(name)
        _remark_on_names(table, name, kind if stated is None else "", notes)
        if kind in ("blank", "constant") or (kind == "identifier" and stated):
            readings[f"dropped, as {'every cell is blank' if kind == 'blank' else 'it tells no nodes apart'}"].append(
                name
            )
    for reading, columns in readings.items():
        total = f" ({len(columns):,} columns)" if len(columns) > 30 else ""
        notes.append(f"{table.name}: {listed(columns, 30)}{total} {reading}.")
    return encoders


def encode_columns(table: Table, encoders: list[Encoder], notes: list[str], *, new: bool = False) -> list[Matrix]:
    """A block of features for each encoder. A `new` table is not the one that they were fitted on."""
    blocks = []
    for encoder in encoders:
        name = table.lookup(encoder["column"])
        if name is None:
            raise InputError(
                f"{table.name} has no column {encoder['column']!r}, which the model was fitted with. "
                "Add it; its cells may be blank."
            )
        style = column_style(table, name, encoder["kind"], None, encoder["style"]) if new else encoder["style"]
        block, oddities = encode_column(encoder | {"style": style}, table[name])
        blocks.append(block)
        for remark, rows in oddities.items():
            examples = listed(pc.unique(parse.text(table[name].take(rows))).fill_null("")[:4].to_pylist(), 3)
            message = f"{table.place(rows[0], name)}: {counted(len(rows), 'cell')} {remark} ({examples})."
            if remark.startswith("not a"):
                warn(notes, message if new else f"{message} Correct them, or change the kind with --type.")
            elif new:
                notes.append(message)
    return blocks


def _warn_of_label_copies(table: Table, encoders: list[Encoder], labels: np.ndarray, notes: list[str]) -> None:
    """Only warn: dropping the column would let the test labels decide what a model sees."""
    if labels.ndim == 2:
        labels = np.where(
            labels[:, 0] == UNLABELLED, UNLABELLED, np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        )
    known = labels != UNLABELLED
    classes, labels = np.unique(labels[known], return_inverse=True)
    if not 2 <= len(classes) < len(labels):
        return
    for name in (encoder["column"] for encoder in encoders if encoder["kind"] != "vector"):
        values = parse.text(table[name].filter(known)).fill_null("").dictionary_encode()
        if not len(classes) <= len(values.dictionary) <= 2 * len(classes) + 1:
            continue
        pairs, counts = np.unique(labels * len(values.dictionary) + values.indices.to_numpy(), return_counts=True)
        # Each class's commonest value; the column is a copy if these differ and cover nearly every row.
        order = np.argsort(-counts, kind="stable")
        commonest = order[np.unique(pairs[order] // len(values.dictionary), return_index=True)[1]]
        distinct = len(np.unique(pairs[commonest] % len(values.dictionary))) == len(classes)
        if distinct and counts[commonest].sum() >= COPY_AGREEMENT * len(labels):
            warn(
                notes,
                f"{table.name}: the column {name!r} copies the label, so scores will be too good to be true. "
                f"Unless it is known for unlabelled nodes too, pass --drop {name}.",
            )


def _is_constant(cells: pa.Array) -> bool:
    return all(len(pc.unique(parse.text(part))) == 1 for part in (cells[:100], cells))


def _remark_on_names(table: Table, name: str, kind: str, notes: list[str]) -> None:
    if kind == "identifier":
        warn(
            notes,
            f"{table.name}: the column {name!r} is a row number or an identifier, and is not used. "
            f"To use it, pass --type {name}=number or another kind.",
        )
    elif kind == "text" and mean_words(table[name]) < 4 and is_nearly_unique(table[name]):
        warn(
            notes,
            f"{table.name}: the column {name!r} looks like unique names; only the words that they share are used. "
            f"To leave it out, pass --drop {name}.",
        )


def _describe(encoder: Encoder) -> str:
    kind = encoder["kind"]
    details = {
        "log scale": encoder.get("unit"),
        "decimal comma": encoder["style"] == ",",
        "day first": encoder["style"] == "dmy",
        "month first": encoder["style"] == "mdy",
        counted(len(encoder.get("values", ())), "word" if kind == "text" else "value"): "values" in encoder,
        "rare values share one": encoder.get("rare"),
        f"length {encoder.get('width')}": "width" in encoder,
        "blank is a category" if kind == "category" else "blanks filled and flagged": encoder.get("flag"),
    }
    shown = ", ".join(detail for detail, applies in details.items() if applies)
    return f"{kind} ({shown})" if shown else kind
