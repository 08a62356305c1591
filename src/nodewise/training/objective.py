"""A batch's loss, and its gradient: plain, or averaged over FLAG's adversarial steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from nodewise import nn, ops
from nodewise.dataset import Labels
from nodewise.kernels.devices import upload
from nodewise.recipes import Recipe
from nodewise.training.batch import Batch, Inputs
from nodewise.training.classifier import Classifier

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def supervised_loss(recipe: Recipe, logits: Tensor, truth: Tensor) -> Tensor:
    losses: dict[str, Loss] = {
        "logistic": nn.logistic_loss,
        "loge": partial(nn.loge_loss, epsilon=recipe.loss.epsilon),
        "savage": nn.savage_loss,
    }
    mean = losses[recipe.loss.kind](logits, truth)
    # A node's loss is the sum over its labels. Their mean is so small that weight decay would swamp it.
    return mean * logits.shape[1] if truth.ndim == 2 else mean


class Objective:
    def __init__(self, classifier: Classifier, inputs: Inputs, train: Labels) -> None:
        self.classifier, self.recipe, self.device = classifier, classifier.recipe, inputs.device
        self.parameters, self._replay = list(classifier.network.parameters()), classifier.replay(inputs)
        flag = self.recipe.flag
        self.flag_steps = np.full(inputs.graph.num_nodes, flag.step * (1 + flag.biased), np.float32)
        self.flag_steps[train.nodes] = flag.step
        self._consistency_weight = torch.zeros((), device=inputs.device)

    def start_epoch(self, number: int) -> None:
        """At consistency's full weight from the start, the network can agree with itself by giving out one class."""
        settings = self.recipe.consistency
        self._consistency_weight.fill_(settings.weight * min(1, number / max(1, settings.warmup)))

    def backward(self, batch: Batch) -> Tensor:
        """Leave the gradient on the network's parameters, and return the loss."""
        steps = upload(self.flag_steps[batch.nodes, None], self.device) if self.recipe.flag.step else None
        varying = batch.target_rows, batch.truth, batch.label_columns, steps
        loss, gradients = self._replay(partial(self._step, batch), *varying)
        for parameter, gradient in zip(self.parameters, gradients, strict=True):
            parameter.grad = gradient
        return loss

    def _step(
        self, batch: Batch, rows: Tensor, truth: Tensor, columns: Tensor | None, flag_steps: Tensor | None
    ) -> tuple[Tensor, list[Tensor | None]]:
        batch = replace(batch, target_rows=rows, label_columns=columns)
        if flag_steps is None:
            (loss := self._loss(batch, truth)).backward()
        else:
            loss = self._adversarial_backward(batch, truth, flag_steps)
        return loss.detach(), [parameter.grad for parameter in self.parameters]

    def _loss(self, batch: Batch, truth: Tensor) -> Tensor:
        consistency, count = self.recipe.consistency, len(truth)
        if len(batch.target_rows) == count:
            return supervised_loss(self.recipe, self.classifier.logits(batch), truth)
        passes = [self.classifier.logits(batch) for _ in range(consistency.samples)]
        supervised = torch.stack([supervised_loss(self.recipe, each[:count], truth) for each in passes]).mean()
        unlabelled = [self.classifier.activate(each[count:]) for each in passes]
        disagreement = nn.consistency_loss(unlabelled, consistency.temperature, self.classifier.multilabel)
        return supervised + self._consistency_weight * disagreement

    def _adversarial_backward(self, batch: Batch, truth: Tensor, steps: Tensor) -> Tensor:
        """FLAG (Kong et al. 2020). It moves the features, never the label columns; of sparse ones, the non-zeros."""
        x, ascents, total = batch.x, self.recipe.flag.ascents, steps.new_zeros(())
        sparse = isinstance(x, ops.SparseRows)
        values = x.values if sparse else ops.to_dense(x)
        if sparse:
            steps = steps.index_select(0, ops.resident(x.pattern, self.device).rows.destinations)
        moved = steps.new_empty(values.shape).uniform_(-1, 1).mul_(steps).add_(values)
        for _ in range(ascents):
            point = moved.detach().to(values.dtype).requires_grad_()
            loss = self._loss(replace(batch, x=replace(x, values=point) if sparse else point), truth) / ascents
            loss.backward()
            total += loss.detach()
            if point.grad is not None:
                moved = moved.addcmul(steps, point.grad.sign())
        return total
