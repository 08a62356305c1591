"""A network with label input and label reuse (Bag of Tricks, Wang et al. 2021) around it."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from nodewise import ops
from nodewise.dataset import Labels
from nodewise.errors import DivergenceError, InputError
from nodewise.kernels.memory import empty
from nodewise.nn import CSGNNConv, Network
from nodewise.nn.blockwise import Blockwise
from nodewise.recipes import Recipe
from nodewise.training.batch import Batch, Inputs, Reach, blockwise_batch, exact_batch


@dataclass(frozen=True, eq=False)
class Classifier:
    """Turns a batch into its targets' logits. With `label_input.rate` at 0, that is the network alone."""

    network: nn.Module
    recipe: Recipe
    classes: int
    multilabel: bool
    dtype: torch.dtype

    @property
    def calibrated_layers(self) -> list[CSGNNConv]:
        """The layers that store a figure measured on the whole graph."""
        return [layer for layer in self.network.modules() if isinstance(layer, CSGNNConv) and layer.cut]

    def batch(self, inputs: Inputs, targets: np.ndarray, training: bool = False, whole: bool = False) -> Batch:
        """All that the targets' outputs depend on, or the `whole` graph."""
        hops = self.network.hops if isinstance(self.network, Network) and not whole else None
        few_rows = hops is not None and not any(hops) and 2 * len(targets) < inputs.graph.num_nodes
        if inputs.blockwise and not (training or few_rows):
            return blockwise_batch(inputs, targets, self.dtype)
        reach = Reach(hops, 1 + self.recipe.label_input.reuse, training and self.recipe.model.norm == "batch")
        return exact_batch(inputs, targets, reach, self.dtype)

    def logits(self, batch: Batch) -> Tensor:
        x = batch.joined
        if isinstance(batch.blocks, Blockwise) and self.network.training:  # Label reuse, between sampled epochs.
            self.network.eval()
            logits = self.logits(batch)
            self.network.train()
            return logits
        if isinstance(self.network, Network):
            return self.network(batch.blocks, x, batch.side).index_select(0, batch.target_rows)
        x = ops.to_dense(ops.dropout(x, self.recipe.dropout.input if self.network.training else 0))
        logits = self.network(batch.blocks, x)
        if logits.shape != (len(x), self.classes):
            raise InputError(f"The module must return ({len(x)}, {self.classes}) logits, not {tuple(logits.shape)}.")
        return logits[batch.target_rows]

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multilabel else logits.softmax(1)

    def choose_shown(self, count: int) -> np.ndarray:
        """Which of the training labels to show for one epoch. The loss is taken on the others."""
        if not self.recipe.label_input.rate:
            return np.zeros(count, bool)
        draws = torch.rand(count).numpy()
        # The highest draw is never shown, so that even a handful of labels leaves one to learn from.
        return (draws < self.recipe.label_input.rate) & (draws < draws.max())

    @torch.no_grad()
    def show(self, batch: Batch, shown: Labels) -> Batch:
        """The exact batch with its label columns: the shown labels and, with reuse, predictions for the other nodes."""
        if not self.recipe.label_input.rate or batch.graph is None:
            return batch
        inside = shown.among(batch.nodes)
        rows = torch.from_numpy(inside.nodes)
        labels = torch.from_numpy(inside.indicators(self.classes)).to(self.dtype)
        columns = empty(len(batch.nodes), self.classes, dtype=self.dtype).zero_().index_copy_(0, rows, labels)
        for _ in range(self.recipe.label_input.reuse):
            everyone = replace(batch, blocks=batch.graph, target_rows=torch.arange(len(columns)), label_columns=columns)
            columns = self.activate(self.logits(everyone)).to(self.dtype).index_copy_(0, rows, labels)
        return replace(batch, label_columns=columns)


class Inference:
    """The logits of some nodes, with every known label shown. Validation and prediction both come through here.

    If `calibrating`, each call also measures what layers store about the graph.
    """

    def __init__(
        self, classifier: Classifier, inputs: Inputs, known: Labels, targets: np.ndarray, calibrating: bool = False
    ) -> None:
        self.classifier, self.known = classifier, known
        self.layers = classifier.calibrated_layers if calibrating else []
        self.batch = classifier.batch(inputs, targets, whole=bool(self.layers))
        self.reuse = classifier.recipe.label_input.reuse
        if not self.reuse:  # The input is then the same at every call.
            batch = classifier.show(self.batch, known)
            x = batch.joined
            self.batch = replace(batch, x=ops.Constant(x) if isinstance(x, Tensor) else x, label_columns=None)

    @torch.no_grad()
    def __call__(self) -> Tensor:
        self.classifier.network.eval()
        for layer in self.layers:
            layer.calibrating = True
        logits = self.classifier.logits(self.classifier.show(self.batch, self.known) if self.reuse else self.batch)
        for layer in self.layers:
            layer.calibrating = False
        if not logits.isfinite().all():
            raise divergence("The model's output")
        return logits


def divergence(what: str) -> DivergenceError:
    return DivergenceError(
        f"{what} became NaN or infinite, so there are no predictions. Lower the learning rate "
        "(--set training.learning_rate=0.001), or scale the features (--set features.scale=standard)."
    )
