"""Files of named arrays: NumPy's npz, in the layouts of Platonov et al. and Shchur et al., and MATLAB's mat."""

from __future__ import annotations

import io
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.io.contents import Contents
from nodewise.io.edges import EdgeRows, edges_from_adjacency, edges_from_pairs
from nodewise.io.limits import check_fits_in_memory
from nodewise.io.matrices import feature_matrix
from nodewise.io.messages import listed, reading
from nodewise.io.numbered import numbered_contents
from nodewise.io.options import Options

LABELS = ("node_labels", "labels", "label", "y", "group", "gnd")
FEATURES = ("node_features", "attr", "attr_matrix", "attributes", "features", "x")
PAIRS = ("edges", "edge_index")
ADJACENCY = ("adj", "adj_matrix", "network", "a")
MASKS = (("train_masks", "train_mask"), ("val_masks", "val_mask", "valid_mask"), ("test_masks", "test_mask"))


def read_npz(path: Path, options: Options) -> Contents:
    with reading(path, "an npz file"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        check_fits_in_memory(path, sum(member.file_size for member in members))
        arrays = {}
        for member in members:
            with archive.open(member) as stream:
                arrays[member.filename.removesuffix(".npy")] = read_npy(stream, member.file_size, path)
        pickled = [key for key, array in arrays.items() if array is None]
        if needed := [key for key in pickled if key.lower() in LABELS + FEATURES + PAIRS + ADJACENCY]:
            raise InputError(f"{path}: {listed(needed)} is pickled, and could run code. Save it as a plain array.")
        plain = _with_sparse_matrices({key: array for key, array in arrays.items() if array is not None})
        contents = read_named_arrays(plain, str(path), options)
    if pickled:
        contents.notes.append(f"{path}: skipped the pickled arrays {listed(pickled)}.")
    return contents


def read_npy(stream: IO[bytes], size: int, name: object) -> np.ndarray | None:
    """The array in a stream of `size` bytes, or None if it is pickled. NumPy itself allocates what a header claims."""
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        return None
    if math.prod(shape) * max(dtype.itemsize, 1) > size:
        raise InputError(f"{name} claims an array of shape {shape} in {size:,} bytes. It is damaged: save it again.")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


def npy_array(content: bytes, name: object) -> np.ndarray:
    with reading(name, "a .npy file"):
        array = read_npy(io.BytesIO(content), len(content), name)
    if array is None:
        raise InputError(f"{name} is pickled, and could run code. Save it as a plain array.")
    return array


def read_mat(path: Path, options: Options) -> Contents:
    from scipy.io import loadmat

    with reading(path, "a MATLAB file of version 7 or older"):
        arrays = {key: value for key, value in loadmat(path).items() if not key.startswith("__")}
        return read_named_arrays(arrays, str(path), options)


def read_named_arrays(arrays: Mapping[str, Any], name: str, options: Options) -> Contents:
    """Find the labels, edges, features and splits by the names that the field uses for them."""
    labels = _first(arrays, LABELS if options.label is None else (str(options.label).lower(),))
    if labels is None:
        raise InputError(f"{name}: found no labels among {listed(arrays, 20)}. Name their array with --label.")
    if labels.ndim == 2 and labels.shape[0] == 1:
        labels = labels.T
    num_nodes = labels.shape[0]
    contents = numbered_contents(name, _edges(arrays, name, num_nodes), labels, options, arrays.get("class_names", ()))
    if (features := _first(arrays, FEATURES)) is not None:
        contents.add_matrix(feature_matrix(features, name, num_nodes))
    ids = arrays.get("node_names")
    if ids is not None and ids.shape == (num_nodes,) and len(np.unique(ids)) == num_nodes:
        contents.ids = ids if ids.dtype.kind in "iu" else ids.astype(str).astype(object)
    _add_splits(contents, [_first(arrays, keys) for keys in MASKS])
    return contents


def _first(arrays: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
    lowered = {key.lower(): array for key, array in arrays.items()}
    return next((lowered[key] for key in keys if key in lowered), None)


def _with_sparse_matrices(arrays: dict[str, Any]) -> dict[str, Any]:
    """Join `adj_data`, `adj_indices`, `adj_indptr` and `adj_shape` into `adj`, and the like."""
    for prefix in [key.removesuffix("indptr") for key in arrays if key.endswith("indptr")]:
        data, indices, indptr, shape = (arrays.pop(prefix + part) for part in ("data", "indices", "indptr", "shape"))
        matrix = sp.csr_array((data, indices, indptr), shape=tuple(shape))
        matrix.check_format(full_check=True)
        arrays[prefix[:-1]] = matrix
    return arrays


def _edges(arrays: Mapping[str, Any], name: str, num_nodes: int) -> EdgeRows:
    if (pairs := _first(arrays, PAIRS)) is not None:
        # `edge_index` has a column an edge, which the shape doesn't show when there are two edges.
        return edges_from_pairs(pairs.T if "edge_index" in arrays else pairs, name, num_nodes)
    if (adjacency := _first(arrays, ADJACENCY)) is not None:
        return edges_from_adjacency(adjacency, name, num_nodes)
    raise InputError(f"{name}: found no edges among {listed(arrays, 20)}. Save them as 'edges', of shape (edges, 2).")


def _add_splits(contents: Contents, masks: list[Any]) -> None:
    if masks[0] is None:
        return
    parts = [np.atleast_2d(np.zeros_like(masks[0]) if mask is None else mask) for mask in masks]
    parts = [part if part.shape[1] == len(contents.ids) else part.T for part in parts]
    if any(part.shape[1:] != contents.ids.shape for part in parts):
        raise InputError(f"{contents.name}: give each mask of the split the shape (splits, {len(contents.ids)}).")
    for split in zip(*np.broadcast_arrays(*parts), strict=True):
        contents.add_split(*map(np.flatnonzero, split))
