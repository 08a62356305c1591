"""The Planetoid citation sets (Yang et al. 2016): eight files named `ind.NAME.PART`, seven of them pickles."""

from __future__ import annotations

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from nodewise.errors import InputError
from nodewise.io.contents import Contents
from nodewise.io.edges import edges_from_pairs
from nodewise.io.matrices import feature_matrix
from nodewise.io.messages import listed, reading
from nodewise.io.numbered import numbered_contents
from nodewise.io.options import Options

PARTS = ("y", "allx", "ally", "tx", "ty", "graph", "test.index")
VALIDATION_NODES = 500

_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "dtype"): np.dtype,
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("scipy", "csr_matrix"): sp.csr_matrix,
    ("collections", "defaultdict"): collections.defaultdict,
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
}


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays, sparse matrices and adjacency lists, and imports nothing."""

    def find_class(self, module: str, name: str) -> Any:
        # NumPy and SciPy have moved these between their submodules, so only the package counts.
        key = module.partition(".")[0], name
        if key not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed in a data file")
        return _ALLOWED[key]


def find_planetoid(path: Path) -> Path | None:
    """FOLDER/NAME, if `path` is that, or is a folder with a single set."""
    if (path.parent / f"ind.{path.name}.graph").is_file():
        return path
    names = sorted(file.stem.removeprefix("ind.") for file in path.glob("ind.*.graph"))
    if len(names) > 1:
        raise InputError(f"{path} holds the Planetoid sets {listed(names)}. Pick one, as in {path / names[0]}.")
    return path / names[0] if names else None


def read_planetoid(path: Path, options: Options) -> Contents:
    parts = {part: _read_part(path.parent / f"ind.{path.name}.{part}") for part in PARTS}
    with reading(path, "a Planetoid set"):
        test, first = parts["test.index"], len(parts["ally"])
        # Numbers that the test index skips are nodes with edges, but with no features and no label.
        num_nodes = max(len(parts["graph"]), first + len(test))
        rows = np.concatenate([np.arange(first), test])
        placement = sp.csr_array((np.ones(len(rows)), (rows, np.arange(len(rows)))), shape=(num_nodes, len(rows)))
        labels = placement @ np.vstack([parts["ally"], parts["ty"]])
        features = placement @ sp.vstack([_checked(parts["allx"]), _checked(parts["tx"])])
        pairs = np.array([(node, other) for node, others in parts["graph"].items() for other in others])
        train = len(parts["y"])
    contents = numbered_contents(str(path), edges_from_pairs(pairs, path, num_nodes), labels, options)
    contents.add_matrix(feature_matrix(features.sorted_indices(), path, num_nodes))
    contents.add_split(np.arange(train), np.arange(train, min(train + VALIDATION_NODES, first)), test)
    return contents


def _read_part(path: Path) -> Any:
    with reading(path, "a Planetoid file"), path.open("rb") as stream:
        if path.suffix == ".index":
            return np.loadtxt(stream, dtype=np.int64, ndmin=1)
        return _ArrayUnpickler(stream, encoding="latin1").load()


def _checked(matrix: sp.csr_matrix) -> sp.csr_array:
    """Unpickling skips SciPy's checks, and its compiled code trusts the indices."""
    checked = sp.csr_array((matrix.data, matrix.indices, matrix.indptr), shape=matrix.shape)
    checked.check_format(full_check=True)
    return checked
