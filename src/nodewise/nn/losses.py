"""Losses. Each takes logits of shape (nodes, classes), with class numbers or, for multi-label data, 0/1 rows."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from nodewise.recipes.settings import LossSettings

LOGE_EPSILON = LossSettings.epsilon

_FEW_CLASSES = 16  # PyTorch's softmax is 7× slower on rows shorter than a vector register than on columns.


def class_probabilities(logits: Tensor) -> Tensor:
    return logits.T.softmax(0).T.contiguous() if logits.shape[1] < _FEW_CLASSES else logits.softmax(1)


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """c: the cross-entropy of each node or, for multi-label data, the binary cross-entropy of each label."""
    if labels.ndim == 2:
        return functional.binary_cross_entropy_with_logits(logits.float(), labels.float(), reduction="none")
    if logits.shape[1] < _FEW_CLASSES and len(labels) == len(logits):
        return -logits.float().T.log_softmax(0).gather(0, labels[None])[0]
    return functional.cross_entropy(logits.float(), labels, reduction="none")


def logistic_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean of c."""
    return cross_entropy(logits, labels).mean()


def loge_loss(logits: Tensor, labels: Tensor, epsilon: float = LOGE_EPSILON) -> Tensor:
    """The mean of log(ε + c) − log ε, which gives outliers less weight (Bag of Tricks, Wang et al. 2021)."""
    return (cross_entropy(logits, labels) / epsilon).log1p().mean()


def savage_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """The mean of (1 − e^−c)², which is bounded (Masnadi-Shirazi and Vasconcelos 2008)."""
    return (-cross_entropy(logits, labels)).expm1().square().mean()


def consistency_loss(probabilities: Sequence[Tensor], temperature: float = 0.5, multilabel: bool = False) -> Tensor:
    """The mean squared distance of several noisy passes from their sharpened mean (GRAND, Feng et al. 2020)."""
    passes = torch.stack(list(probabilities))
    mean = passes.detach().mean(0)
    target = (mean.logit() / temperature).sigmoid() if multilabel else class_probabilities(mean.log() / temperature)
    return (passes - target).square().sum(2).mean()
