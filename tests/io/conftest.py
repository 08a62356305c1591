import numpy as np
import pytest
import scipy.sparse as sp

from nodewise.io import load


def _dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


@pytest.fixture
def dense():
    return _dense


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def read(write):
    """Load a node table and an edge table that are given as text."""

    def read(nodes="id,label\na,x\nb,y\nc,\nd,x\n", edges="source,target\na,b\n", **options):
        return load(write("nodes.csv", nodes), edges=write("edges.csv", edges), **options)

    return read


@pytest.fixture
def pairs():
    """The edges as {(source id, target id): weight}; an undirected edge appears once, in the order of the nodes."""

    def pairs(data):
        graph = data.graph
        entries = zip(graph.indices, graph.destinations, graph.values, strict=True)
        ids = data.ids.tolist()
        return {(ids[a], ids[b]): float(weight) for a, b, weight in entries if graph.directed or a < b}

    return pairs


@pytest.fixture
def assert_same():
    def assert_same(first, second):
        assert first.ids.tolist() == second.ids.tolist()
        assert first.classes == second.classes
        np.testing.assert_array_equal(first.labels, second.labels)
        np.testing.assert_allclose(_dense(first.features), _dense(second.features), atol=1e-6)
        np.testing.assert_allclose(first.graph.to_scipy().toarray(), second.graph.to_scipy().toarray())
        np.testing.assert_equal(first.graph.edge_features, second.graph.edge_features)

    return assert_same
