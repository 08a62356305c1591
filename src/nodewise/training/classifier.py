"""A network with label input and label reuse (Bag of Tricks, Wang et al. 2021) around it."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from nodewise import ops, ranks
from nodewise.dataset import Labels
from nodewise.errors import DivergenceError, InputError
from nodewise.graph.checks import all_finite
from nodewise.kernels import backends
from nodewise.kernels.devices import upload
from nodewise.kernels.memory import empty
from nodewise.kernels.replay import Replay
from nodewise.nn import CSGNNConv, Network
from nodewise.nn.blockwise import Blockwise
from nodewise.nn.losses import class_probabilities
from nodewise.recipes import Recipe
from nodewise.training.batch import Batch, Inputs, Reach, blockwise_batch, exact_batch

_REPLAYED_BELOW = 2**23  # Elements of a hidden layer. A larger one's kernels take longer than their launches.


class Shown(NamedTuple):
    """The rows of a batch's label columns that hold a label, and the flat offsets of their ones."""

    rows: Tensor
    ones: Tensor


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
        return logits.index_select(0, batch.target_rows)

    def activate(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multilabel else class_probabilities(logits)

    def replay(self, inputs: Inputs) -> Replay:
        """For a step that is repeated on the whole graph. Where the back end can, it is recorded as a CUDA graph."""
        network, model, graph = self.network, self.recipe.model, inputs.graph
        fixed = isinstance(network, Network) and not (network.recomputes or inputs.blockwise)
        small = max(graph.num_nodes * model.width * model.heads, graph.num_entries) < _REPLAYED_BELOW
        alone = self.recipe.sampler.full_batch and ranks.current().size == 1
        return Replay(inputs.device, backends.of(inputs.device).replays and fixed and small and alone)

    def choose_shown(self, count: int) -> np.ndarray:
        """Which of the training labels to show for one epoch. The loss is taken on the others, of which one is left.

        Their number is fixed, so that every step has the same shape.
        """
        shown, rate = np.zeros(count, bool), self.recipe.label_input.rate
        if rate:
            number = min(round(rate * count), count - 1)
            shown[np.argpartition(torch.rand(count).numpy(), number)[:number]] = True
        return shown

    def place(self, batch: Batch, labels: Labels) -> Shown | None:
        """Where `show` puts these labels. None without label input."""
        if not self.recipe.label_input.rate or batch.graph is None:
            return None
        inside, device = labels.among(batch.nodes), batch.target_rows.device
        places, classes = np.nonzero(inside.values) if self.multilabel else (slice(None), inside.values)
        return Shown(upload(inside.nodes, device), upload(inside.nodes[places] * self.classes + classes, device))

    @torch.no_grad()
    def show(self, batch: Batch, shown: Shown | None) -> Batch:
        """The exact batch with its label columns: the shown labels and, with reuse, predictions for the other nodes."""
        if shown is None or batch.graph is None:
            return batch
        count, device = len(batch.nodes), shown.rows.device
        columns = empty(count, self.classes, dtype=self.dtype, device=device).zero_()
        columns.view(-1).index_fill_(0, shown.ones, 1)
        for _ in range(self.recipe.label_input.reuse):
            rows = torch.arange(count, device=device)
            everyone = replace(batch, blocks=batch.graph, target_rows=rows, label_columns=columns)
            columns = self.activate(self.logits(everyone)).to(self.dtype).index_fill_(0, shown.rows, 0)
            columns.view(-1).index_fill_(0, shown.ones, 1)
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
        self._shown, self._replay = classifier.place(self.batch, known), classifier.replay(inputs)
        if not classifier.recipe.label_input.reuse:  # The input is then the same at every call.
            x, self._shown = classifier.show(self.batch, self._shown).joined, None
            x = ops.join_columns(x.parts) if isinstance(x, ops.Columns) else x
            self.batch = replace(self.batch, x=ops.Constant(x) if isinstance(x, Tensor) else x)

    @torch.no_grad()
    def __call__(self) -> Tensor:
        """The logits, on the CPU."""
        self.classifier.network.eval()
        for layer in self.layers:
            layer.calibrating = True
        logits = (
            self._replay(lambda: self.classifier.logits(self.classifier.show(self.batch, self._shown))).cpu().float()
        )
        for layer in self.layers:
            layer.calibrating = False
        if not all_finite(logits.numpy()):
            raise divergence("The model's output")
        return logits


def divergence(what: str) -> DivergenceError:
    return DivergenceError(
        f"{what} became NaN or infinite, so there are no predictions. Lower the learning rate "
        "(--set training.learning_rate=0.001), or scale the features (--set features.scale=standard)."
    )
