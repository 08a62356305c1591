"""Column encoders. Each is fitted once, to a dict of plain JSON values, and applied to old and new nodes alike.

Fitting doesn't depend on the order of the rows. Encoding also returns remarks on the cells that it could not use.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from nodewise.dataset import Matrix
from nodewise.features import cells as parse

Encoder: TypeAlias = dict[str, Any]
Oddities: TypeAlias = dict[str, np.ndarray]
"""For each remark, the numbers of the rows that it concerns."""

MAX_CATEGORIES = 256
MAX_TERMS = 4096
SKEWED = 2.0
DAY = 86_400
PERIODS = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}


def fit_column(kind: str, column: pa.Array, style: str | None = None) -> Encoder:
    """`style` is a number's decimal mark or a date's order of day and month."""
    return {"kind": kind, "style": style} | KINDS[kind].fit(column, style)


def encode_column(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    block, oddities = KINDS[encoder["kind"]].encode(encoder, column)
    return block.astype(np.float32, copy=False), {remark: rows for remark, rows in oddities.items() if rows.size}


def _fit_scale(values: np.ndarray, may_compress: bool = False) -> Encoder:
    known = np.sort(values[np.isfinite(values)])
    encoder: Encoder = {"flag": len(known) < len(values), "unit": None}
    known = known if known.size else np.zeros(1)
    encoder |= {"low": float(known[0]), "high": float(known[-1])}
    # Dividing first keeps the powers of very large numbers finite.
    size = float(np.abs(known).max()) or 1.0
    centred = known / size - np.mean(known / size)
    varied = np.count_nonzero(known[1:] != known[:-1]) > 1
    if may_compress and varied and abs(np.mean(np.square(centred) * centred)) > SKEWED * centred.std() ** 3:
        encoder["unit"] = float(np.quantile(np.abs(known[known != 0]), 0.1))
        known, size = np.arcsinh(known / encoder["unit"]), 1.0
    spread = float((known / size).std() * size) if known[0] < known[-1] else 1.0
    return encoder | {"mean": float((known / size).mean() * size), "scale": spread}


def _scaled(encoder: Encoder, values: np.ndarray) -> tuple[np.ndarray, Oddities]:
    low, high = encoder["low"], encoder["high"]
    outside = np.isfinite(values) & ((values < low) | (values > high))
    # A model has seen nothing like a value far outside the range, so none may stray by more than the range's width.
    values = np.where(np.isfinite(values), np.clip(values, low - (high - low), high + (high - low)), np.nan)
    if encoder["unit"]:
        values = np.arcsinh(values / encoder["unit"])
    return (values - encoder["mean"]) / encoder["scale"], {"outside the fitted range": np.flatnonzero(outside)}


def _filled(encoder: Encoder, column: pa.Array, block: np.ndarray, oddities: Oddities) -> tuple[Matrix, Oddities]:
    """Put 0 for blanks, with a column that flags them if there were any at fitting."""
    blank = ~np.isfinite(block).all(axis=1)
    given = blank.copy()
    if blank.any():
        given[blank] = parse.flags(parse.without_missing(column.filter(blank)).is_valid())
    oddities[f"not a {encoder['kind']}, read as blank"] = np.flatnonzero(given)
    block = np.where(np.isfinite(block), block, 0)
    if encoder["flag"]:
        return np.column_stack([block, blank]), oddities
    return block, oddities | {"blank, where none was at fitting": np.flatnonzero(blank & ~given)}


def _fit_number(column: pa.Array, decimal: str | None) -> Encoder:
    return _fit_scale(parse.numbers(column, decimal or "."), may_compress=True)


def _encode_number(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    values, oddities = _scaled(encoder, parse.numbers(column, encoder["style"] or "."))
    return _filled(encoder, column, values[:, None], oddities)


def _truths(column: pa.Array) -> np.ndarray:
    truths = parse.booleans(column)
    if np.isnan(truths).any():
        values = parse.numbers(column)
        return np.where(np.isin(values, (0, 1)), values, truths)
    return truths


def _fit_boolean(column: pa.Array, _: str | None) -> Encoder:
    return {"flag": bool(np.isnan(_truths(column)).any())}


def _encode_boolean(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    return _filled(encoder, column, _truths(column)[:, None], {})


def _fit_date(column: pa.Array, order: str | None) -> Encoder:
    seconds = parse.dates(column, order)
    encoder = _fit_scale(seconds)
    span = encoder["high"] - encoder["low"]
    # A cycle tells more than the time itself only if the dates go round it, and differ within it.
    cycles = [name for name, period in PERIODS.items() if span > period and np.nansum(seconds % period) > 0]
    return encoder | {"cycles": cycles}


def _encode_date(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    seconds = parse.dates(column, encoder["style"])
    values, oddities = _scaled(encoder, seconds)
    waves = [wave(2 * np.pi * seconds / PERIODS[name]) for name in encoder["cycles"] for wave in (np.sin, np.cos)]
    return _filled(encoder, column, np.column_stack([values, *waves]), oddities)


def _vectors(column: pa.Array, width: int) -> np.ndarray:
    """A row for each cell; NaN where a cell has another length than `width`."""
    rows, values = parse.vector_items(column)
    lengths = np.bincount(rows, minlength=len(column))
    block = np.full((len(column), width), np.nan)
    block[lengths == width] = values[lengths[rows] == width].reshape(-1, width)
    return np.where(np.isfinite(block), block, np.nan)


def _fit_vector(column: pa.Array, _: str | None) -> Encoder:
    lengths = np.concatenate([np.bincount(parse.vector_items(part)[0]) for part in parse.runs(column)])
    width = int(np.bincount(lengths[lengths > 0], minlength=2)[1:].argmax()) + 1
    sizes, flag = np.zeros(width), False
    for block in (_vectors(part, width) for part in parse.runs(column)):
        sizes = np.maximum(sizes, np.nanmax(np.abs(block), axis=0, initial=0))
        flag |= bool(np.isnan(block).any())
    # Embeddings and word counts stay as they are; only a position with large values is scaled down.
    scales = np.where(sizes > 20, sizes, 1).tolist() if (sizes > 20).any() else 1
    return {"width": width, "flag": flag, "scales": scales}


def _encode_vector(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    out, first = np.empty((len(column), encoder["width"] + encoder["flag"]), np.float32), 0
    oddities: Oddities = {}
    for part in parse.runs(column):
        values = np.clip(_vectors(part, encoder["width"]) / encoder["scales"], -1e3, 1e3)
        out[first : first + len(part)], found = _filled(encoder, part, values, {})
        oddities = {remark: np.append(oddities.get(remark, rows[:0]), first + rows) for remark, rows in found.items()}
        first += len(part)
    return out, oddities


def _commonest(values: pa.Array, most: int, min_count: int) -> dict[str, int]:
    counts = pa.Table.from_struct_array(pc.value_counts(values.drop_null())).combine_chunks()
    counts = counts.filter(pc.greater_equal(counts["counts"], min_count))
    counts = counts.sort_by([("counts", "descending"), ("values", "ascending")])
    return dict(sorted(zip(*counts[:most].to_pydict().values(), strict=True)))


def _indicators(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """Ones at the given places, skipping column -1."""
    found = columns >= 0
    places = rows[found].astype(np.int32), columns[found].astype(np.int32)
    return sp.csr_array((np.ones(found.sum(), bool), places), shape=shape).astype(np.float32)


def _fit_category(column: pa.Array, _: str | None) -> Encoder:
    distinct = pc.count_distinct(parse.composed(column)).as_py()
    values = list(_commonest(parse.composed(column), MAX_CATEGORIES, min_count=1 if distinct <= 32 else 2))
    return {"values": values, "flag": column.null_count > 0, "rare": len(values) < distinct}


def _encode_category(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    """A column for each common value, one for blanks, and one that the rare values share."""
    places, width = (
        parse.positions(parse.composed(column), pa.array(encoder["values"], pa.string())),
        len(encoder["values"]),
    )
    blank = parse.flags(column.is_null())
    other = (places < 0) & ~blank
    for wanted, members in ((encoder["flag"], blank), (encoder["rare"], other)):
        if wanted:
            places, width = np.where(members, width, places), width + 1
    block = _indicators(np.arange(len(column)), places, (len(column), width))
    remark = "rare or unseen, read as one shared category" if encoder["rare"] else "unseen, read as no category"
    return block, {remark: np.flatnonzero(other)}


def _fit_tags(column: pa.Array, _: str | None) -> Encoder:
    return {"values": list(_commonest(parse.tags(column)[1], MAX_TERMS, min_count=1))}


def _encode_tags(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    rows, tags = parse.tags(column)
    places = parse.positions(tags, pa.array(encoder["values"], pa.string()))
    block = _indicators(rows, places, (len(column), len(encoder["values"])))
    return block, {"with a rare or unseen tag, which is left out": np.unique(rows[places < 0])}


def _words(column: pa.Array) -> tuple[np.ndarray, pa.Array]:
    # Chinese and Japanese put no spaces between words, so each of their ideographs counts as one.
    spaced = pc.replace_substring_regex(pc.utf8_lower(parse.composed(column)), r"\p{Han}", r" \0 ")
    return parse.items(pc.split_pattern_regex(spaced, r"[^\pL\pM\pN]+"), "")


def _fit_text(column: pa.Array, _: str | None) -> Encoder:
    rows, words = _words(column)
    once_a_row = pa.table({"row": rows, "word": words}).group_by(["row", "word"]).aggregate([])
    counts = _commonest(once_a_row["word"].combine_chunks(), MAX_TERMS, min_count=2)
    rarities = 1 + np.log((1 + len(column)) / (1 + np.array(list(counts.values()))))
    return {"values": list(counts), "weights": rarities.round(4).tolist()}


def _encode_text(encoder: Encoder, column: pa.Array) -> tuple[Matrix, Oddities]:
    """TF-IDF with each word counted once, scaled to length 1."""
    rows, words = _words(column)
    places = parse.positions(words, pa.array(encoder["values"], pa.string()))
    block = _indicators(rows, places, (len(column), len(encoder["values"])))
    block.data *= np.array(encoder["weights"], np.float32)[block.indices]
    block.data /= np.repeat(np.sqrt(block.power(2).sum(axis=1)), np.diff(block.indptr))
    unknown = (np.diff(block.indptr) == 0) & parse.flags(column.is_valid())
    return block, {"with only rare or unseen words": np.flatnonzero(unknown)}


class Kind(NamedTuple):
    fit: Callable[[pa.Array, str | None], Encoder]
    encode: Callable[[Encoder, pa.Array], tuple[Matrix, Oddities]]


KINDS = {
    "number": Kind(_fit_number, _encode_number),
    "boolean": Kind(_fit_boolean, _encode_boolean),
    "date": Kind(_fit_date, _encode_date),
    "vector": Kind(_fit_vector, _encode_vector),
    "category": Kind(_fit_category, _encode_category),
    "tags": Kind(_fit_tags, _encode_tags),
    "text": Kind(_fit_text, _encode_text),
}
