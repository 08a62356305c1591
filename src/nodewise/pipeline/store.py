"""The saved model: one safetensors file of arrays, with a JSON record among them. Loading it runs no code."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import scipy.sparse as sp
from torch import nn

from nodewise.dataset import Dataset, fingerprint
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.pipeline import Predictor, make_predictor
from nodewise.pipeline.predictor import under
from nodewise.recipes import Recipe

FORMAT_VERSION = 1

_SPARSE_PARTS = ("data", "indices", "indptr")
_STATE = "state."


def save(path: Path, predictor: Predictor, data: Dataset, extras: dict[str, Any]) -> None:
    """`extras` are JSON values, which `load` gives back."""
    record, learned = predictor.pack()
    record |= {
        "directed": data.graph.directed,
        "ids": data.ids.tolist() if data.ids.dtype == object else None,
        "columns": data.features.shape[1],
        "classes": data.classes,
        "encoding": data.encoding,
        "extras": extras,
    }
    arrays = {
        "record": np.frombuffer(json.dumps(record).encode(), np.uint8),
        "graph.indptr": data.graph.indptr,
        "graph.indices": data.graph.indices,
        "graph.weights": data.graph.weights,
        "graph.edge_features": data.graph.edge_features,
        "ids": None if data.ids.dtype == object else data.ids,
        "labels": data.labels,
    }
    if sp.issparse(data.features):
        arrays |= {f"features.{part}": getattr(data.features, part) for part in _SPARSE_PARTS}
    else:
        arrays["features"] = data.features
    arrays |= {_STATE + name: array for name, array in learned.items()}
    present = {name: np.require(array, requirements="C") for name, array in arrays.items() if array is not None}
    metadata = {"format_version": str(FORMAT_VERSION), "sha256": _digest(present)}
    path.write_bytes(safetensors.numpy.save(present, metadata))


def load(path: Path, module: nn.Module | None = None) -> tuple[Predictor, Dataset, dict[str, Any]]:
    arrays = _read(path)
    record = json.loads(arrays["record"].tobytes())
    predictor = make_predictor(Recipe.from_dict(record["recipe"])).unpack(record, under(_STATE, arrays), module)
    return predictor, _dataset(arrays, record), record["extras"]


def _digest(arrays: dict[str, np.ndarray]) -> str:
    return fingerprint(*(part for name in sorted(arrays) for part in (name, arrays[name])))


def _read(path: Path) -> dict[str, np.ndarray]:
    damaged = f"{path} is damaged. Copy it again from where it came, or fit the model again."
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (version := int(metadata["format_version"])) > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {version}, and this nodewise reads up to {FORMAT_VERSION}. "
                    "Upgrade nodewise."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (it is no mapping)
    except InputError:
        raise
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise InputError(damaged) from error
    if _digest(arrays) != metadata.get("sha256"):
        raise InputError(damaged)
    return arrays


def _dataset(arrays: dict[str, np.ndarray], record: dict[str, Any]) -> Dataset:
    graph = Graph(**under("graph.", arrays), directed=record["directed"])  # type: ignore[arg-type]
    features: Any = arrays.get("features")
    if features is None:
        parts = tuple(arrays[f"features.{part}"] for part in _SPARSE_PARTS)
        features = sp.csr_array(parts, shape=(graph.num_nodes, record["columns"]))
        features.check_format()
    ids = arrays["ids"] if record["ids"] is None else np.array(record["ids"], dtype=object)
    return Dataset(graph, ids, features, arrays["labels"], tuple(record["classes"]), encoding=record["encoding"])
