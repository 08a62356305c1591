"""Writes results so that a failure leaves nothing half-written, and no spreadsheet runs a user's text."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nodewise.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MODEL_FILE = "model/model.safetensors"
RECIPE_FILE = "recipe.toml"
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"

_STAGING = ".nodewise-partial-"
# A cell that a spreadsheet would compute. Plain numbers, lone signs and handles such as @alice are not.
_FORMULA = r"(?s)\s*(?:=|@.*[(|!]|[+-](?![\d.]*(?:[eE][+-]?\d+)?\s*$))"

Writer = Callable[[Path], object]


def check_folder(folder: Path, marker: str = MODEL_FILE) -> None:
    """Refuse a folder that holds anything, unless `marker` shows that nodewise made it."""
    if folder.is_dir():
        foreign = any(not entry.name.startswith(_STAGING) for entry in folder.iterdir())
        if foreign and not (folder / marker).is_file():
            raise InputError(f"{folder} holds files that nodewise didn't write. Give --out a new or empty folder.")
    _check_creatable(folder)


def check_file(path: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse an output file that can't be written, or that is one of the inputs."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out a file's name.")
    for source in inputs:
        if isinstance(source, str | os.PathLike) and path.exists() and Path(source).exists() and path.samefile(source):
            raise InputError(f"Writing {path} would overwrite an input. Choose another --out.")
    _check_creatable(path.parent)


def _check_creatable(folder: Path) -> None:
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir():
        raise InputError(f"{existing} is a file, not a folder. Choose another --out.")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{existing} is not writable. Choose another --out.")


def write_files(folder: Path, writers: Mapping[str, Writer]) -> None:
    """Write every file aside first, then move them all into the folder. Other files there are left alone."""
    with _staging(folder) as staging:
        for name, write in writers.items():
            (staging / name).parent.mkdir(exist_ok=True)
            write(staging / name)
            with (staging / name).open("rb+") as file:
                os.fsync(file.fileno())
        for name in writers:
            (folder / name).parent.mkdir(exist_ok=True)
            (staging / name).replace(folder / name)


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    created = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=_STAGING, dir=folder) as staging:
            yield Path(staging)
    except BaseException:
        if created:
            shutil.rmtree(folder)
        raise


@contextmanager
def resumable(folder: Path) -> Iterator[Path]:
    """A place in the result's folder for checkpoints. They outlive Ctrl-C, a kill or a full disk, but not bad input."""
    existed = folder.exists()

    def tidy() -> None:
        for leftover in folder.glob(f"{_STAGING}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        if not existed and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()

    try:
        yield folder / f"{_STAGING}checkpoints"
    except InputError:
        tidy()
        raise
    tidy()


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write Parquet if the name says so, else CSV, where text that looks like a formula gets a leading apostrophe."""
    import pandas as pd

    if path.suffix.lower() == ".parquet":
        table.to_parquet(path, index=False)
        return
    table, guarded = table.copy(deep=False), 0
    for name in table.columns:
        if not pd.api.types.is_numeric_dtype(table[name]):
            text = table[name].astype("string[python]")
            risky = text.str.match(_FORMULA, na=False)
            table[name], guarded = text.mask(risky, "'" + text[risky]), guarded + risky.sum()
    if guarded:
        logging.getLogger("nodewise").warning(
            f"{guarded:,} cells of {path.name} look like spreadsheet formulas, so each got a leading apostrophe. "
            "Parquet output and DataFrames hold the exact text."
        )
    table.to_csv(path, index=False, sep="\t" if ".tsv" in path.suffixes else ",")
