"""Cells as text, numbers, booleans, dates and lists.

A column is an Arrow array, in which text is trimmed and a blank is null. A cell that doesn't parse becomes NaN.
"""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.slices import pieces

NO_VALUE = ("\\n", "<na>", "#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
"""What SQL dumps, pandas and spreadsheets write for no value, and no one uses as a name."""

MISSING = (*NO_VALUE, "na", "n/a", "nan", "null", "none", "nil", "-", "–", "—", "--", "?", ".", "nat")
"""Words that mean "blank" among numbers, booleans and dates. Among categories they are values, as the country NA is."""

VECTORS_AT_ONCE = 2**15

TRUE, FALSE = ("true", "yes", "t", "y", "1"), ("false", "no", "f", "n", "0")

_TIME = r"([ T,]+\d{1,2}:\d\d.{0,24})?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY_AND_MONTH = r"(\d{1,2})([-/.])(\d{1,2})[-/.](?:\d{4}|\d\d)\b"
_DATE = (
    rf"(?i)^((1[5-9]|2[01])\d\d([-/.]\d\d?[-/.]\d\d?|-[01]\d)|{_DAY_AND_MONTH}"
    rf"|([a-z]+,? )?(\d\d?[- ]{_MONTH}[- ,]+\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})){_TIME}$"
)


def is_list(cells: pa.Array) -> bool:
    return isinstance(cells.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_numeric(cells: pa.Array) -> bool:
    return pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)


def text(cells: pa.Array) -> pa.Array:
    if is_list(cells):
        return pc.binary_join(cells.cast(pa.list_(pa.string())), ";")
    return cells if cells.type == pa.string() else cells.cast(pa.string())


def composed(cells: pa.Array) -> pa.Array:
    """Text in which a letter with an accent has one spelling, whichever system typed it."""
    cells = text(cells)
    if pc.all(pc.string_is_ascii(cells)).as_py() is not False:
        return cells
    distinct = pc.unique(cells).drop_null()
    spellings = pa.array([unicodedata.normalize("NFC", value) for value in distinct.to_pylist()])
    return spellings.take(pc.index_in(cells, distinct))


def trimmed(cells: pa.Array) -> pa.Array:
    # As signed bytes, spaces and all that is not ASCII are at most 32. Looking is far quicker than trimming.
    if np.frombuffer(cells.buffers()[2] or b"", np.int8).min(initial=127) <= 32:
        cells = pc.utf8_trim_whitespace(cells)
    blank = pc.equal(pc.binary_length(cells), 0)
    return pc.if_else(blank, None, cells) if pc.any(blank).as_py() else cells


def flags(cells: pa.Array) -> np.ndarray:
    return cells.fill_null(False).to_numpy(zero_copy_only=False)


def positions(cells: pa.Array, values: pa.Array) -> np.ndarray:
    """Where each cell is in `values`, or -1."""
    return pc.index_in(cells, values, skip_nulls=True).fill_null(-1).to_numpy()


def without_missing(cells: pa.Array) -> pa.Array:
    if cells.type != pa.string():
        return cells
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(MISSING))
    return pc.if_else(missing, None, cells) if pc.any(missing).as_py() else cells


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    if len(cells) > 10_000 and len(pc.unique(text(cells[:1000]))) < 500:  # Match each repeated value once.
        encoded = text(cells).dictionary_encode()
        return flags(pc.match_substring_regex(encoded.dictionary, pattern).take(encoded.indices))
    return flags(pc.match_substring_regex(text(cells), pattern))


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """None unless every cell is blank, or a number as programs write it."""
    if is_numeric(cells):
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    with suppress(pa.ArrowInvalid):
        text(cells[:100]).cast(pa.float64())  # A cast is slow to fail, so a few cells go first.
        return plain_numbers(text(cells).cast(pa.float64()))
    return None


def numbers(cells: pa.Array, decimal: str = ".") -> np.ndarray:
    """Numbers as people write them: with thousands separators, a currency, a percent sign or an accountant's minus."""
    if (decimal == "." or is_numeric(cells)) and (plain := plain_numbers(cells)) is not None:
        return plain
    cells = text(cells)
    distinct = pc.unique(cells)
    return np.append(_written_numbers(distinct, decimal), np.nan)[positions(cells, distinct)]


def _written_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    point, group = re.escape(decimal), rf"[{',' if decimal == '.' else '.'}'\x{{2019}}\p{{Zs}}]"
    for pattern, replacement in ((r"\p{Zs}*[\p{Sc}%]\p{Zs}*", ""), (r"^\((.*)\)$|^−(.*)|(.*\d)-$", r"-\1\2\3")):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d\d\d)+|[1-9]\d?({group}\d\d)+{group}\d\d\d)"
    valid = pc.match_substring_regex(cells, rf"(?i)^[-+]?(({whole}({point}\d*)?|{point}\d+)(e[-+]?\d+)?|inf(inity)?)$")
    plain = pc.replace_substring(pc.replace_substring_regex(cells, rf"^\+|{group}", ""), decimal, ".")
    return numbers(pc.if_else(valid, plain, None).cast(pa.float64()))


def decimal_marks(cells: pa.Array) -> str:
    """The marks that fit the column best: "." or ",", both if they give different numbers, or "" if it is all one."""
    if is_numeric(cells) or not any(pc.any(pc.match_substring(text(cells), mark)).as_py() for mark in ".,"):
        return ""
    by_point = np.count_nonzero(~np.isnan(numbers(cells)))
    if by_point == len(cells) - cells.null_count and matches(cells[:100], r"\.\d\d?$|\.\d{4}").any():
        return "."
    by_comma = np.count_nonzero(~np.isnan(numbers(cells, ",")))
    return ".," if by_point == by_comma else "." if by_point > by_comma else ","


def booleans(cells: pa.Array) -> np.ndarray:
    found = positions(pc.utf8_lower(text(cells)), pa.array(TRUE + FALSE))
    return np.where(found < 0, np.nan, found < len(TRUE))


def date_like(cells: pa.Array) -> np.ndarray:
    return matches(cells, _DATE)


def day_orders(cells: pa.Array) -> list[str]:
    """Which of "dmy" and "mdy" the column's dates allow. Both do when no cell is written in either way."""
    first, mark, second = _day_and_month(cells)
    fits = {"dmy": not (second > 12).any(), "mdy": not (first > 12).any()}
    if fits["dmy"] and (mark == ".").any():
        return ["dmy"]
    return [order for order, fit in fits.items() if fit]


def needs_day_order(cells: pa.Array) -> bool:
    first, _, second = _day_and_month(cells)
    return bool((first != second).any())


def _day_and_month(cells: pa.Array) -> tuple[pd.Series, pd.Series, pd.Series]:
    values = pc.unique(text(cells).filter(matches(cells, f"^{_DAY_AND_MONTH}"))).to_pylist()
    parts = pd.Series(values, dtype=object).str.extract(_DAY_AND_MONTH)
    return parts[0].astype(int), parts[1], parts[2].astype(int)


def dates(cells: pa.Array, order: str | None) -> np.ndarray:
    """Seconds since 1970, in UTC where a cell names its zone."""
    distinct = pc.unique(text(cells)).drop_null()
    distinct = distinct.filter(date_like(distinct) | matches(distinct, r"^\d{8}$"))
    values = pd.Series(distinct.to_pylist(), dtype=object)
    if order == "dmy":
        # `dayfirst` would also swap the day and the month of 2024-01-02.
        values = values.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.]", r"\2/\1/", regex=True)
    parsed = pd.to_datetime(values, format="mixed", utc=True, errors="coerce")
    seconds = (parsed - pd.Timestamp(0, tz="UTC").as_unit("s")).dt.total_seconds().to_numpy()
    return np.append(seconds, np.nan)[positions(text(cells), distinct)]


def items(cells: pa.Array, separators: str) -> tuple[np.ndarray, pa.Array]:
    """The items of list cells, or of text such as `a;b` and `["a", "b"]`, each with its row."""
    if not is_list(cells):
        cells = pc.split_pattern_regex(pc.replace_substring_regex(text(cells), r"^\[(.*)\]$", r"\1"), separators)
        values = trimmed(pc.replace_substring_regex(cells.flatten(), r"""^\s*["'](.*)["']\s*$""", r"\1"))
    else:
        values = cells.flatten()
        values = values if is_numeric(values) else trimmed(text(values))
    rows = np.repeat(np.arange(len(cells)), pc.list_value_length(cells).fill_null(0).to_numpy())
    return rows[flags(values.is_valid())], values.drop_null()


def tags(cells: pa.Array) -> tuple[np.ndarray, pa.Array]:
    """Items joined by `;` or `|`, or else by commas, which names themselves may hold."""
    rows, values = items(cells, "[;|]" if matches(cells, "[;|]").any() else ",")
    return rows, composed(values)


def vector_items(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    rows, values = items(cells, r"[\s,;|]+")
    return rows, numbers(values)


def runs(cells: pa.Array) -> list[pa.Array]:
    """A column of vectors in parts, since each item takes several numbers while it is parsed."""
    return [cells[part] for part in pieces(len(cells), VECTORS_AT_ONCE)]
