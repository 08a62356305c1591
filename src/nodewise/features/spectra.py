"""Leading singular vectors: of the features, to compress them, and of the graph, to place its nodes."""

import numpy as np
import scipy.sparse as sp
from threadpoolctl import threadpool_limits

from nodewise.dataset import Matrix
from nodewise.graph import Graph

_SAMPLED_ROWS = 20_000


def fit_components(features: Matrix, count: int) -> np.ndarray:
    """The (columns, count) matrix that keeps most of the features' energy. It doesn't centre, so sparse stays so."""
    rows = features[:: -(-features.shape[0] // _SAMPLED_ROWS)]
    return _right_singular_vectors(rows, count, rounds=2)


def spectral_features(graph: Graph, width: int) -> np.ndarray:
    """Coordinates in which the nodes of a community lie close.

    The mean degree is added to each (Qin and Rohe 2013), or every small component would take a column for itself.
    """
    plain = graph.undirected
    inverse_root = sp.diags_array((plain.in_degree + (plain.in_degree.mean() or 1)) ** -0.5)
    matrix = inverse_root @ plain.to_scipy() @ inverse_root
    # One more product leaves isolated nodes at exactly zero.
    vectors = matrix @ _right_singular_vectors(matrix, width, rounds=4)
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.where(lengths > 0, lengths, 1)


def _right_singular_vectors(matrix: Matrix, count: int, rounds: int) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    with threadpool_limits(1, "blas"):  # The last digits depend on the number of threads.
        vectors = randomized_svd(matrix, min(count, *matrix.shape), n_iter=rounds, random_state=0)[2]
    return np.ascontiguousarray(vectors.T, np.float32)
