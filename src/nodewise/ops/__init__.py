"""Differentiable operations on graphs and features. Autograd is written here, once, over the kernels."""

from nodewise.ops.aggregation import aggregate, aggregate_max, edge_dots
from nodewise.ops.attention import attention_coefficients, cutoff
from nodewise.ops.normalization import Activated, BatchStatistics, norm_activate_dropout
from nodewise.ops.operands import Columns, Constant, Features, SparseRows, as_features, dropout, join_columns, to_dense
from nodewise.ops.projection import project, project_heads, projection_cost
from nodewise.ops.resident import resident

__all__ = [
    "Activated",
    "BatchStatistics",
    "Columns",
    "Constant",
    "Features",
    "SparseRows",
    "aggregate",
    "aggregate_max",
    "as_features",
    "attention_coefficients",
    "cutoff",
    "dropout",
    "edge_dots",
    "join_columns",
    "norm_activate_dropout",
    "project",
    "project_heads",
    "projection_cost",
    "resident",
    "to_dense",
]
