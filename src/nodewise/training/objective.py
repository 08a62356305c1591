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
from nodewise.recipes import Recipe
from nodewise.training.batch import Batch
from nodewise.training.classifier import Classifier

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


def supervised_loss(recipe: Recipe, logits: Tensor, labels: Labels) -> Tensor:
    losses: dict[str, Loss] = {
        "logistic": nn.logistic_loss,
        "loge": partial(nn.loge_loss, epsilon=recipe.loss.epsilon),
        "savage": nn.savage_loss,
    }
    mean = losses[recipe.loss.kind](logits, torch.tensor(labels.values, dtype=torch.int64))
    # A node's loss is the sum over its labels. Their mean is so small that weight decay would swamp it.
    return mean * logits.shape[1] if labels.multilabel else mean


class Objective:
    def __init__(self, classifier: Classifier, train: Labels, num_nodes: int) -> None:
        self.classifier, self.recipe = classifier, classifier.recipe
        self.flag_steps = np.full(num_nodes, self.recipe.flag.step * (1 + self.recipe.flag.biased), np.float32)
        self.flag_steps[train.nodes] = self.recipe.flag.step
        self.epoch = 1

    def backward(self, batch: Batch, labels: Labels) -> float:
        """Leave the gradient on the network's parameters, and return the loss."""
        if self.recipe.flag.step:
            return self._adversarial_backward(batch, labels)
        loss = self._loss(batch, labels)
        loss.backward()
        return loss.item()

    def _loss(self, batch: Batch, labels: Labels) -> Tensor:
        consistency = self.recipe.consistency
        if len(batch.target_rows) == len(labels):
            return supervised_loss(self.recipe, self.classifier.logits(batch), labels)
        passes = [self.classifier.logits(batch) for _ in range(consistency.samples)]
        supervised = torch.stack([supervised_loss(self.recipe, each[: len(labels)], labels) for each in passes]).mean()
        unlabelled = [self.classifier.activate(each[len(labels) :]) for each in passes]
        # At full weight from the start, the network can agree with itself by giving every node one class.
        weight = consistency.weight * min(1, self.epoch / max(1, consistency.warmup))
        return supervised + weight * nn.consistency_loss(unlabelled, consistency.temperature, labels.multilabel)

    def _adversarial_backward(self, batch: Batch, labels: Labels) -> float:
        """FLAG (Kong et al. 2020). It moves the features, never the label columns; of sparse ones, the non-zeros."""
        x, ascents, total = batch.x, self.recipe.flag.ascents, 0.0
        sparse = isinstance(x, ops.SparseRows)
        values = x.values if isinstance(x, ops.SparseRows) else ops.to_dense(x)
        rows = batch.nodes[x.pattern.destinations] if isinstance(x, ops.SparseRows) else batch.nodes
        steps = torch.from_numpy(self.flag_steps[rows])[:, None]
        moved = torch.empty(values.shape).uniform_(-1, 1).mul_(steps).add_(values)
        for _ in range(ascents):
            point = moved.detach().to(values.dtype).requires_grad_()
            loss = self._loss(replace(batch, x=replace(x, values=point) if sparse else point), labels) / ascents
            loss.backward()
            total += loss.item()
            if point.grad is not None:
                moved = moved.addcmul(steps, point.grad.sign())
        return total
