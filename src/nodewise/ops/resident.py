"""A graph's arrays on a device. Each is copied there once, when it is first read, and lives as long as the graph."""

import weakref
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from nodewise.graph import Graph
from nodewise.kernels import backends
from nodewise.kernels.devices import upload
from nodewise.kernels.rows import Rows


class Resident:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        backends.of(device)  # Refuses any other kind of device.
        self._graph, self.device = weakref.proxy(graph), device  # A cycle would keep each sampled block for long.
        self.rows = Rows(graph.indptr, graph.indices, graph.num_sources, device)

    def _optional(self, array: np.ndarray | None) -> Tensor | None:
        return None if array is None else upload(array, self.device)

    @cached_property
    def weights(self) -> Tensor:
        """Of shape (entries, 1)."""
        return upload(self._graph.values[:, None], self.device)

    @cached_property
    def log_weights(self) -> Tensor | None:
        return self._optional(self._graph.log_weights)

    @cached_property
    def edge_features(self) -> Tensor | None:
        return self._optional(self._graph.edge_features)

    @cached_property
    def degree_ratios(self) -> Tensor:
        return upload(self._graph.degree_ratios, self.device)

    @cached_property
    def source_scales(self) -> Tensor:
        """1 / √out-degree, of shape (sources, 1)."""
        return upload(self._graph.out_degree[:, None], self.device).rsqrt()

    @cached_property
    def transposed(self) -> "Resident":
        return resident(self._graph.transposition[0], self.device)

    @cached_property
    def transposed_order(self) -> Tensor:
        """For each entry of `transposed`, its position here."""
        return upload(self._graph.transposition[1], self.device)

    def load(self) -> None:
        """Copy what every aggregation and its gradient read, ahead of their use."""
        for each in self, self.transposed:
            for form in backends.of(self.device).forms:
                getattr(each.rows, form)
        _ = self.weights, self.transposed.weights, self.transposed_order


def resident(graph: Graph, device: torch.device) -> Resident:
    if device not in graph.on_devices:
        graph.on_devices[device] = Resident(graph, device)
    return graph.on_devices[device]
