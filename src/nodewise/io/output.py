"""Writes results so that a failure leaves nothing half-written."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nodewise.dataset import Dataset
from nodewise.errors import InputError

MODEL_FILE = "model/model.safetensors"
RECIPE_FILE = "recipe.toml"
PREDICTIONS_FILE = "predictions.csv"
REPORT_FILE = "report.html"

STAGING = ".nodewise-partial-"
_REPORT_SECONDS, _SECONDS_PER_CELL = 3.0, 3e-7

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
def resumable(folder: Path, tidies: bool = True) -> Iterator[Path]:
    """A place in the result's folder for checkpoints. They outlive Ctrl-C, a kill or a full disk.

    Bad input leaves nothing behind, and takes nothing from an earlier run that is waiting to resume.
    Of several processes, only one `tidies`.
    """
    folder = folder.resolve()
    checkpoints = folder / f"{STAGING}checkpoints"
    made = next((each for each in (folder, checkpoints) if tidies and not each.exists()), None)
    try:
        yield checkpoints
    except InputError:
        if made:
            shutil.rmtree(checkpoints, ignore_errors=True)
        if made == folder and folder.is_dir() and not any(folder.iterdir()):
            folder.rmdir()
        raise
    if tidies:
        remove_leftovers(folder)


def remove_leftovers(folder: Path) -> None:
    """Delete what stopped runs left in the folder."""
    for leftover in folder.glob(f"{STAGING}*"):
        shutil.rmtree(leftover, ignore_errors=True)
