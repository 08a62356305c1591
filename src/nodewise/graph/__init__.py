"""The graph, and the checks on what it is made from."""

from nodewise.graph.checks import MAX_NODES, node_numbers
from nodewise.graph.csr import REORDER_FROM, Graph, Normalization

__all__ = ["MAX_NODES", "REORDER_FROM", "Graph", "Normalization", "node_numbers"]
