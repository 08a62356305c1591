"""A split from a column of train/valid/test marks, or of dates."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.contents import Contents
from nodewise.io.messages import counted
from nodewise.io.styles import day_order, decimal_mark
from nodewise.io.table import Table

MARKS = {"train": 0, "training": 0, "valid": 1, "val": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2}
TIME_CUTS = (0.7, 0.8)


def holds_marks(cells: pa.Array) -> bool:
    words = pc.utf8_lower(parse.text(pc.unique(cells).drop_null()))
    return len(words) > 1 and bool((parse.positions(words, pa.array(list(MARKS))) >= 0).all())


def add_column_split(contents: Contents, table: Table, column: str, stated_type: str | None) -> None:
    cells = parse.without_missing(table[column])
    marks = parse.positions(pc.utf8_lower(parse.text(cells)), pa.array(list(MARKS)))
    if (marks >= 0).any():
        parts = np.array([*MARKS.values(), -1])[marks]
    else:
        contents.encoding["split_by_time"] = True
        parts = _by_time(_times(table, column, stated_type), contents.known)
    if (odd := np.flatnonzero((parts < 0) & parse.flags(cells.is_valid()))).size:
        raise InputError(
            f"{table.place(odd[0], column)}: --split can't use {cells[odd[0]].as_py()!r}. "
            "Fill the column with train, valid and test, or with dates."
        )
    contents.add_split(*(np.flatnonzero(parts == part) for part in range(3)))
    split = contents.splits[-1]
    if (marks < 0).all() and not split.test.size:
        raise InputError(f"{table.name}, column {column!r}: too few different times to split by. Use another --split.")
    contents.notes.append(
        f"Split by {column!r}: {len(split.train):,} train, {len(split.valid):,} valid and {len(split.test):,} test."
    )
    if left_out := int((contents.known & (parts < 0)).sum()):
        contents.notes.append(f"The split leaves out {counted(left_out, 'labelled node')} with a blank {column!r}.")


def _times(table: Table, column: str, stated_type: str | None) -> np.ndarray:
    if parse.date_like(table[column]).any():
        return parse.dates(table[column], day_order(table, column, stated_type))
    return parse.numbers(table[column], decimal_mark(table, column, stated_type) or ".")


def _by_time(times: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The oldest labelled nodes train and the newest test. Nodes of one time stay together."""
    dated = np.isfinite(times)
    steps, counts = np.unique(times[dated & known], return_counts=True)
    if len(steps) < 3:
        return np.where(dated, 2 * (times > steps[:1].sum()), -1)
    shares = np.cumsum(counts) / counts.sum()
    last_train = int(np.abs(shares[:-2] - TIME_CUTS[0]).argmin())
    last_valid = last_train + 1 + int(np.abs(shares[last_train + 1 : -1] - TIME_CUTS[1]).argmin())
    return np.where(dated, np.searchsorted(steps[[last_train, last_valid]], times), -1)
