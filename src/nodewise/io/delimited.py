"""Text tables. Libraries decode the bytes, name the separator and split the rows; this finds where the table starts."""

from __future__ import annotations

import csv
import gzip
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from nodewise.errors import InputError
from nodewise.features import cells as parse
from nodewise.io.header import HeaderHints, Row, find_header
from nodewise.io.messages import counted, listed, reading
from nodewise.io.table import Table, clean, column_names

SAMPLE_LINES = 60
COMMENT = ("#", "%")
DECORATION = re.compile(r"[-+|:,;\s]*--[-+|:,;\s]*|\(\d+ rows?( affected)?\)")
"""The rule below a header and the count below the rows, as SQL clients print them."""


def read_bytes(path: Path) -> bytes:
    with reading(path, "a file"):
        raw = path.read_bytes()
        return gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw


def as_utf8(raw: bytes, path: Path) -> bytes:
    """Decode by the byte-order mark; else as UTF-8; else as Excel's "CSV" in Western Europe and the Americas."""
    from bs4.dammit import UnicodeDammit

    text = raw if raw.isascii() else UnicodeDammit(raw, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    content = text.encode() if isinstance(text, str) else text
    if content is None or b"\0" in content:
        raise InputError(f"{path} is not a text file that nodewise can read. Save it as CSV in UTF-8, or as Parquet.")
    return content


def read_delimited(content: bytes, name: str, hints: HeaderHints, before: Table | None = None) -> Table:
    """`content` is UTF-8. It is a file's start, or carries on from the rows `before`."""
    lines = _sample(content)
    if not lines and before is None:
        raise InputError(f"{name} is empty. Give it at least a header, such as 'source,target' for edges.")
    with reading(name, "a table"):
        if before is None:
            separator, skipped = _separator(lines, hints.names_one_column), 0
            rows = csv.reader((line.strip(" ") for line in lines), delimiter=separator, skipinitialspace=True)
            widths = Counter(map(len, rows))
            width = max(widths, key=lambda width: (widths[width], width))
        else:
            separator, skipped, width = str(before.separator), before.lines, len(before.columns)
        cells, numbers, uneven = _split(_without_padding(content, separator), separator, width)
    read = skipped + len(numbers) + len(uneven)
    if skipped:
        numbers, uneven = numbers + np.int64(skipped), {row + skipped: line for row, line in uneven.items()}
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        columns = dict(zip(cells.column_names, pool.map(clean, cells.columns), strict=True))
    del cells
    body = Table(name, columns, numbers, has_header=False, separator=separator, lines=read)
    _check_quotes(body, content)
    return _with_header(body, uneven, _comment_rows(body, content), hints, before)


def _sample(content: bytes) -> list[str]:
    """The first rows that are not comments, each on one line, with no separators left inside quotes."""
    head = b"\n".join(content[: 2**20].splitlines()[: 10 * SAMPLE_LINES]).decode(errors="ignore")
    quoted = r'(?<![^\s,;|])"((?:[^"]+|"")*+)(?:"|\Z)'
    head = re.sub(quoted, lambda cell: '"' + re.sub(r'[\n\t,;|"]', "_", cell[1]) + '"', head)
    lines = [line for line in head.split("\n") if line.strip() and not DECORATION.fullmatch(line)]
    return ([line for line in lines if not line.startswith(COMMENT)] or lines)[:SAMPLE_LINES]


@cache
def _database(process: int) -> Any:
    """Opening one takes ten times as long as sniffing a file. A forked process needs its own."""
    import duckdb

    return duckdb.connect(config={"threads": 1})


def _separator(lines: list[str], names_one_column: Callable[[str], bool]) -> str:
    # The sniffer takes its first line for the header, so it starts below any title: at a line like the next two.
    counts = np.array([[line.count(mark) for mark in "\t;|,"] for line in lines])
    even = (k for k in range(len(lines) - 1) if ((counts[k : k + 3] == counts[k]).all(axis=0) & (counts[k] > 0)).any())
    sample = lines[next(even, 0 if counts.any(axis=1).mean() > 0.5 else len(lines) // 2) :]
    with tempfile.TemporaryDirectory() as folder, _database(os.getpid()).cursor() as database:
        (path := Path(folder, "sample.csv")).write_text("\n".join(sample).replace('"', "_") + "\n", encoding="utf-8")
        separator, width = database.execute(
            "SELECT Delimiter, len(Columns) FROM sniff_csv(?, all_varchar = true, header = false, skip = 0, "
            "comment = '', quote = '', escape = '', ignore_errors = true)",
            [str(path)],
        ).fetchall()[0]
    return " " if width == 1 and not names_one_column(lines[0].strip(' "')) else separator


def _without_padding(content: bytes, separator: str) -> bytes:
    """Arrow takes each space for a separator in aligned columns, and a quote after a space for plain text."""
    if separator == " " and re.search(rb"(?m)\t| [ \r]|^ | $", content):
        content = re.sub(rb"(?m)^ | (?=\r|$)", b"", re.sub(rb"[ \t]+", b" ", content))
    elif b'"' in content and b" " in content and b' "' in content:
        content = re.sub(rb'(?m)(?:^|(?<=[%b])) *("(?:[^"]|"")*")' % separator.encode(), rb"\1", content)
    return content if content.endswith(b"\n") else content + b"\n"


def _split(content: bytes, separator: str, width: int, threads: bool = True) -> tuple[pa.Table, np.ndarray, dict]:
    """The rows that have `width` cells, their numbers, and the text of the other rows by number."""
    uneven: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        uneven[row.number] = row.text
        return "skip"

    names = [str(position) for position in range(width)]
    cells = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=names, use_threads=threads, block_size=2**21),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    if threads and uneven:  # Arrow knows the rows' numbers only when it reads them in order.
        return _split(content, separator, width, threads=False)
    numbers = np.arange(1, len(cells) + len(uneven) + 1, dtype=np.int32)
    return cells, np.delete(numbers, [row - 1 for row in uneven]) if uneven else numbers, uneven


def _check_quotes(body: Table, content: bytes) -> None:
    """A quote that is never closed swallows the rest of the file into one cell."""
    last = list(body.columns)[-1]
    if len(body) and "\n" in (body[last][-1].as_py() or "") and b'"' not in content[-100:].rstrip()[-1:]:
        raise InputError(f"{body.place(len(body) - 1, last)}: a quote opens and never closes. Close it.")


def _comment_rows(body: Table, content: bytes) -> np.ndarray:
    """`#1` and `#hashtag` are ids. A comment that happens to have the table's width shows by its space."""
    comment = np.zeros(len(body), bool)
    for mark in (mark for mark in COMMENT if mark.encode() in content):
        comment |= parse.matches(body["0"], f"^{mark}$" if body.separator == " " else f"^{mark} ")
    if len(body) > 1 and body.rows[0] <= 10 * SAMPLE_LINES:
        comment[1] |= bool(DECORATION.fullmatch(",".join(cells[1].as_py() or "" for cells in body.columns.values())))
    return comment


def _with_header(
    body: Table, uneven: dict[int, str], comment: np.ndarray, hints: HeaderHints, before: Table | None
) -> Table:
    blank = np.logical_and.reduce([parse.flags(column.is_null()) for column in body.columns.values()])
    keep = ~(blank | comment)
    start = np.flatnonzero(keep[: 100 * SAMPLE_LINES])[:SAMPLE_LINES]
    top = list(zip(*(column.take(start).to_pylist() for column in body.columns.values()), strict=True))
    first, has_header = find_header(top, hints) if before is None else (0, False)
    uneven = {row: line for row, line in uneven.items() if line.strip(f"{body.separator} \t")}
    titles = {
        row: line
        for row, line in uneven.items()
        if not (line.lstrip().startswith(COMMENT) or DECORATION.fullmatch(line))
    }
    for row, line in titles.items():
        cells = [cell.strip(' "') for cell in line.split(body.separator)]
        # Above a table with no header, a line of ids or of column names is no title, but a row of the wrong width.
        belongs = not has_header and (hints.count_ids(cells) or hints.count_names(cells) >= 2)
        if belongs or before is not None or not top or row > body.rows[start[first]]:
            raise InputError(
                f"{body.name}, row {row}: {listed([line])} doesn't have the {len(body.columns)} cells of the other "
                f"rows, separated by {body.separator!r}. Complete or delete it, and quote any value with a separator."
            )
    skipped = {
        "title row": first + len(titles),
        "comment": int(comment.sum()) + len(uneven) - len(titles),
        "empty row": int(blank.sum()),
    }
    notes = [f"{body.name}: skipped {counted(count, noun)}." for noun, count in skipped.items() if count]
    keep[start[: first + has_header]] = False
    body = replace(body.filter(keep), notes=notes)
    if before is None:
        return _named(body, top[first] if has_header else None)
    columns = dict(zip(before.columns, body.columns.values(), strict=True))
    return replace(body, columns=columns, has_header=before.has_header)


def _named(body: Table, header: Row | None) -> Table:
    if header is None:
        body.notes.append(f"{body.name}: no header, so the columns are numbered from 0.")
    names = list(body.columns) if header is None else column_names(header)
    last_named = max((place for place, cell in enumerate(header or ()) if cell), default=0)
    columns = dict(zip(names, body.columns.values(), strict=True))
    return replace(body, columns=columns, has_header=header is not None, unnamed=tuple(names[last_named + 1 :]))


def without_blank_ends(batches: list[Table]) -> list[Table]:
    """A separator at the end of each row makes a column with no name and no values."""
    unnamed = reversed(batches[0].unnamed)
    blank = list(takewhile(lambda name: all(each[name].null_count == len(each) for each in batches), unnamed))
    return [batch.without(blank) for batch in batches]
