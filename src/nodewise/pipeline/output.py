"""Writes results so that a failure leaves nothing half-written, and no spreadsheet runs a user's text."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nodewise.dataset import Dataset
from nodewise.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MODEL_FILE = "model/model.safetensors"
RECIPE_FILE = "recipe.toml"
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"

STAGING = ".nodewise-partial-"
# A cell that a spreadsheet would compute. Plain numbers, lone signs and handles such as @alice are not.
_FORMULA = r"(?s)\s*(?:=|@.*[(|!]|[+-](?![\d.]*(?:[eE][+-]?\d+)?\s*$))"
_REPORT_SECONDS, _SECONDS_PER_CELL = 3.0, 1e-6

Writer = Callable[[Path], object]


def writing_seconds(data: Dataset) -> float:
    """About how long a result takes to write: the report, and then mostly the predictions' text."""
    return _REPORT_SECONDS + _SECONDS_PER_CELL * data.graph.num_nodes * (4 + 2 * len(data.classes))


def write_file(path: Path, write: Writer) -> None:
    """Replace one file, or the one that it links to, all at once."""
    write_files(path.resolve().parent, {path.resolve().name: write})


def write_files(folder: Path, writers: Mapping[str, Writer]) -> None:
    """Write every file aside first, then move them all into the folder. Other files there are left alone."""
    folder = folder.resolve()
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
        with tempfile.TemporaryDirectory(prefix=STAGING, dir=folder) as staging:
            yield Path(staging)
    except BaseException:
        if created:
            shutil.rmtree(folder)
        raise


@contextmanager
def resumable(folder: Path) -> Iterator[Path]:
    """A place in the result's folder for checkpoints. They outlive Ctrl-C, a kill or a full disk.

    Bad input leaves nothing behind, and takes nothing from an earlier run that is waiting to resume.
    """
    folder = folder.resolve()
    checkpoints = folder / f"{STAGING}checkpoints"
    made = next((each for each in (folder, checkpoints) if not each.exists()), None)
    try:
        yield checkpoints
    except InputError:
        if made:
            shutil.rmtree(checkpoints, ignore_errors=True)
        if made == folder and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        raise
    for leftover in folder.glob(f"{STAGING}*"):
        shutil.rmtree(leftover, ignore_errors=True)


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
    table.to_csv(path, index=False, sep="\t" if ".tsv" in map(str.lower, path.suffixes) else ",")
