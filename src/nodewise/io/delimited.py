"""Text tables. Libraries decode the bytes, name the separator and split the rows; this finds where the table starts."""

from __future__ import annotations

import csv
import gzip
import io
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.header import HeaderHints, find_header
from nodewise.io.messages import counted, listed, reading
from nodewise.io.table import Table, clean, column_names

SAMPLE_LINES = 60
COMMENT = ("#", "%")


def read_bytes(path: Path) -> bytes:
    with reading(path, "a file"):
        raw = path.read_bytes()
        return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw


def decode(raw: bytes, path: Path) -> str:
    """By the byte-order mark; else UTF-8; else the code page of Excel's "CSV" in Western Europe and the Americas."""
    from bs4.dammit import UnicodeDammit

    text = UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup if raw else ""
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text file that nodewise can read. Save it as CSV in UTF-8, or as Parquet.")
    return text


def read_delimited(text: str, name: str, hints: HeaderHints) -> Table:
    lines = re.split(r"\r\n?|\n", text[: 2**20], maxsplit=SAMPLE_LINES)
    lines = lines[:-1] if len(lines) > SAMPLE_LINES else lines
    lines = [line for line in lines if line.strip()]
    lines = [line for line in lines if not line.startswith(COMMENT)] or lines
    if not lines:
        raise InputError(f"{name} is empty. Give it at least a header, such as 'source,target' for edges.")
    with reading(name, "a table"):
        separator = _separator(lines, hints.is_name)
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        widths = Counter(len(row) - (separator == " " and not row[-1]) for row in rows)
        width = max(widths, key=lambda width: (widths[width], width))
        cells, numbers, uneven = _split(_without_padding(text, separator), separator, width)
    body = Table(name, {str(position): clean(cells[position]) for position in range(width)}, numbers, has_header=False)
    _check_quotes(body, text)
    return _with_header(body, uneven, separator, hints)


def _separator(lines: list[str], is_name: Callable[[str], bool]) -> str:
    import duckdb

    # The sniffer takes its first line for the header, so it starts below any title: at a line like the next two.
    counts = np.array([[line.count(mark) for mark in "\t;|,"] for line in lines])
    even = (k for k in range(len(lines) - 1) if ((counts[k : k + 3] == counts[k]).all(axis=0) & (counts[k] > 0)).any())
    sample = lines[next(even, 0 if counts.any(axis=1).mean() > 0.5 else len(lines) // 2) :]
    with tempfile.TemporaryDirectory() as folder, duckdb.connect() as database:
        (path := Path(folder, "sample.csv")).write_text("\n".join(sample) + "\n", encoding="utf-8")
        separator, width = database.execute(
            "SELECT Delimiter, len(Columns) FROM sniff_csv(?, all_varchar = true, header = false, skip = 0, "
            """comment = '', quote = '"', escape = '"', ignore_errors = true)""",
            [str(path)],
        ).fetchall()[0]
    return " " if width == 1 and not is_name(lines[0].strip()) else separator


def _without_padding(text: str, separator: str) -> bytes:
    """Arrow takes each space for a separator in aligned columns, and a quote after a space for plain text."""
    if separator == " " and any(padding in text for padding in ("  ", "\n ", " \n", " \r", "\t")):
        text = re.sub(r"(?m)^ | (?=\r|$)", "", re.sub(r"[ \t]+", " ", text))
    elif '"' in text and f"{separator} " in text:
        text = re.sub(rf'(?m)(?:^|(?<={re.escape(separator)})) *("(?:[^"]|"")*")', r"\1", text)
    return text.encode() + b"\n"


def _split(content: bytes, separator: str, width: int, threads: bool = True) -> tuple[pa.Table, np.ndarray, dict]:
    """The rows that have `width` cells, their numbers, and the text of the other rows by number."""
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    cells = pyarrow.csv.read_csv(
        io.BytesIO(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=threads, block_size=2**24),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=b'"' in content, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    if threads and uneven:  # Arrow knows the rows' numbers only when it reads them in order.
        return _split(content, separator, width, threads=False)
    numbers = np.delete(np.arange(1, len(cells) + len(uneven) + 1, dtype=np.int32), [row - 1 for row in uneven])
    return cells, numbers, uneven


def _check_quotes(body: Table, text: str) -> None:
    """A quote that is never closed swallows the rest of the file into one cell."""
    if '"' not in text or not len(body):
        return
    # The line end that was appended makes an empty last row, unless a quote is still open.
    last = [column[-1].as_py() for column in body.columns.values()]
    if last[-1] is not None and "\n" in last[-1] and not text.rstrip().endswith('"'):
        raise InputError(f"{body.place(len(body) - 1, str(len(last) - 1))}: a quote opens and never closes. Close it.")


def _with_header(body: Table, uneven: dict[int, str], separator: str, hints: HeaderHints) -> Table:
    blank = np.logical_and.reduce([parse.flags(column.is_null()) for column in body.columns.values()])
    # `#1` and `#hashtag` are ids. A comment that happens to have the table's width shows by its space.
    comment = parse.flags(pc.or_(pc.starts_with(body["0"], "# "), pc.starts_with(body["0"], "% ")))
    if separator == " ":
        comment |= parse.flags(pc.is_in(body["0"], pa.array(COMMENT)))
    keep = ~blank & ~comment
    start = np.flatnonzero(keep)[:SAMPLE_LINES]
    top = list(zip(*(column.take(start).to_pylist() for column in body.columns.values()), strict=True))
    first, has_header = find_header(top, hints)
    uneven = {row: line for row, line in uneven.items() if line.strip(f"{separator} \t")}
    ragged = {row: line for row, line in uneven.items() if not line.lstrip().startswith(COMMENT)}
    for row, line in ragged.items():
        if not top or row > body.rows[start[first]] or (not has_header and hints.count_ids(line.split(separator))):
            raise InputError(
                f"{body.name}, row {row}: {listed([line])} doesn't have the {len(body.columns)} cells of the other rows, "
                f"separated by {separator!r}. Complete or delete it, and put quotes around any value that holds one."
            )
    notes = [f"{body.name}: no header, so the columns are numbered from 0."] if not has_header else []
    empty = int(blank[: len(blank) - int(np.argmax(~blank[::-1]))].sum())
    skipped = {"title row": first + len(ragged), "comment": int(comment.sum()) + len(uneven) - len(ragged)}
    for noun, count in (skipped | {"empty row": empty}).items():
        notes += [f"{body.name}: skipped {counted(count, noun)}."] if count else []
    keep[start[: first + has_header]] = False
    names = column_names(top[first]) if has_header else list(body.columns)
    body = body.filter(keep)
    # A separator at the end of each row makes a column with no name and no values.
    last = len(names) - 1
    spare = last > 0 and bool(top) and top[first][last] is None and body[str(last)].null_count == len(body)
    return Table(
        body.name,
        dict(zip(names[: len(names) - spare], body.columns.values(), strict=False)),
        body.rows,
        has_header,
        notes,
        separator,
    )
