"""The store: a data set as `prepare` leaves it, ready to be mapped into memory."""

from dataclasses import replace
from pathlib import Path

from nodewise.dataset import UNLABELLED, Dataset, Split
from nodewise.errors import InputError
from nodewise.io import container
from nodewise.io.merging import derive_on_disk
from nodewise.io.messages import reading
from nodewise.io.options import COLUMN_OPTIONS, Options

STORE_FILE = "store.safetensors"
FORMAT_VERSION = 1

_PARTS = ("train", "valid", "test")


def find_store(path: Path) -> Path | None:
    return next((each for each in (path / STORE_FILE, path) if each.name == STORE_FILE and each.is_file()), None)


def write_store(path: Path, data: Dataset) -> None:
    """The file's folder also serves as scratch space."""
    if data.graph.directed and data.graph.is_large:
        data = replace(data, graph=data.graph.view())  # The caller's graph must not come to need scratch files.
        derive_on_disk(data.graph, path.parent)
    record, arrays = container.pack_dataset(data)
    record |= {"splits": len(data.splits), "notes": data.notes, "fingerprint": data.fingerprint}
    for number, split in enumerate(data.splits):
        arrays |= {f"split.{number}.{part}": getattr(split, part) for part in _PARTS}
    container.write(path, FORMAT_VERSION, record, arrays)


def read_store(path: Path, options: Options) -> Dataset:
    """The graph is checked, since the kernels trust it. The hash is not: that would read every feature."""
    given = COLUMN_OPTIONS | {"edges", "label", "features", "unlabelled"}
    options.refuse(given, f"{path.parent} is a store, whose data options were fixed by `nodewise prepare`")
    record, arrays = container.read(path, FORMAT_VERSION, "prepare it again", verify=False)
    with reading(path, "a store"):
        data = container.unpack_dataset(record, arrays)
        splits = tuple(
            Split(*(arrays[f"split.{number}.{part}"].copy() for part in _PARTS)) for number in range(record["splits"])
        )
    for flag, stored in ("directed", data.graph.directed), ("multilabel", data.multilabel):
        if getattr(options, flag) and not stored:
            raise InputError(f"{path.parent} was prepared without --{flag}. Prepare it again with that option.")
    numbers = [(nodes, 0, data.graph.num_nodes) for split in splits for nodes in vars(split).values()]
    for values, least, below in [*numbers, (data.labels, UNLABELLED, max(2, len(data.classes)))]:
        if values.size and not least <= values.min() <= values.max() < below:
            raise InputError(f"{path} is damaged: a label or a split is out of range. Prepare it again.")
    data = replace(data, splits=splits, notes=tuple(record["notes"]))
    vars(data)["fingerprint"] = record["fingerprint"]
    return data
