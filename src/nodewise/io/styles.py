"""How a table writes numbers and dates. Where its cells allow two readings, the user is asked."""

from __future__ import annotations

from shlex import quote

import numpy as np

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.table import Table

STYLED_TYPES = {
    "number-point": ("number", "."),
    "number-comma": ("number", ","),
    "date-dmy": ("date", "dmy"),
    "date-mdy": ("date", "mdy"),
}


def column_style(table: Table, column: str, kind: str, stated: str | None, saved: str | None = None) -> str | None:
    """`stated` is the user's --type, and `saved` the style of the file that the encoder was fitted on."""
    if kind == "number":
        return decimal_mark(table, column, stated, saved)
    return day_order(table, column, stated, saved) if kind == "date" else None


def decimal_mark(table: Table, column: str, stated: str | None, saved: str | None = None) -> str | None:
    if stated in STYLED_TYPES:
        return STYLED_TYPES[stated][1]
    marks = parse.decimal_marks(table[column])
    if len(marks) < 2:
        return marks or saved
    by_point, by_comma = (parse.numbers(table[column], mark) for mark in marks)
    differing = np.flatnonzero(~np.isclose(by_point, by_comma, rtol=0, atol=0, equal_nan=True))
    if not differing.size:
        return saved
    mixed = np.isnan(by_point[differing]).any()
    # 1,234 and 1.234 can be read both ways, but the table's other columns may show its habit.
    others = {parse.decimal_marks(cells[:1000]) for cells in table.columns.values() if not parse.is_list(cells)}
    habits = others & {".", ","}
    if not mixed and (len(habits) == 1 or saved):
        return habits.pop() if len(habits) == 1 else saved
    if not mixed and not parse.matches(table[column], ",").any() and table.separator != ";":
        return "."
    row = int(differing[0])
    raise InputError(
        f"{table.place(row, column)}: can't tell whether the decimal mark in {table[column][row].as_py()!r} is a point "
        f"or a comma. Pass --type {quote(column)}=number-point or --type {quote(column)}=number-comma."
    )


def day_order(table: Table, column: str, stated: str | None, saved: str | None = None) -> str | None:
    if stated in STYLED_TYPES:
        return STYLED_TYPES[stated][1]
    cells = table[column]
    if not parse.needs_day_order(cells):
        return saved
    orders = parse.day_orders(cells)
    if len(orders) == 1 or (orders and saved):
        return orders[0] if len(orders) == 1 else saved
    row = int(np.argmax(parse.matches(cells, r"^\d\d?[-/.]")))
    raise InputError(
        f"{table.place(row, column)}: can't tell whether dates such as {cells[row].as_py()!r} start with the day or "
        f"the month. Write them as 2024-12-31, or pass --type {quote(column)}=date-dmy or "
        f"--type {quote(column)}=date-mdy."
    )
