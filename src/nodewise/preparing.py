"""`prepare`: converts any input into a store, once."""

import os
from pathlib import Path
from typing import Any

from nodewise.dataset import Dataset
from nodewise.errors import InputError
from nodewise.io import destinations, load, output
from nodewise.io.store import STORE_FILE, write_store


def prepare(data: Any, out: str | os.PathLike[str], **options: Any) -> Dataset:
    """Write the data to a store in the folder `out`, and return it, mapped from there.

    It takes what `load` takes, or a `Dataset`. Long tables pass through files in `out`, and never sit in memory whole.
    `load(out)` and every command then open the store in a moment.
    """
    if isinstance(data, Dataset) and options:
        raise InputError(f"{min(options)}= does not apply to data that is already loaded. Give it to nodewise.load.")
    folder = Path(out).expanduser()
    destinations.check_folder(folder, STORE_FILE)

    def convert(path: Path) -> None:
        write_store(path, data if isinstance(data, Dataset) else load(data, **options, scratch=path.parent))

    output.write_files(folder, {STORE_FILE: convert})
    output.remove_leftovers(folder)
    return load(folder)
