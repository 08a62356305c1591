"""Scores of predicted probabilities, from 0 to 1. Labels are class numbers, or 0/1 rows for multi-label data."""

import math
from collections.abc import Callable

import numpy as np

from nodewise.errors import InputError

_Z_95 = 1.959964
_RESAMPLES = 200
_CALIBRATION_BINS = 15
_SMALLEST = 1e-12
_DOMINANT, _RARE = 2 / 3, 0.05  # Shares of the labels.
_LOPSIDED = 10  # The ratio of the largest class to the smallest.
_FEW_CLASSES, _SCORABLE = 10, 5
RANKINGS = ("roc_auc", "average_precision")


def resolve_metric(metric: str, labels: np.ndarray) -> str:
    """What "auto" means for these labels: accuracy, unless it would hide how a rare class fares.

    Labels in multi-label data are mostly rare, so F1 at 0.5 stays near 0 however well they are ranked.
    """
    if metric != "auto":
        return metric
    if labels.ndim == 2:
        return "roc_auc"
    counts = np.unique(labels, return_counts=True)[1]
    # Of many classes some are always small, and the F1 of a class with a few nodes is mostly noise.
    lopsided = len(counts) <= _FEW_CLASSES and (counts.max(initial=0) >= _LOPSIDED * counts[counts >= _SCORABLE]).any()
    if len(counts) < 2 or not (lopsided or counts.max() >= _DOMINANT * len(labels)):
        return "accuracy"
    if len(counts) > 2:
        return "macro_f1"
    return "average_precision" if counts.min() < _RARE * len(labels) else "roc_auc"


def favour_rare(probabilities: np.ndarray, shares: np.ndarray, balance: float, multilabel: bool) -> np.ndarray:
    """The probabilities to decide on: each class's odds are divided by its share's, to the power `balance`."""
    if not balance:
        return probabilities
    if multilabel:
        moved = probabilities * np.maximum((1 - shares) / shares, 1) ** balance
        return moved / (moved + 1 - probabilities)
    moved = probabilities / shares**balance
    return moved / moved.sum(1, keepdims=True)


def decide(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    """The predicted class of each node or, for multi-label data, whether it has each label."""
    return probabilities > 0.5 if multilabel else probabilities.argmax(1)


def is_accuracy(metric: str, labels: np.ndarray) -> bool:
    """With one class a node, micro F1 is accuracy."""
    return metric == "accuracy" or (metric == "micro_f1" and labels.ndim == 1)


def score(metric: str, labels: np.ndarray, probabilities: np.ndarray) -> float:
    """Multi-label accuracy is the share of nodes with every label right.

    `roc_auc` and `average_precision` rank the rarer of two classes. With more classes, or with multi-label data,
    they are the mean over the columns that have both positive and negative nodes.
    """
    multilabel = labels.ndim == 2
    if is_accuracy(metric, labels):
        return float((decide(probabilities, multilabel) == labels).reshape(len(labels), -1).all(1).mean())
    if metric in ("macro_f1", "micro_f1"):
        classes = probabilities.shape[1]
        return f1(
            metric, indicators(labels, classes), indicators(decide(probabilities, multilabel), classes), multilabel
        )
    if metric not in RANKINGS:
        raise InputError(f"There is no metric {metric!r}. Use accuracy, macro_f1, micro_f1, {' or '.join(RANKINGS)}.")
    truth, columns = _rankable_columns(labels, probabilities.shape[1])
    if not columns.size:
        raise InputError(
            f"{metric} needs held-out nodes of at least two classes. Label more, or use --metric accuracy."
        )
    if not multilabel and probabilities.shape[1] == 2:
        columns = columns[[rarer_class(labels)]]
    rank = _roc_auc if metric == "roc_auc" else _average_precision
    return float(np.mean([rank(truth[:, column], probabilities[:, column]) for column in columns]))


def log_loss(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The mean over the nodes. A multi-label node's is the sum over its labels."""
    if labels.ndim == 2:
        given = np.where(labels == 1, probabilities, 1 - probabilities)
    else:
        given = probabilities[np.arange(len(labels)), labels]
    return float(-np.log(np.maximum(given, _SMALLEST)).sum() / len(labels))


def calibration_error(labels: np.ndarray, probabilities: np.ndarray) -> float:
    """The expected gap between confidence and accuracy, over 15 equal bins of the likeliest class's probability.

    For multi-label data it is over every label's probability.
    """
    if labels.ndim == 2:
        confidence, right = probabilities.ravel(), labels.ravel() == 1
    else:
        confidence, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.minimum((confidence * _CALIBRATION_BINS).astype(np.intp), _CALIBRATION_BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(bins))


def standard_errors(gains: np.ndarray) -> float:
    """How many standard errors the mean of some nodes' gains lies above 0. It is 0 for a single node."""
    if len(gains) < 2:
        return 0.0
    return float(gains.mean() * math.sqrt(len(gains)) / max(gains.std(ddof=1), _SMALLEST))


def rarer_class(labels: np.ndarray) -> int:
    """Of two classes; the second in a tie."""
    return int(labels.mean() <= 0.5)


def indicators(labels: np.ndarray, classes: int) -> np.ndarray:
    """Whether each node has each class."""
    return labels == 1 if labels.ndim == 2 else labels[:, None] == np.arange(classes)


def _rankable_columns(labels: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    truth = indicators(labels, classes)
    return truth, np.flatnonzero(truth.any(0) & ~truth.all(0))


def can_score(metric: str, labels: np.ndarray) -> bool:
    """Ranking takes nodes that differ in their labels, which a small held-out set may lack."""
    return bool(len(labels)) and (metric not in RANKINGS or bool((labels != labels[0]).any()))


# These three run in each epoch, where scikit-learn's checks would cost more than the training.
def f1(metric: str, truth: np.ndarray, predicted: np.ndarray, multilabel: bool) -> float:
    """Macro or micro F1 of indicator rows. With probabilities for `truth`, it is about the F1 to expect."""
    right, either = (truth * predicted).sum(0), truth.sum(0) + predicted.sum(0)
    if metric == "micro_f1":
        return float(2 * right.sum() / (either.sum() or 1))
    scores = 2 * right / np.where(either > 0, either, 1)
    return float((scores if multilabel else scores[either > 0]).mean())


def _roc_auc(truth: np.ndarray, scores: np.ndarray) -> float:
    """The share of (positive, negative) pairs in the right order, with ties counting half."""
    positives, negatives = np.sort(scores[truth]), np.sort(scores[~truth])
    below, not_above = np.searchsorted(negatives, positives, "left"), np.searchsorted(negatives, positives, "right")
    return float((below + not_above).mean() / (2 * len(negatives)))


def _average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """The mean, over the positives, of the precision among the nodes that score at least as high."""
    positives = np.sort(scores[truth])
    found = len(positives) - np.searchsorted(positives, positives)
    return float((found / (len(scores) - np.searchsorted(np.sort(scores), positives))).mean())


def proportion_interval(successes: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval."""
    centre = (successes + _Z_95**2 / 2) / (trials + _Z_95**2)
    half = _Z_95 * math.sqrt(successes * (trials - successes) / trials + _Z_95**2 / 4) / (trials + _Z_95**2)
    return max(0.0, centre - half), min(1.0, centre + half)


def score_interval(metric: str, labels: np.ndarray, probabilities: np.ndarray) -> tuple[float, float]:
    """A 95% interval over the choice of scored nodes: Wilson's for accuracy, else a bootstrap within each class."""
    count = len(labels)
    if is_accuracy(metric, labels):
        return proportion_interval(score(metric, labels, probabilities) * count, count)
    low, high = bootstrap_interval(lambda rows: score(metric, labels[rows], probabilities[rows]), labels)
    # Resampling a flawless result finds no spread at all, so the rarest class's count sets the width instead.
    rarest = np.unique(_strata(labels), return_counts=True)[1].min()
    return (low, high) if low < high else proportion_interval(low * rarest, rarest)


def _strata(labels: np.ndarray) -> np.ndarray:
    """Multi-label nodes are grouped by their most evenly split label, so that every resample can be ranked."""
    return labels if labels.ndim == 1 else labels[:, labels.std(0).argmax()]


def bootstrap_interval(figure: Callable[[np.ndarray], float], labels: np.ndarray) -> tuple[float, float]:
    """The 95% interval of a figure of some rows, which are resampled within each class."""
    generator = np.random.default_rng(0)
    strata = _strata(labels)
    groups = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    draws = (np.concatenate([generator.choice(group, len(group)) for group in groups]) for _ in range(_RESAMPLES))
    low, high = np.quantile([figure(rows) for rows in draws], [0.025, 0.975])
    return float(low), float(high)
