"""A network with label input and label reuse (Bag of Tricks, Wang et al. 2021) around it."""

import numpy as np
import torch
from torch import Tensor, nn

from nodewise import ops
from nodewise.dataset import Labels, Matrix
from nodewise.errors import DivergenceError, InputError
from nodewise.graph import Graph
from nodewise.kernels.memory import empty
from nodewise.nn import Network
from nodewise.recipes import Recipe
from nodewise.training.batch import Batch, Reach, make_batch


class Classifier(nn.Module):
    """Turns a batch into its targets' logits. With `label_input.rate` at 0, that is the network alone."""

    def __init__(self, network: nn.Module, recipe: Recipe, classes: int, multilabel: bool, dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.recipe, self.classes, self.multilabel, self.dtype = (
            network,
            recipe,
            classes,
            multilabel,
            dtype,
        )

    def batch(
        self, graph: Graph, features: Matrix, known: Labels, targets: np.ndarray, training: bool = False
    ) -> Batch:
        hops = self.network.hops if isinstance(self.network, Network) else None
        reach = Reach(hops, 1 + self.recipe.label_input.reuse, training and self.recipe.model.norm == "batch")
        return make_batch(graph, features, known, self.classes, targets, reach, self.dtype)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor | slice]:
        """Return logits, and which of the batch's targets they are for: in training, those not shown their label."""
        scored: Tensor | slice = slice(None)
        x = batch.x
        if self.recipe.label_input.rate:
            shown = self._choose_shown(batch) if self.training else slice(None)
            rows, labels = batch.known_rows[shown], batch.known_labels[shown]
            x = self._with_labels(batch, rows, labels)
            if self.training:
                scored = torch.ones(batch.graph.num_nodes, dtype=torch.bool).index_fill_(0, rows, False)[
                    batch.target_rows
                ]
        return self._run(batch.blocks, x).index_select(0, batch.target_rows[scored]), scored

    def _choose_shown(self, batch: Batch) -> Tensor:
        draws = torch.rand(len(batch.known_rows))
        # The highest draw is never shown, so that even a handful of labels leaves one to learn from.
        return (draws < self.recipe.label_input.rate) & (draws < draws.max()) if len(draws) else draws.bool()

    def _with_labels(self, batch: Batch, rows: Tensor, labels: Tensor) -> ops.Features:
        columns = empty(batch.graph.num_nodes, self.classes, dtype=self.dtype).zero_()
        for _ in range(self.recipe.label_input.reuse):
            with torch.no_grad():
                logits = self._run(batch.graph, ops.join_columns([batch.x, columns.index_copy_(0, rows, labels)]))
                columns = self.activate(logits).to(self.dtype)
        return ops.join_columns([batch.x, columns.index_copy_(0, rows, labels)])

    def _run(self, graph: Graph | list[Graph], x: ops.Features) -> Tensor:
        if isinstance(self.network, Network):
            return self.network(graph, x)
        logits = self.network(graph, ops.to_dense(ops.dropout(x, self.recipe.dropout.input if self.training else 0)))
        if logits.shape != (x.shape[0], self.classes):
            raise InputError(
                f"The module must return ({x.shape[0]}, {self.classes}) logits, not {tuple(logits.shape)}."
            )
        return logits

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multilabel else logits.softmax(1)

    @torch.no_grad()
    def infer(self, batch: Batch) -> Tensor:
        """The targets' logits, with every known label shown. Validation and prediction both come through here."""
        self.eval()
        logits, _ = self(batch)
        if not logits.isfinite().all():
            raise divergence("The model's output")
        return logits


def divergence(what: str) -> DivergenceError:
    return DivergenceError(
        f"{what} became NaN or infinite, so there are no predictions. Lower the learning rate "
        "(--set training.learning_rate=0.001), or scale the features (--set features.scale=standard)."
    )
