"""Fits the few numbers that pool and calibrate logits, and that move the decision towards rare classes."""

import numpy as np
import scipy

from nodewise import metrics

_FLOOR = 1e-5  # Added to probabilities, so that one sure and wrong model can't outvote the rest.
# The penalties are on the scale of one node's loss, so they rule a small validation set and fade on a large one.
_WEIGHT_PENALTY, _OFFSET_PENALTY, _TEMPERATURE_PENALTY = 5.0, 1.0, 0.5
_SHIFT_LEVEL = 0.001
_BALANCES = np.linspace(0, 1, 11)
_ENOUGH_OF_A_CLASS = 10
_MOST_CELLS = 2**20


def to_logits(probabilities: np.ndarray, multilabel: bool) -> np.ndarray:
    wide = probabilities.astype(np.float64)
    return np.log(wide + _FLOOR) - (np.log(1 - wide + _FLOOR) if multilabel else 0)


def from_logits(logits: np.ndarray, multilabel: bool) -> np.ndarray:
    return scipy.special.expit(logits) if multilabel else scipy.special.softmax(logits, axis=1)


def class_shares(indicators: np.ndarray) -> np.ndarray:
    """Smoothed, so that none is 0 or 1."""
    return (indicators.sum(0, dtype=np.float64) + 0.5) / (len(indicators) + 1)


def squared_errors(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each node's Brier score."""
    truth = metrics.indicators(labels, logits.shape[1])
    return np.square(from_logits(logits, labels.ndim == 2) - truth).sum(1)


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The T for which logits / T give the labels the highest likelihood."""

    def loss(exponent: float) -> float:
        predicted = from_logits(logits / np.exp(exponent), labels.ndim == 2)
        return len(labels) * metrics.log_loss(labels, predicted) + _TEMPERATURE_PENALTY * exponent**2

    return float(
        np.exp(scipy.optimize.minimize_scalar(loss, bounds=(-3, 3), method="bounded", options={"xatol": 0.005}).x)
    )


def fit_pool(logits: np.ndarray, labels: np.ndarray, offsets: bool) -> tuple[np.ndarray, np.ndarray]:
    """For logits of shape (models, nodes, classes): weights of at least 0 and, if asked, an offset for each class.

    They minimise the Brier score of Σ weight · logits + offset, which follows accuracy closer than likelihood does.
    The penalty on the squared weights shares them among the models that the labels can't tell apart.
    """
    count, multilabel, logits = len(logits), labels.ndim == 2, np.ascontiguousarray(logits)
    truth = metrics.indicators(labels, logits.shape[2])

    # Not through BLAS: NumPy's threads and those of SciPy's optimiser would spin against each other.
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights, shifts = values[:count], values[count:]
        predicted = from_logits(np.einsum("m,mnc->nc", weights.astype(logits.dtype), logits) + shifts, multilabel)
        errors = predicted - truth
        inner = errors * predicted if multilabel else (errors * predicted).sum(1, keepdims=True)
        slopes = 2 * predicted * (errors - inner)
        by_weight = np.einsum("mnc,nc->m", logits, slopes.astype(logits.dtype)) + 2 * _WEIGHT_PENALTY * weights
        total = np.square(errors).sum() + _WEIGHT_PENALTY * weights @ weights + _OFFSET_PENALTY * shifts @ shifts
        return total, np.concatenate([by_weight, slopes.sum(0) + 2 * _OFFSET_PENALTY * shifts])

    bounds = [(0, None)] * count + [(None, None) if offsets else (0, 0)] * logits.shape[2]
    start = np.concatenate([np.full(count, 1 / count), np.zeros(logits.shape[2])])
    best = scipy.optimize.minimize(
        loss, start, jac=True, bounds=bounds, method="L-BFGS-B", options={"maxiter": 40, "ftol": 1e-8}
    ).x
    return best[:count], best[count:]


def fit_calibration(logits: np.ndarray, labels: np.ndarray, offsets: bool) -> tuple[float, np.ndarray]:
    """T and b for logits / T + b."""
    first = fit_temperature(logits, labels)
    if not offsets:
        return first, np.zeros(logits.shape[1])
    (weight,), shifts = fit_pool(logits[None] / first, labels, offsets)
    scale = max(weight, _FLOOR) / first
    second = fit_temperature(scale * logits + shifts, labels)
    return float(second / scale), shifts / second


def shares_differ(train: np.ndarray, valid: np.ndarray) -> bool:
    """Whether the classes' shares clearly differ between two sets of labels, by Pearson's test.

    They do where each class was given as many training labels, and where classes drift over time.
    """
    if train.ndim == 2 or not len(valid):
        return False
    counts = np.stack([np.bincount(each, minlength=max(train.max(), valid.max()) + 1) for each in (train, valid)])
    counts = counts[:, counts.sum(0) >= _ENOUGH_OF_A_CLASS]
    if counts.shape[1] < 2 or not counts.sum(1).all():
        return False
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    return bool(
        scipy.special.chdtrc(counts.shape[1] - 1, (np.square(counts - expected) / expected).sum()) < _SHIFT_LEVEL
    )


def choose_balance(
    metric: str, everyone: np.ndarray, valid: np.ndarray, labels: np.ndarray, shares: np.ndarray
) -> float:
    """The `metrics.favour_rare` balance for a metric. A ranking says nothing of decisions, so macro F1 stands in.

    A few held-out nodes of a rare class are a poor guide. So the F1 that the calibrated probabilities of `everyone`
    promise counts beside the F1 on the labels.
    """
    multilabel = labels.ndim == 2
    if metrics.is_accuracy(metric, labels):
        return 0.0
    metric = "macro_f1" if metric in metrics.RANKINGS else metric
    truth, everyone = metrics.indicators(labels, len(shares)), everyone[:: -(-everyone.size // _MOST_CELLS)]

    def f1(actual: np.ndarray, predicted: np.ndarray, balance: float) -> float:
        decided = metrics.decide(metrics.favour_rare(predicted, shares, balance, multilabel), multilabel)
        return metrics.f1(metric, actual, metrics.indicators(decided, len(shares)), multilabel)

    return round(float(max(_BALANCES, key=lambda each: f1(truth, valid, each) + f1(everyone, everyone, each))), 2)
