"""A table's feature columns: choose each one's kind, fit and apply its encoder, and say how it was read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from shlex import quote
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.dataset import Matrix, is_labelled
from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.features.columns import KINDS, Encoder, Oddities, encode_column, fit_column
from nodewise.features.kinds import infer_kind, is_nearly_unique, mean_words
from nodewise.io.contents import Contents
from nodewise.io.matrices import set_aside
from nodewise.io.messages import counted, listed, warn
from nodewise.io.options import Options
from nodewise.io.splits import holds_marks
from nodewise.io.styles import STYLED_TYPES, column_style
from nodewise.io.table import INDEX, Table

_THREADS_FROM = 20_000
COPY_AGREEMENT = 0.98
UNUSABLE = {"blank": "every cell is blank", "constant": "all cells are equal", "identifier": "it is an identifier"}
NOTHING_SHARED = "no two cells have anything in common"


def add_feature_columns(contents: Contents, table: Table, used: set[str | None], options: Options) -> list[Encoder]:
    """Encode the columns that have no other role. The table has a row for each node, in order."""
    types = wanted_columns(contents, table, used, options)
    table = table.without(used)  # Not even the way in which labels are written may bear on the features.

    def fitted(name: str) -> tuple[str, Encoder | None]:
        # Without a header, a constant column stays, so that a bag of words keeps its positions.
        kind = column_kind(name, table[name], types[name], keep_constant=not table.has_header)
        return kind, fit_encoder(table, name, table[name], kind, types[name]) if kind in KINDS else None

    encoders, readings = [], {}
    for name, (kind, encoder) in zip(types, _by_column(fitted, types, table, options), strict=True):
        if encoder:
            encoders.append(encoder)
            readings[name] = f"read as {describe(encoder)}"
        elif kind != "identifier":
            readings[name] = f"dropped, as {UNUSABLE.get(kind, NOTHING_SHARED)}"
        if types[name] is None:
            _warn_of_likely_mistakes(table, name, kind)
    contents.notes += reading_notes(table, readings)
    blocks = _by_column(lambda each: encode_column(each, table[each["column"]]), encoders, table, options)
    for encoder, (block, oddities) in zip(encoders, blocks, strict=True):
        contents.features.append(set_aside(block, options.scratch))
        _remark(table, encoder["column"], oddities, contents.notes, new=False)
    warn_of_label_copies(table, encoders, contents.labels, "the label")
    return encoders


def _by_column(work: Callable[[Any], Any], columns: Iterable[Any], table: Table, options: Options) -> Iterator[Any]:
    """In threads, if the columns are long enough to gain, and memory isn't short."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        yield from (map if options.scratch or len(table) < _THREADS_FROM else pool.map)(work, columns)


def wanted_columns(contents: Contents, table: Table, used: set[str | None], options: Options) -> dict[str, str | None]:
    """Each feature column's --type, in the order of their names, so that the file's own order doesn't matter."""
    for column, kind in options.types.items():
        if kind not in KINDS and kind not in STYLED_TYPES:
            raise InputError(f"--type {column}={kind}: the kinds are {', '.join([*KINDS, *STYLED_TYPES])}.")
    contents.found_columns |= {column for column in (*options.drop, *options.types) if table.lookup(column)}
    types = {table.lookup(column): kind for column, kind in options.types.items()}
    names = table.columns.keys() - used - {INDEX} - set(map(table.lookup, options.drop))
    ordered = sorted(names, key=lambda name: (name.zfill(9) if name.isdigit() else name.casefold(), name))
    return {name: types.get(name) for name in ordered}


def stated_type(table: Table, column: str | None, options: Options) -> str | None:
    return next((kind for name, kind in options.types.items() if column and table.lookup(name) == column), None)


def column_kind(name: str, cells: pa.Array, stated: str | None, keep_constant: bool = False) -> str:
    """One of `KINDS` or of `UNUSABLE`."""
    if stated is None or cells.null_count == len(cells):
        kind = infer_kind(name, cells)
    else:
        kind = STYLED_TYPES[stated][0] if stated in STYLED_TYPES else stated
    return "constant" if kind in KINDS and not keep_constant and _is_constant(cells) else kind


def fit_encoder(table: Table, name: str, cells: pa.Array, kind: str, stated: str | None) -> Encoder | None:
    """None if it would give no features."""
    encoder = {"column": name} | fit_column(kind, cells, column_style(table, name, kind, stated))
    return None if encoder.get("values") == [] and not encoder.get("flag") else encoder


def reading_notes(table: Table, readings: Mapping[str, str]) -> list[str]:
    """One note for all the columns that were read alike."""
    alike = defaultdict(list)
    for name, reading in readings.items():
        alike[reading].append(name)
    return [
        f"{table.name}: {listed(names, 30)}{f' ({len(names):,} columns)' if len(names) > 30 else ''} {reading}."
        for reading, names in alike.items()
    ]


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
        _remark(table, name, oddities, notes, new)
    return blocks


def _remark(table: Table, name: str, oddities: Oddities, notes: list[str], new: bool) -> None:
    for remark, rows in oddities.items():
        examples = listed(pc.unique(parse.text(table[name].take(rows))).fill_null("")[:4].to_pylist(), 3)
        message = f"{table.place(rows[0], name)}: {counted(len(rows), 'cell')} {remark} ({examples})."
        if remark.startswith("not a"):
            warn(message if new else f"{message} Correct them, or change the kind with --type.")
        elif new:
            notes.append(message)


def warn_of_label_copies(table: Table, encoders: list[Encoder], labels: np.ndarray, what: str) -> None:
    """Only warn: dropping the column would let the test labels decide what a model sees."""
    if not encoders:
        return
    known = is_labelled(labels)
    if labels.ndim == 2:
        labels = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
    classes, labels = np.unique(labels[known], return_inverse=True)
    if not 2 <= len(classes) < len(labels):
        return
    first_known = np.flatnonzero(known)[: 10 * len(classes)]  # They rule out most columns, at little cost.
    for name in (encoder["column"] for encoder in encoders if encoder["kind"] != "vector"):
        if len(pc.unique(parse.text(table[name].take(first_known)))) > 2 * len(classes) + 1:
            continue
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
                f"{table.name}: the column {name!r} copies {what}, so scores will be too good to be true. "
                f"Unless it is known for unlabelled nodes too, pass --drop {quote(name)}.",
            )


def _is_constant(cells: pa.Array) -> bool:
    return all(len(pc.unique(parse.text(part))) == 1 for part in (cells[:100], cells))


def _warn_of_likely_mistakes(table: Table, name: str, kind: str) -> None:
    if kind == "identifier":
        warn(
            f"{table.name}: the column {name!r} is a row number or an identifier, and is not used. "
            f"To use it, pass --type {quote(name)}=number or another kind.",
        )
    elif kind == "text" and mean_words(table[name]) < 4 and is_nearly_unique(table[name]):
        warn(
            f"{table.name}: the column {name!r} looks like unique names; only the words that they share are used. "
            f"To leave it out, pass --drop {quote(name)}.",
        )
    elif kind == "category" and holds_marks(table[name]):
        warn(f"{table.name}: the column {name!r} is read as a feature. To split by it, pass --split {quote(name)}.")


def describe(encoder: Encoder) -> str:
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
