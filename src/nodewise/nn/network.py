"""The skeleton that every model shares."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from nodewise import ops
from nodewise.graph import Graph
from nodewise.nn.attention import GATConv
from nodewise.nn.blockwise import Blockwise, LazyRows
from nodewise.nn.context import CSGNNConv
from nodewise.nn.convolution import APPNP, GCNConv, Linear, SAGEConv
from nodewise.nn.normalization import NormActivateDropout
from nodewise.recipes import Recipe


@dataclass(frozen=True)
class Shape:
    """What the data decides about a network. The side information and the two smoothness figures are CS-GNN's."""

    inputs: int
    classes: int
    directed: bool = False
    edge_inputs: int = 0
    side_inputs: int = 0
    feature_smoothness: float = 1.0
    label_smoothness: float = 0.0


class Network(nn.Module):
    """Input dropout; then for each hidden layer: convolution (+ residual), norm, activation, dropout; then logits."""

    def __init__(self, recipe: Recipe, shape: Shape) -> None:
        super().__init__()
        model, inputs, spread = recipe.model, shape.inputs, recipe.propagation
        self.input_dropout, self.residual = recipe.dropout.input, model.residual
        self.encoder = Linear(inputs, model.encoder) if model.encoder else None
        self.layers, self.transitions = nn.ModuleList(), nn.ModuleList()
        inputs = model.encoder or inputs
        for _ in range(model.hidden_layers):
            self.layers.append(_layer(recipe, shape, inputs, model.width, model.heads, bias=model.norm == "none"))
            inputs = model.width * model.heads
            self.transitions.append(NormActivateDropout(inputs, model.norm, model.activation, recipe.dropout.hidden))
        if model.output == "linear":
            self.layers.append(Linear(inputs + shape.side_inputs, shape.classes))
        else:
            self.layers.append(_layer(recipe, shape, inputs, shape.classes, 1, bias=True))
        self.recomputes = False
        """Whether to keep only some layers' outputs for the gradient, and compute the rest again."""
        self.propagation, self.node_dropout = None, recipe.dropout.node
        self.propagates_after = 0 if spread.stage == "hidden" else len(self.layers) - 1
        if model.kind == "appnp":
            self.propagation = APPNP(spread.steps, spread.alpha, spread.normalization, recipe.dropout.edge)

    @property
    def _steps(self) -> list[Any]:
        """The layers, with APPNP among them once for each of its steps."""
        layers, after = list(self.layers), self.propagates_after + 1
        return (
            layers[:after] + [self.propagation] * (self.propagation.steps if self.propagation else 0) + layers[after:]
        )

    @cached_property
    def hops(self) -> list[bool]:
        """For each layer, and each step of APPNP, whether it reads the graph."""
        return [not isinstance(step, Linear) for step in self._steps]

    def load_blocks(self, blocks: Sequence[Graph], device: torch.device) -> None:
        """Copy the edges that `forward` will read to the device, ahead of their use."""
        for step, block in zip(self._steps, blocks, strict=True):
            for direction in () if isinstance(step, Linear) else block.directions:
                ops.resident(step.matrix(direction), device).load()

    def forward(self, graph: Graph | Blockwise | Sequence[Graph], x: Any, side: Tensor | None = None) -> Tensor:
        """The logits of the destinations. Give one graph, or one block for each of `hops`."""
        blocks = list(graph) if isinstance(graph, Sequence) else [graph] * len(self.hops)
        if not isinstance(x, LazyRows):
            x = ops.as_features(x, device=next(self.parameters()).device)
            x = ops.join_columns(x.parts) if isinstance(x, ops.Columns) else x
            x = ops.dropout(x, self.input_dropout if self.training else 0)
        if self.encoder:
            x = _apply(self.encoder, graph if isinstance(graph, Blockwise) else None, x, None)
        layers = range(len(self.layers))
        if not (self.recomputes and torch.is_grad_enabled()):
            return self._run(layers, blocks, side, x)
        length = math.isqrt(len(layers))
        for first in layers[::length]:
            run = partial(self._run, layers[first : first + length], blocks, side)
            # Checkpointing restores a GPU's generator only if it is given a tensor there, which sparse x is not.
            x = checkpoint(
                run,
                x,
                next(self.parameters()),
                use_reentrant=False,
                context_fn=lambda: (nullcontext(), self._keeping_buffers()),
            )
        return x

    def _run(self, layers: range, blocks: list[Any], side: Tensor | None, x: Any, *_: Tensor) -> Tensor:
        """From the input, or one layer's pre-norm output, to a later layer's."""
        steps = self.propagation.steps if self.propagation else 0
        for index in layers:
            before, is_hidden = x, index < len(self.transitions)
            if index:
                x = cast(NormActivateDropout, self.transitions[index - 1]).deferred(x)
            x = _apply(self.layers[index], blocks[index + steps * (index > self.propagates_after)], x, side)
            x = x if is_hidden else x.float()
            if self.propagation and index == self.propagates_after:
                if self.training and self.node_dropout:
                    x = x * functional.dropout(x.new_ones(len(x), 1), self.node_dropout)
                x = self.propagation(blocks[index + 1 : index + 1 + steps], x)
            if self.residual and index and is_hidden:
                x = x.add_(before[: len(x)])
        return x

    @contextmanager
    def _keeping_buffers(self) -> Iterator[None]:
        """Recomputing a layer must not count its batch twice in the running statistics."""
        saved = [buffer.clone() for buffer in self.buffers()]
        try:
            yield
        finally:
            for buffer, value in zip(self.buffers(), saved, strict=True):
                buffer.copy_(value)


def _apply(layer: nn.Module, block: Graph | Blockwise | None, x: Any, side: Tensor | None) -> Tensor:
    if isinstance(block, Blockwise):
        if isinstance(layer, Linear):
            return block.by_row(partial(_apply, layer), x, side)
        # CS-GNN's cut-off is a quantile over all edges, for which one block stands in.
        measured = partial(setattr, layer, "calibrating", False) if getattr(layer, "calibrating", False) else None
        return block.over_edges(partial(_apply, layer), x, side, measured)
    if side is None:
        return layer(block, x)
    if isinstance(layer, Linear):
        return layer(block, ops.join_columns([x, side[: x.shape[0]]]))
    return layer(block, x, side=side)


def _layer(recipe: Recipe, shape: Shape, inputs: int, width: int, heads: int, bias: bool) -> nn.Module:
    model, dropout = recipe.model, recipe.dropout
    shared: dict[str, Any] = {
        "skip": model.skip,
        "bias": bias,
        "directed": shape.directed,
        "edge_dropout": dropout.edge,
    }
    attentive: dict[str, Any] = shared | {"attention_dropout": dropout.attention, "edge_inputs": shape.edge_inputs}
    match model.kind:
        case "gcn":
            return GCNConv(inputs, width, **shared)
        case "sage":
            return SAGEConv(inputs, width, aggregator=model.aggregator, **shared)
        case "gat":
            attentive |= {"destination_term": model.destination_term, "normalized": model.normalized}
            return GATConv(inputs, width, heads, edge_width=model.edge_width, **attentive)
        case "cs-gnn":
            attention_width = max(1, math.ceil(inputs * math.sqrt(shape.feature_smoothness)))
            attentive |= {"cut": shape.label_smoothness, "side_inputs": shape.side_inputs}
            return CSGNNConv(inputs, width, attention_width, **attentive)
    return Linear(inputs, width, bias=bias)
