"""Which row of a text table is the header, if any is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from nodewise.features.cells import MISSING
from nodewise.io.names import is_id_name, is_known_name
from nodewise.io.table import loosely

Row: TypeAlias = Sequence[str | None]

MAX_TITLE_ROWS = 10


@dataclass(frozen=True)
class HeaderHints:
    columns: Iterable[object] = ()
    """The columns that the user has asked for, by name or by position."""
    count_ids: Callable[[Row], int] = lambda _: 0
    """For an edge table: how many cells of a row are ids of nodes."""

    def asks_for(self, cell: str) -> bool:
        return not _is_number(cell) and any(loosely(cell) == loosely(str(column)) for column in self.columns)

    def count_names(self, row: Row) -> int:
        return len({cell for cell in _filled(row) if self.asks_for(cell) or is_known_name(cell)})

    def names_one_column(self, line: str) -> bool:
        return self.asks_for(line) or is_id_name(line)

    @property
    def by_position(self) -> bool:
        return any(re.fullmatch(r"-?\d+", str(column)) for column in self.columns)


def find_header(rows: Sequence[Row], hints: HeaderHints) -> tuple[int, bool]:
    """The position of the table's first row among the file's first rows, and whether it is a header."""
    if not rows:
        return 0, False
    if _counts_columns(rows[0]):
        return 0, True
    for position, row in enumerate(rows[:MAX_TITLE_ROWS]):
        if hints.count_names(row) >= 2 and not hints.count_ids(row):
            return position, True
    width = max(len(_filled(row)) for row in rows)
    for position, row in enumerate(rows[:MAX_TITLE_ROWS]):
        # A spreadsheet pads a title to the table's width, and it may have a date or the like beside it.
        if row[0] and len(_filled(row)) <= width / 2:
            continue
        if _is_header(row, rows[position + 1 :], hints):
            return position, True
        break
    return 0, False


def _counts_columns(row: Row) -> bool:
    """pandas heads unnamed columns 0, 1, 2, ... A short row like that is data, unless a blank heads the index."""
    cells = list(row if row[0] else row[1:])
    return cells == [str(position) for position in range(len(cells))] and len(cells) >= (5 if row[0] else 2)


def _is_header(row: Row, below: Sequence[Row], hints: HeaderHints) -> bool:
    cells = _filled(row)
    if any(map(hints.asks_for, cells)):
        return True
    ids = hints.count_ids(row)
    if ids >= 2:
        return False
    columns = [(cell, _filled([other[k] for other in below])) for k, cell in enumerate(row) if cell]
    fresh = [(cell, values) for cell, values in columns if cell not in values]
    if not ids and any(len(cell) > 1 and is_known_name(cell) for cell, _ in fresh):
        return True
    if ids:
        return False
    words_over_numbers = sum(
        not _is_number(cell) and bool(values) and all(map(_is_number, values)) for cell, values in fresh
    )
    numbers = sum(map(_is_number, cells))
    if words_over_numbers:
        return not (hints.by_position and numbers)
    return not (numbers or len(fresh) < len(columns) or hints.by_position)


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell]


def _is_number(cell: str) -> bool:
    return cell.casefold() in MISSING or bool(re.fullmatch(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?", cell))
