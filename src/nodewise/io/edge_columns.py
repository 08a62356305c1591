"""An edge table's other columns as edge features. These are dense, so only narrow columns are taken unasked."""

from __future__ import annotations

from dataclasses import replace
from shlex import quote

import numpy as np
import pandas as pd
import pyarrow as pa

from nodewise.features import cells as parse
from nodewise.features.columns import Encoder, encode_column
from nodewise.features.kinds import name_words, named_like_id
from nodewise.io.contents import Contents
from nodewise.io.edge_table import Links
from nodewise.io.edges import EdgeRows
from nodewise.io.feature_columns import (
    NOTHING_SHARED,
    UNUSABLE,
    column_kind,
    describe,
    encode_columns,
    fit_encoder,
    reading_notes,
    stated_type,
    wanted_columns,
    warn_of_label_copies,
)
from nodewise.io.matrices import dense
from nodewise.io.messages import counted, listed, warn
from nodewise.io.options import Options
from nodewise.io.scratch import Pile
from nodewise.io.table import Table

MAX_EDGE_FEATURES = 32

_LEFT_OUT = UNUSABLE | {"text": "it is free text"}


def add_edge_columns(contents: Contents, links: Links, options: Options) -> None:
    """Give `contents.edges` their features, and save how the table was read."""
    table, weight = links.batches[0], links.roles["weight"]
    types = wanted_columns(contents, table, set(links.roles.values()), options)
    encoders = _fit_columns(links, types, options.directed, contents.notes) if types and len(links.table) else []
    contents.encoding["edges"] = links.roles | {"weight_type": stated_type(table, weight, options), "columns": encoders}
    if not encoders:
        return
    if len(links.table) < len(links.rows.sources):
        contents.notes.append(
            f"{table.name}: its columns' kinds and scales come from {len(links.table):,} evenly spaced rows."
        )
    pile = Pile(options.scratch)
    for batch in links.batches:
        pile.add(np.hstack([dense(block) for block in encode_columns(batch, encoders, contents.notes)]))
    contents.edges = replace(links.rows, features=(features := pile.whole()))
    contents.notes.append(
        f"{table.name} gives {counted(features.shape[1], 'edge feature')}; merged rows get their mean."
    )
    for name in (encoder["column"] for encoder in encoders if weight is None):
        if "weight" in name_words(name) or (name == "2" and not table.has_header):
            contents.notes.append(
                f"{table.name}: {name!r} is a feature, and is the weight only with --weight {quote(name)}."
            )
    _warn_of_end_labels(links, encoders, contents.labels)


def _warn_of_end_labels(links: Links, encoders: list[Encoder], labels: np.ndarray) -> None:
    """A sample of a long table shows a copy as well as all of it does. In a short one, chance looks the same."""
    count = len(links.table)
    if count >= 20:
        sample = np.arange(count) % (1 + count // 100_000) == 0
        for end, nodes in (("source", links.sample[1].sources), ("target", links.sample[1].targets)):
            warn_of_label_copies(links.table.filter(sample), encoders, labels[nodes[sample]], f"the {end}'s label")


def saved_encoders(saved: dict, width: int) -> list[Encoder]:
    """Edge features that came as a matrix continue in a column of vectors, under PyTorch Geometric's name."""
    as_given = {"column": "edge_attr", "kind": "vector", "style": None, "width": width, "flag": False, "scales": 1}
    return saved.get("columns") or [as_given]


def new_edge_features(table: Table, encoders: list[Encoder], notes: list[str]) -> np.ndarray:
    """Apply the saved encoders. A column that the table lacks is blank."""
    missing = [encoder["column"] for encoder in encoders if table.lookup(encoder["column"]) is None]
    if missing:
        warn(f"{table.name}: the columns {listed(missing, 20)}, which the model was fitted with, are read as blank.")
    blocks = [
        np.repeat(_blank_row(encoder), len(table), axis=0)
        if encoder["column"] in missing
        else dense(encode_columns(table, [encoder], notes, new=True)[0])
        for encoder in encoders
    ]
    return np.hstack(blocks)


def _blank_row(encoder: Encoder) -> np.ndarray:
    return dense(encode_column(encoder, pa.nulls(1, pa.string()))[0])


def _fit_columns(links: Links, types: dict[str, str | None], directed: bool, notes: list[str]) -> list[Encoder]:
    table, pairs = links.table, _pair_numbers(links.sample[1], directed)
    repeated = np.flatnonzero(pd.Series(pairs).duplicated(keep=False))
    encoders, readings = {}, {}
    for name, stated in types.items():
        cells = _once_an_edge(table[name], pairs, repeated)
        kind = "identifier" if named_like_id(name) and not stated else column_kind(name, cells, stated)
        if kind in UNUSABLE or (kind == "text" and not stated):
            readings[name] = f"left out, as {_LEFT_OUT[kind]}"
        elif encoder := fit_encoder(table, name, cells, kind, stated):
            encoders[name], readings[name] = encoder, f"read as {describe(encoder)}"
        else:
            readings[name] = f"left out, as {NOTHING_SHARED}"
    for name in _too_wide({name: encoder for name, encoder in encoders.items() if not types[name]}):
        del encoders[name]
        readings[name] = (
            f"left out, to keep within {MAX_EDGE_FEATURES} edge features; a column named in --type is used at any width"
        )
    notes += reading_notes(table, readings)
    return list(encoders.values())


def _too_wide(encoders: dict[str, Encoder]) -> list[str]:
    """The columns that find no room when the narrowest go first."""
    widths = {name: _blank_row(encoder).shape[1] for name, encoder in encoders.items()}
    names = sorted(widths, key=widths.__getitem__)
    totals = np.cumsum([widths[name] for name in names])
    return [name for name, total in zip(names, totals, strict=True) if total > MAX_EDGE_FEATURES]


def _pair_numbers(rows: EdgeRows, directed: bool) -> np.ndarray:
    """Equal for the rows that merge into one edge."""
    first, second = rows.sources, rows.targets
    if not directed:
        first, second = np.minimum(first, second), np.maximum(first, second)
    return first.astype(np.int64) << 32 | second


def _once_an_edge(cells: pa.Array, pairs: np.ndarray, repeated: np.ndarray) -> pa.Array:
    """Listing an edge twice, or both ways, must not change what is fitted."""
    if not repeated.size:
        return cells
    values = parse.text(cells.take(repeated)).fill_null("").dictionary_encode().indices.to_numpy()
    keep = np.ones(len(cells), bool)
    keep[repeated] = ~pd.DataFrame({"pair": pairs[repeated], "value": values}).duplicated()
    return cells.filter(keep)
