"""Layers, called as `layer(graph, x)`, the network that stacks them, and losses. They work in any PyTorch loop."""

from nodewise.nn.attention import GATConv
from nodewise.nn.convolution import GCNConv, Linear, SAGEConv
from nodewise.nn.losses import cross_entropy, loge_loss, logistic_loss, savage_loss
from nodewise.nn.network import Network
from nodewise.nn.normalization import NormActivateDropout

__all__ = [
    "GATConv",
    "GCNConv",
    "Linear",
    "Network",
    "NormActivateDropout",
    "SAGEConv",
    "cross_entropy",
    "loge_loss",
    "logistic_loss",
    "savage_loss",
]
