"""The skeleton that every model shares."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from nodewise import ops
from nodewise.graph import Graph
from nodewise.nn.attention import GATConv
from nodewise.nn.convolution import GCNConv, Linear, SAGEConv
from nodewise.nn.normalization import NormActivateDropout
from nodewise.recipes import Recipe


class Network(nn.Module):
    """Input dropout; then for each hidden layer: convolution (+ residual), norm, activation, dropout; then logits."""

    def __init__(self, recipe: Recipe, inputs: int, classes: int, directed: bool = False) -> None:
        super().__init__()
        model = recipe.model
        self.input_dropout, self.residual = recipe.dropout.input, model.residual
        self.layers, self.transitions = nn.ModuleList(), nn.ModuleList()
        for _ in range(model.layers - (model.output == "graph")):
            self.layers.append(_layer(recipe, inputs, model.width, model.heads, model.norm == "none", directed))
            inputs = model.width * model.heads
            self.transitions.append(NormActivateDropout(inputs, model.norm, model.activation, recipe.dropout.hidden))
        last = (
            Linear(inputs, classes) if model.output == "linear" else _layer(recipe, inputs, classes, 1, True, directed)
        )
        self.layers.append(last)

    @property
    def hops(self) -> list[bool]:
        """For each layer, whether it reads the graph."""
        return [not isinstance(layer, Linear) for layer in self.layers]

    def forward(self, graph: Graph | Sequence[Graph], x: Any) -> Tensor:
        """The logits of the destinations. Give one graph, or one block for each layer."""
        blocks = [graph] * len(self.layers) if isinstance(graph, Graph) else graph
        x = ops.dropout(ops.as_features(x), self.input_dropout if self.training else 0)
        previous = None
        for block, layer, transition in zip(blocks, self.layers, self.transitions, strict=False):
            hidden = layer(block, x)
            if self.residual:
                previous = hidden if previous is None else hidden.add_(previous[: len(hidden)])
            x = transition(hidden)
            x = ops.Rectified(x) if transition.activation == "relu" else x
            del hidden  # Without gradients, this frees it before the next layer allocates.
        return self.layers[-1](blocks[-1], x).float()


def _layer(recipe: Recipe, inputs: int, width: int, heads: int, bias: bool, directed: bool) -> nn.Module:
    model = recipe.model
    shared: dict[str, Any] = {
        "skip": model.skip,
        "bias": bias,
        "directed": directed,
        "edge_dropout": recipe.dropout.edge,
    }
    match model.kind:
        case "gcn":
            return GCNConv(inputs, width, **shared)
        case "sage":
            return SAGEConv(inputs, width, aggregator=model.aggregator, **shared)
        case "gat":
            shared |= {"destination_term": model.destination_term, "normalized": model.normalized}
            return GATConv(inputs, width, heads, attention_dropout=recipe.dropout.attention, **shared)
    return Linear(inputs, width, bias=bias)
