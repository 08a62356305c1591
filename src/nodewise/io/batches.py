"""A table's file, read a batch of rows at a time into a scratch folder, and mapped from there."""

from __future__ import annotations

import codecs
import gzip
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import ipc, parquet

from nodewise.io.delimited import as_utf8, read_delimited, without_blank_ends
from nodewise.io.header import HeaderHints
from nodewise.io.messages import reading
from nodewise.io.scratch import scratch_file
from nodewise.io.table import Table
from nodewise.io.tables import file_type, from_arrow, is_path, read_table

BATCH_BYTES = 2**26

_READ_WHOLE = (".json", ".jsonl", ".ndjson", ".npy")
_QUOTED_CELL = re.compile(rb'"(?<![^\s,;|]")(?:[^"]++|"")*+("?)')
_WIDE_TEXT = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def read_batches(source: Any, role: str, hints: HeaderHints, scratch: Path | None) -> list[Table]:
    """The table in runs of rows. Without a scratch folder, or for a small table, there is one."""
    path = Path(source).expanduser() if is_path(source) else None
    if not (scratch and path and path.is_file()) or file_type(path) in _READ_WHOLE:
        return [read_table(source, role, hints)]
    with reading(path, "a file"), path.open("rb") as file:
        start = file.read(4)
    batches = _parquet_batches(path) if start == b"PAR1" else _text_batches(path, start[:2] == b"\x1f\x8b", hints)
    first, second = next(batches, None), next(batches, None)
    if first is None:
        return [read_table(source, role, hints)]
    return without_blank_ends(
        [mapped(each, scratch) for each in chain([first, second], batches)] if second is not None else [first]
    )


def _parquet_batches(path: Path) -> Iterator[Table]:
    with reading(path, "Parquet"), parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        size = max(8 * values, sum(group.total_byte_size for group in groups), 1)
        first_row = 1
        for batch in file.iter_batches(max(1, file.metadata.num_rows * BATCH_BYTES // size)):
            yield from_arrow(pa.Table.from_batches([batch]), str(path), first_row)
            first_row += len(batch)


def _text_batches(path: Path, zipped: bool, hints: HeaderHints) -> Iterator[Table]:
    """Gives none for what can't be cut at a line's end: UTF-16, and Parquet inside gzip."""
    with reading(path, "a file"), gzip.open(path) if zipped else path.open("rb") as file:
        before = None
        while content := file.read(BATCH_BYTES) + file.readline():
            if before is None and content.startswith((*_WIDE_TEXT, b"PAR1")):
                return
            start: int | None = 0
            while (start := _open_cell(content, start)) is not None and (more := file.read(len(content) // 8)):
                content += more + file.readline()
            yield (before := read_delimited(as_utf8(content, path), str(path), hints, before))


def _open_cell(content: bytes, start: int | None) -> int | None:
    """Where a quoted cell starts that the content ends inside of. A quote in the middle of a cell is plain text."""
    last = deque(_QUOTED_CELL.finditer(content, start or 0), maxlen=1) if b'"' in content else None
    return last[0].start() if last and not last[0][1] else None


def mapped(table: Table, scratch: Path | None) -> Table:
    """The same table in a file of the scratch folder, if there is one."""
    if scratch is None:
        return table
    rows, *columns = _mapped_arrays([pa.array(table.rows), *table.columns.values()], scratch)
    return replace(table, rows=rows.to_numpy(), columns=dict(zip(table.columns, columns, strict=True)))


def _mapped_arrays(arrays: Sequence[pa.Array], scratch: Path) -> list[pa.Array]:
    batch, path = pa.record_batch(list(arrays), names=list(map(str, range(len(arrays))))), str(scratch_file(scratch))
    with ipc.new_file(path, batch.schema) as writer:
        writer.write(batch)
    with pa.memory_map(path) as file:  # The mapping outlives the open file.
        return ipc.open_file(file).get_batch(0).columns


def joined(batches: Sequence[Table], scratch: Path | None = None) -> Table:
    """One table of them all. With a scratch folder, only one column is in memory at a time."""
    if len(batches) == 1:
        return batches[0]

    def column(parts: Iterable[pa.Array]) -> pa.Array:
        with reading(batches[0].name, "a table whose columns each hold under 2 GiB of text"):
            whole = pa.concat_arrays(list(parts))
        return _mapped_arrays([whole], scratch)[0] if scratch else whole

    columns = {name: column(batch[name] for batch in batches) for name in batches[0].columns}
    notes = [note for batch in batches for note in batch.notes]
    return replace(batches[0], columns=columns, rows=np.concatenate([batch.rows for batch in batches]), notes=notes)
