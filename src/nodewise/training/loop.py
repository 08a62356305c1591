"""The training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from nodewise import metrics, nn
from nodewise.dataset import Labels, Task
from nodewise.recipes import Recipe
from nodewise.training.batch import Batch
from nodewise.training.classifier import Classifier, divergence

Loss: TypeAlias = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Epoch:
    """The validation figures are None where there are no validation labels."""

    number: int
    total: int
    train_loss: float
    valid_loss: float | None = None
    valid_score: float | None = None


@dataclass
class History:
    epochs: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    """The number of the epoch whose weights were kept."""


Progress: TypeAlias = Callable[[Epoch], None]


def train(classifier: Classifier, task: Task, recipe: Recipe, progress: Progress | None = None) -> History:
    """Train in place. The classifier keeps the weights of its best validation epoch, or its last without validation."""
    settings, started = recipe.training, time.perf_counter()
    loss_of, optimizer = _loss(recipe), _optimizer(classifier, recipe)
    batch = classifier.batch(task.graph, task.features, task.train, task.train.nodes, training=True)
    labels = _as_tensor(task.train)
    validate = _Validation(classifier, task, recipe, loss_of) if len(task.valid) else None
    history, best, best_weights = History(), (-math.inf, -math.inf), None
    for number in range(1, settings.epochs + 1):
        for group in optimizer.param_groups:
            group["lr"] = settings.learning_rate * min(1, number / max(1, settings.warmup))
        train_loss = _step(classifier, optimizer, batch, labels, loss_of)
        epoch = Epoch(number, settings.epochs, train_loss, *(validate() if validate else ()))
        history.epochs.append(epoch)
        if progress:
            progress(epoch)
        if epoch.valid_score is None or epoch.valid_loss is None:
            history.best_epoch = number
        elif (merit := (epoch.valid_score if settings.select == "metric" else 0, -epoch.valid_loss)) > best:
            history.best_epoch, best = number, merit
            best_weights = {name: value.clone() for name, value in classifier.state_dict().items()}
        stalled = 0 < settings.patience <= number - max(history.best_epoch, settings.warmup)
        if stalled or 0 < settings.seconds <= time.perf_counter() - started:
            break
    if best_weights:
        classifier.load_state_dict(best_weights)
    return history


def _step(
    classifier: Classifier, optimizer: torch.optim.Optimizer, batch: Batch, labels: Tensor, loss_of: Loss
) -> float:
    classifier.train()
    logits, scored = classifier(batch)
    loss = loss_of(logits, labels[scored])
    if not math.isfinite(value := loss.item()):
        raise divergence("The training loss")
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return value


class _Validation:
    def __init__(self, classifier: Classifier, task: Task, recipe: Recipe, loss_of: Loss) -> None:
        self.classifier, self.loss_of, self.labels = classifier, loss_of, _as_tensor(task.valid)
        self.batch = classifier.batch(task.graph, task.features, task.train, task.valid.nodes)
        self.metric = metrics.resolve_metric(recipe.training.metric, task.train.multilabel)

    def __call__(self) -> tuple[float, float]:
        """The loss and the score."""
        logits = self.classifier.infer(self.batch)
        score = metrics.score(self.metric, self.labels.numpy(), self.classifier.activate(logits).numpy())
        return self.loss_of(logits, self.labels).item(), score


def _as_tensor(labels: Labels) -> Tensor:
    return torch.tensor(labels.values, dtype=torch.int8 if labels.multilabel else torch.int64)


def _loss(recipe: Recipe) -> Loss:
    losses: dict[str, Loss] = {
        "logistic": nn.logistic_loss,
        "loge": partial(nn.loge_loss, epsilon=recipe.loss.epsilon),
        "savage": nn.savage_loss,
    }
    return losses[recipe.loss.kind]


def _optimizer(classifier: Classifier, recipe: Recipe) -> torch.optim.Optimizer:
    optimizers: dict[str, Any] = {
        "adam": partial(torch.optim.Adam, fused=True),
        "adamw": partial(torch.optim.AdamW, fused=True),
        "rmsprop": torch.optim.RMSprop,
    }
    settings = recipe.training
    build = optimizers[settings.optimizer]
    return build(classifier.parameters(), lr=settings.learning_rate, weight_decay=settings.weight_decay)
