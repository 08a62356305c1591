"""Layers, called as `layer(graph, x)`, the network that stacks them, and losses. They work in any PyTorch loop."""

from nodewise.nn.attention import GATConv
from nodewise.nn.context import CSGNNConv
from nodewise.nn.convolution import APPNP, GCNConv, Linear, SAGEConv
from nodewise.nn.losses import consistency_loss, cross_entropy, loge_loss, logistic_loss, savage_loss
from nodewise.nn.network import Network, Shape
from nodewise.nn.normalization import NormActivateDropout

__all__ = [
    "APPNP",
    "CSGNNConv",
    "GATConv",
    "GCNConv",
    "Linear",
    "Network",
    "NormActivateDropout",
    "SAGEConv",
    "Shape",
    "consistency_loss",
    "cross_entropy",
    "loge_loss",
    "logistic_loss",
    "savage_loss",
]
