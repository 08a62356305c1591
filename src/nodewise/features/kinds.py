"""What kind of column is this? Decided from its name and its own cells, never from the labels."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nodewise.features import cells as parse

MOSTLY = 0.9
"""The share of cells that must parse. The others are reported, and read as blank."""

MIN_ROWS_FOR_UNIQUENESS = 8


def name_words(name: str) -> list[str]:
    """`sourceNodeId` and `SOURCE_NODE_ID` both give source, node, id."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def named_like_id(name: str) -> bool:
    """pandas and R write their row names in a first column that has no name."""
    words = name_words(name)
    return words in (["index"], ["unnamed", "0"]) or bool(set(words) & {"id", "uuid", "guid"})


def infer_kind(name: str, column: pa.Array) -> str:
    """A kind that `columns.KINDS` can encode, or "blank" or "identifier"."""
    filled = column.drop_null()
    if not len(filled):
        return "blank"
    if parse.is_list(column):
        return "vector" if _is_vector(filled) else "tags"
    if (numbers := parse.plain_numbers(filled)) is not None and not np.isnan(numbers).any():
        return _kind_of_numbers(name, filled, numbers)
    values = parse.without_missing(filled).drop_null()
    if len(values):
        if np.mean(~np.isnan(numbers := parse.numbers(values))) >= MOSTLY:
            return _kind_of_numbers(name, values, numbers)
        distinct = pc.unique(values)
        if len(distinct) < 20 and _is_boolean(distinct):
            return "boolean"
        if np.mean(parse.date_like(values)) >= MOSTLY:
            return "date"
        if np.mean(~np.isnan(numbers) | ~np.isnan(parse.numbers(values, ","))) >= MOSTLY:
            return "number"
        if parse.matches(distinct, r"^\[?\s*[-+.\deE]+([\s,;|]+[-+.\deE]+)+\s*\]?$").all() and _is_vector(distinct):
            return "vector"
    return _kind_of_words(filled)


def is_nearly_unique(column: pa.Array) -> bool:
    filled = len(column) - column.null_count
    return filled >= MIN_ROWS_FOR_UNIQUENESS and pc.count_distinct(column).as_py() > 0.95 * filled


def mean_words(column: pa.Array) -> float:
    return pc.mean(pc.count_substring(parse.text(column), " ")).as_py() + 1


def _kind_of_numbers(name: str, values: pa.Array, numbers: np.ndarray) -> str:
    if (numbers != np.floor(numbers)).any() or not np.isfinite(numbers).all():
        return "number"
    if np.isin(numbers, (0, 1)).all():
        return "boolean"
    distinct = len(pc.unique(numbers))
    enough = len(numbers) >= (4 if numbers.min() in (0, 1) else 20)
    # In a long column, a counter still shows after some rows were deleted.
    gaps = len(numbers) // 2 if len(numbers) >= 50 else 0
    if enough and distinct == len(numbers) >= np.ptp(numbers) + 1 - gaps:
        return "identifier"
    is_code = named_like_id(name) or (not parse.is_numeric(values) and parse.matches(values, r"^0\d+$").any())
    if is_code or np.median(numbers) >= 1e14:
        return "identifier" if is_nearly_unique(values) else "category" if is_code else "number"
    return "number"


def _is_boolean(distinct: pa.Array) -> bool:
    words = set(pc.utf8_lower(parse.text(distinct)).to_pylist())
    # Single letters count only in their own pairs: F and N are as likely to be categories.
    return words <= {"true", "false", "yes", "no", "0", "1"} or words in ({"t", "f"}, {"y", "n"})


def _is_vector(filled: pa.Array) -> bool:
    lengths, items, numeric = set(), 0, 0
    for part in parse.runs(filled):
        rows, values = parse.vector_items(part)
        lengths.update(np.unique(np.bincount(rows)).tolist())
        items, numeric = items + len(values), numeric + int(np.count_nonzero(~np.isnan(values)))
    return len(lengths) == 1 and numeric >= MOSTLY * items


def _kind_of_words(filled: pa.Array) -> str:
    distinct, words = pc.count_distinct(filled).as_py(), mean_words(filled)
    if parse.matches(filled, r"^\[.*\]$").all() or (np.mean(parse.matches(filled, r"\S[;|]\S")) > 0.2 and words < 4):
        return "tags"
    if words >= 1.5 and distinct > len(filled) / 2 and (words >= 4 or len(filled) >= MIN_ROWS_FOR_UNIQUENESS):
        return "text"
    if words >= 4 and distinct > 50:
        return "text"
    return "identifier" if is_nearly_unique(filled) else "category"
