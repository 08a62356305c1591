"""Checks, before any work is done, that an output can be written and would destroy nothing."""

import os
from collections.abc import Iterable
from pathlib import Path

from nodewise.errors import InputError
from nodewise.io.output import MODEL_FILE, STAGING

TABLE_ENDINGS = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet")
REPORT_ENDINGS = (".html", ".htm")


def check_folder(folder: Path, marker: str = MODEL_FILE) -> None:
    """Refuse a folder that holds anything, unless `marker` shows that nodewise made it."""
    real = folder.resolve()
    if real.is_dir():
        foreign = any(not entry.name.startswith(STAGING) for entry in real.iterdir())
        if foreign and not (real / marker).is_file():
            raise InputError(f"{folder} holds files that nodewise didn't write. Give --out a new or empty folder.")
    _check_creatable(real)


def check_file(path: Path, endings: tuple[str, ...], inputs: Iterable[str | None] = ()) -> None:
    """Refuse an output file that is one of the inputs, has another ending, or can't be written."""
    real = path.resolve()
    if real.exists() and any(source and Path(source).exists() and real.samefile(source) for source in inputs):
        raise InputError(f"Writing {path} would overwrite an input. Choose another --out.")
    if real.exists() and not real.is_file():
        raise InputError(f"{path} is a {'folder' if real.is_dir() else 'special file'}. Give --out a file's name.")
    if not path.name.lower().endswith(endings):
        raise InputError(f"Can't write {path}: its name must end in {' or '.join(endings)}.")
    _check_creatable(real.parent)


def check_table(path: Path, first_columns: list[str], inputs: Iterable[str | None]) -> None:
    """As `check_file`. An existing table is replaced only if it starts with the columns that nodewise writes."""
    import pandas as pd
    import pyarrow.parquet

    check_file(path, TABLE_ENDINGS, inputs)
    if not path.exists() or not path.stat().st_size:
        return
    try:
        parquet = path.suffix.lower() == ".parquet"
        found = (
            pyarrow.parquet.read_schema(path).names
            if parquet
            else list(pd.read_csv(path, nrows=0, sep="[,\t]", engine="python"))
        )
    except (ValueError, OSError):
        found = []
    if found[: len(first_columns)] != first_columns:
        raise InputError(f"{path} exists and is not an earlier output, so it would be lost. Choose another name.")


def _check_creatable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, not a folder. Choose another --out.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not writable. Choose another --out.")
