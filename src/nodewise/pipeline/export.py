"""Writes tables, a block at a time, so that no spreadsheet runs a user's text."""

from __future__ import annotations

import csv
import gzip
import io
import logging
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# A cell that a spreadsheet would compute. Plain numbers, lone signs and handles such as @alice are not.
_FORMULA = r"(?s)\s*(?:=|@.*[(|!]|[+-](?![\d.]*(?:[eE][+-]?\d+)?\s*$))"


def write_table(blocks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write Parquet if the name says so, else CSV, where text that looks like a formula gets a leading apostrophe."""
    import pyarrow as pa
    from pyarrow import parquet

    if path.suffix.lower() != ".parquet":
        _write_text(iter(blocks), path)
        return
    tables = (pa.Table.from_pandas(block, preserve_index=False) for block in blocks)
    first = next(tables)
    with parquet.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_text(blocks: Iterator[pd.DataFrame], path: Path) -> None:
    import pyarrow.csv

    first, header, guarded = next(blocks), io.StringIO(), 0
    delimiter = "\t" if ".tsv" in map(str.lower, path.suffixes) else ","
    csv.writer(header, delimiter=delimiter, lineterminator="\n").writerow(first.columns)
    with gzip.open(path, "wb") if path.suffix.lower() == ".gz" else path.open("wb") as file:
        file.write(header.getvalue().encode())
        for block in chain([first], blocks):
            table, risky, plain = _as_text(block, delimiter)
            guarded += risky
            options = {"include_header": False, "delimiter": delimiter, "quoting_style": "none" if plain else "needed"}
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(**options))
    if guarded:
        logging.getLogger("nodewise").warning(
            f"{guarded:,} cells of {path.name} look like spreadsheet formulas, so each got a leading apostrophe. "
            "Parquet output and DataFrames hold the exact text."
        )


def _as_text(block: pd.DataFrame, delimiter: str) -> tuple[pa.Table, int, bool]:
    """The block with its formulas guarded; how many there were; and whether no cell needs quotes."""
    import pandas as pd
    import pyarrow as pa

    block, guarded, plain = block.copy(deep=False), 0, True
    for name in block.columns:
        if pd.api.types.is_bool_dtype(block[name]):
            block[name] = block[name].map({True: "True", False: "False"}).astype("string")
        elif not pd.api.types.is_numeric_dtype(block[name]):
            text = block[name].astype("string[python]")
            risky = text.str.match(_FORMULA, na=False)
            block[name], guarded = text.mask(risky, "'" + text[risky]), guarded + int(risky.sum())
            plain = plain and not text.str.contains(f'[{delimiter}"\\r\\n]', na=False).any()
    return pa.Table.from_pandas(block, preserve_index=False), guarded, plain
