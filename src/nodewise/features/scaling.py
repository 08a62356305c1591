"""Puts feature columns on one scale. Sparse features stay sparse."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from nodewise.dataset import Matrix
from nodewise.graph import node_numbers
from nodewise.kernels.gathering import scaled_rows

_CELLS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class Scaled:
    """`apply_scale` of contiguous float32 features, worked out for the rows that are asked for."""

    source: np.ndarray
    scale: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        count = len(self.source)
        numbers = np.arange(*rows.indices(count)) if isinstance(rows, slice) else node_numbers(rows, count)
        return scaled_rows(self.source, numbers, self.scale[0], 1 / self.scale[1])


def fit_scale(features: Matrix) -> np.ndarray:
    """Each column's centre and spread, as two rows: the mean and deviation or, if sparse, 0 and the largest size.

    0/1 columns are left alone, since standardising a rare one makes it huge.
    """
    if sp.issparse(features):
        centre, spread = np.zeros(features.shape[1]), abs(features).max(axis=0).toarray().ravel()
    else:
        parts = np.array_split(features, 1 + features.size // _CELLS_AT_ONCE)
        binary = np.all([((part == 0) | (part == 1)).all(0) for part in parts], axis=0)
        mean = features.mean(0, dtype=np.float64)
        variance = sum(np.square(part - mean).sum(0) for part in parts) / len(features)
        centre, spread = np.where(binary, 0, mean), np.where(binary, 1, np.sqrt(variance))
    return np.stack([centre, np.where(spread > 0, spread, 1)]).astype(np.float32)


def apply_scale(features: Matrix, scale: np.ndarray) -> Matrix:
    centre, spread = scale
    if (spread == 1).all() and not centre.any():
        return features
    if sp.issparse(features) and not centre.any():
        return features @ sp.diags_array(1 / spread)
    return (features - centre) / spread


def normalize_rows(features: Matrix) -> Matrix:
    """Divide each row by the sum of its sizes. A row of zeros stays so."""
    sums = abs(features).sum(axis=1)
    return sp.diags_array(1 / np.where(sums > 0, sums, 1)) @ features


def fit_rarity(features: Matrix) -> np.ndarray:
    """Each column's smoothed inverse document frequency."""
    return (1 + np.log((1 + features.shape[0]) / (1 + (features != 0).sum(axis=0)))).astype(np.float32)


def apply_rarity(features: Matrix, rarity: np.ndarray) -> Matrix:
    """Weight the columns, and give each row a length of 1."""
    weighted = features @ sp.diags_array(rarity)
    lengths = np.sqrt((weighted * weighted).sum(axis=1))
    return sp.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ weighted
