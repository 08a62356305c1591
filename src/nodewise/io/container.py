"""One safetensors file of arrays, with a JSON record among them: a store or a saved model. Reading it runs no code."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import scipy.sparse as sp

from nodewise.dataset import Dataset, fingerprint
from nodewise.errors import InputError
from nodewise.graph import Graph

Arrays = dict[str, np.ndarray]

MAPPED_FROM = 2**24  # Bytes. Smaller arrays are read whole.

_GRAPH_PARTS, _DERIVED = ("indptr", "indices", "weights", "edge_features"), ("reverse", "undirected")
_SPARSE_PARTS = ("data", "indices", "indptr")
_TYPES = {"F32": np.float32, "I8": np.int8, "I32": np.int32, "I64": np.int64}


def write(path: Path, version: int, record: dict[str, Any], arrays: Arrays) -> None:
    everything = arrays | {"record": np.frombuffer(json.dumps(record).encode(), np.uint8)}
    everything = {name: np.require(array, requirements="C") for name, array in everything.items()}
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.numpy.save_file(everything, path, {"format_version": str(version), "sha256": _digest(everything)})
    except safetensors.SafetensorError as error:
        raise OSError(f"Can't write {path.name}: {error}") from error
    path.chmod(mode)  # The library writes a private temporary file, and renames it.


def read(path: Path, newest_version: int, remedy: str, verify: bool = True) -> tuple[dict[str, Any], Arrays]:
    """Large arrays are mapped, read-only. `verify` reads them all once, to check the hash."""
    damaged = f"{path} is damaged. Copy it again from where it came, or {remedy}."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["format_version"])) > newest_version:
                raise InputError(
                    f"{path} has format version {version}, and this nodewise reads up to {newest_version}. "
                    "Upgrade nodewise."
                )
            arrays = _mapped(path)
            arrays |= {name: file.get_tensor(name) for name in set(file.keys()) - set(arrays)}
        if verify and _digest(arrays) != metadata.get("sha256"):
            raise InputError(damaged)
        return json.loads(arrays.pop("record").tobytes()), arrays
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(damaged) from error


def _mapped(path: Path) -> Arrays:
    """The library checks the header, but only hands out copies."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start = file.tell()
    return {
        name: np.memmap(path, dtype, "r", start + entry["data_offsets"][0], tuple(entry["shape"]))
        for name, entry in header.items()
        if (dtype := _TYPES.get(entry.get("dtype")))
        and math.prod(entry["shape"]) * np.dtype(dtype).itemsize >= MAPPED_FROM
    }


def _digest(arrays: Arrays) -> str:
    return fingerprint(*(part for name in sorted(arrays) for part in (name, arrays[name])))


def pack_dataset(data: Dataset) -> tuple[dict[str, Any], Arrays]:
    """All but the splits and the notes."""
    graph, text_ids = data.graph, data.ids.dtype == object
    record = {
        "directed": graph.directed,
        "ids": data.ids.tolist() if text_ids else None,
        "columns": data.features.shape[1],
        "classes": data.classes,
        "encoding": data.encoding,
    }
    forms = {"graph": graph}
    if graph.directed and graph.is_large:  # Whoever opens the file maps these too, and need not make them.
        forms |= {name: vars(graph)[name] for name in _DERIVED if name in vars(graph)}
    arrays = {f"{name}.{part}": getattr(form, part) for name, form in forms.items() for part in _GRAPH_PARTS}
    arrays |= {"ids": None if text_ids else data.ids, "labels": data.labels}
    if sp.issparse(data.features):
        arrays |= {f"features.{part}": getattr(data.features, part) for part in _SPARSE_PARTS}
    else:
        arrays["features"] = data.features
    return record, {name: array for name, array in arrays.items() if array is not None}


def unpack_dataset(record: dict[str, Any], arrays: Arrays) -> Dataset:
    graph = _graph(arrays, "graph", record["directed"])
    for name in (name for name in _DERIVED if f"{name}.indptr" in arrays):
        setattr(graph, name, form := _graph(arrays, name, directed=name == "reverse"))
        if form.num_nodes != graph.num_nodes:
            raise InputError("The stored forms of the graph differ in their numbers of nodes.")
    features: Any = arrays.get("features")
    if features is None:
        parts = tuple(np.array(arrays[f"features.{part}"]) for part in _SPARSE_PARTS)  # SciPy sorts them in place.
        features = sp.csr_array(parts, shape=(graph.num_nodes, record["columns"]))
        features.check_format()
    else:
        features = np.asarray(features)
    ids = np.asarray(arrays["ids"]) if record["ids"] is None else np.array(record["ids"], dtype=object)
    if not len(ids) == features.shape[0] == len(arrays["labels"]) == graph.num_nodes:
        raise InputError("The stored ids, features, labels and graph differ in their numbers of nodes.")
    return Dataset(
        graph, ids, features, np.array(arrays["labels"]), tuple(record["classes"]), encoding=record["encoding"]
    )


def _graph(arrays: Arrays, name: str, directed: bool) -> Graph:
    parts: dict[str, Any] = {part: arrays.get(f"{name}.{part}") for part in _GRAPH_PARTS}
    graph = Graph(**parts, directed=directed)
    if not directed:
        graph.out_degree = graph.in_degree
    return graph
