"""Node ids: kept exactly as written, and matched to the cells of other tables."""

from __future__ import annotations

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.lookup import positions
from nodewise.io.messages import counted
from nodewise.io.table import INDEX, Table

_FLOAT_SPELLING = r"^-?\d{1,30}([.,]0*|(\.\d{0,30})?[eE][-+]?\d\d?)$"


def id_text(column: pa.Array) -> pa.Array:
    """A blank turns pandas' integers into floats, which are spelled as the integers were."""
    if pa.types.is_floating(column.type) and pc.all(pc.equal(column, pc.floor(column))).as_py():
        exact = pc.max(pc.abs(column)).as_py() <= 2**53
        column = column.cast(pa.int64()) if exact else column
    return parse.text(column)


def user_ids(ids: pa.Array) -> np.ndarray:
    """Integers if that loses nothing, as it would for `007`; else the text."""
    if parse.matches(ids[:1], r"^-?\d+$").all() and parse.matches(ids, r"^(0|-?[1-9]\d{0,17})$").all():
        return ids.cast(pa.int64()).to_numpy(zero_copy_only=False, writable=True)
    return ids.to_numpy(zero_copy_only=False)


def stored_ids(ids: np.ndarray) -> pa.Array:
    return parse.text(pa.array(ids))


def match(cells: pa.Array, ids: pa.Array) -> np.ndarray:
    """The node number of each cell, or -1. `838.0` and `8.38e+02` match node 838 when no node is spelled so."""
    cells = id_text(cells)
    numbers = positions(cells, ids)
    missed = np.flatnonzero(numbers < 0)
    if missed.size:
        rest = cells.take(missed)
        numeric = parse.matches(rest, r"^-?\d[\d.,eE+-]*$")
        if numeric.any():
            numbers[missed[numeric]] = positions(_as_integers(rest.filter(numeric)), _as_integers(ids))
    return numbers


def _as_integers(cells: pa.Array) -> pa.Array:
    floats = pc.unique(cells.filter(parse.matches(cells, _FLOAT_SPELLING)))
    if not len(floats):
        return cells
    # Decimal keeps all the digits of a long id, where a float would round it to its neighbour's.
    values = [Decimal(spelling.replace(",", ".")) for spelling in floats.to_pylist()]
    integers = pa.array([str(int(value)) if value == int(value) else None for value in values], pa.string())
    return pc.coalesce(integers.take(pc.index_in(cells, floats)), cells)


def distinct_nodes(table: Table, column: str, notes: list[str]) -> Table:
    """Merge rows that repeat each other. A blank id, or one id on two differing rows, is an error."""
    ids = id_text(table[column])
    if ids.null_count:
        place = table.place(int(np.argmax(parse.flags(ids.is_null()))), column)
        raise InputError(f"{place}: the id is blank. Fill it in, delete the row, or name another column with --id.")
    if len(pc.unique(ids)) == len(ids):
        return table
    first = parse.positions(ids, ids)
    repeats = np.flatnonzero(first != np.arange(len(ids)))
    for name in table.columns.keys() - {INDEX}:
        again, before = (parse.text(table[name].take(rows)).fill_null("") for rows in (repeats, first[repeats]))
        if (differing := repeats[parse.flags(pc.not_equal(again, before))]).size:
            row = differing[0]
            raise InputError(
                f"{table.name}, rows {table.rows[first[row]]} and {table.rows[row]}, column {column!r}: the id "
                f"{ids[row].as_py()!r} is on two rows that differ. Keep one, or name the id column with --id."
            )
    notes.append(f"{table.name}: merged {counted(len(repeats), 'repeated row')}.")
    return table.filter(first == np.arange(len(ids)))
