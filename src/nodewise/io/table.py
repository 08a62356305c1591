"""A table from any source: named Arrow columns, and the row numbers that the user would see."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.messages import listed
from nodewise.io.options import Column

INDEX = "(index)"
"""The column made of a pandas index that has no name. It may hold the ids, and is never a feature."""


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    columns: dict[str, pa.Array]
    """Text is trimmed and blanks are null. Without a header, the names are positions."""
    rows: np.ndarray
    has_header: bool = True
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    lines: int = 0
    """How many rows of a text file have been read, with those that were skipped."""
    unnamed: tuple[str, ...] = ()
    """A text file's last columns, to which its header gives no name."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> pa.Array:
        return self.columns[column]

    def place(self, position: int, column: str) -> str:
        return f"{self.name}, row {self.rows[position]}, column {column!r}"

    def filter(self, keep: np.ndarray) -> Table:
        if keep.all():
            return self
        start, count = int(np.argmax(keep)), np.count_nonzero(keep)
        if keep[start : start + count].all():  # As when only a header goes. A slice copies nothing.
            columns = {name: self[name].slice(start, count) for name in self.columns}
            return replace(self, columns=columns, rows=self.rows[start : start + count])
        mask = pa.array(keep)
        return replace(self, columns={name: self[name].filter(mask) for name in self.columns}, rows=self.rows[keep])

    def without(self, names: Collection[str | None]) -> Table:
        return replace(self, columns={name: cells for name, cells in self.columns.items() if name not in names})

    def lookup(self, column: Column) -> str | None:
        """The one column that the user means. Letter case, spaces, and a suffix such as `:int` may differ."""
        wanted = str(column).strip()
        if wanted in self.columns:
            return wanted
        if not self.has_header:
            last = re.fullmatch(r"-\d+", wanted) and -int(wanted) <= len(self.columns)
            return list(self.columns)[int(wanted)] if last else None
        for simplify in (str.casefold, loosely):
            if len(found := [name for name in self.columns if simplify(name) == simplify(wanted)]) == 1:
                return found[0]
        return None

    def find(self, column: Column, option: str) -> str:
        if (name := self.lookup(column)) is not None:
            return name
        if self.has_header:
            choices = f"Its columns are {listed(self.columns, 20)}"
        else:
            choices = f"It seems to have no header, so give a position from 0 to {len(self.columns) - 1}"
        raise InputError(f"{self.name} has no column {column!r} for {option}. {choices}.")


def loosely(name: str) -> str:
    return re.sub(r"(?<=\w):\w+$|[\s_-]", "", name).casefold()


def column_names(header: Iterable[object]) -> list[str]:
    """Blank and repeated names get the column's position."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header):
        name = "" if cell is None else str(cell).strip()
        names[name if name and name not in names else f"{name or 'unnamed'} {position}"] = None
    return list(names)


def clean(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Reduce Arrow's many types to numbers, booleans, lists and trimmed text, with null for every blank."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_floating(column.type) or pa.types.is_duration(column.type):
        column = column.cast(pa.int64()) if pa.types.is_duration(column.type) else column.cast(pa.float64())
        return pc.if_else(pc.is_nan(column), None, column)
    if parse.is_numeric(column) or parse.is_list(column) or pa.types.is_boolean(column.type):
        return column
    try:
        return parse.trimmed(column.cast(pa.string()))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Records, maps and raw bytes.
        return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
