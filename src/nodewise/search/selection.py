"""Chooses an ensemble's members and weights from the candidates' validation predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nodewise import metrics
from nodewise.pipeline import calibration

MOST_MEMBERS = 10

_MOST_CONSIDERED = 24
SMALLEST_SHARE = 0.02
# In standard errors. Candidates chose their epochs on the same nodes, so even a useless graph gains about one.
_CLEAR_GAIN, _LIKELY_GAIN = 3.0, 1.0
_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Blend:
    weights: np.ndarray
    """One for each candidate; most are 0."""
    errors: np.ndarray
    """Each validation node's Brier score."""


def blend(logits: Sequence[np.ndarray], losses: Sequence[float], labels: np.ndarray, offsets: bool) -> Blend:
    """Weigh calibrated logits. Only the candidates that are good alone are considered, which limits lucky fits."""
    kept = np.argsort(losses, kind="stable")[:_MOST_CONSIDERED]
    while True:
        stacked = np.stack([logits[index] for index in kept])
        fitted, shifts = calibration.fit_pool(stacked, labels, offsets)
        if not fitted.any():  # Nothing predicts anything.
            fitted[0] = 1
        heaviest = np.argsort(-fitted, kind="stable")[:MOST_MEMBERS]
        heaviest = heaviest[fitted[heaviest] >= SMALLEST_SHARE * fitted.sum()]
        if len(heaviest) == np.count_nonzero(fitted):
            break
        kept = kept[np.sort(heaviest)]
    weights = np.zeros(len(logits))
    weights[kept] = fitted
    return Blend(weights, calibration.squared_errors(np.tensordot(fitted, stacked, 1) + shifts, labels))


def graph_helps(
    logits: Sequence[np.ndarray], uses_graph: np.ndarray, labels: np.ndarray, offsets: bool, doubted: bool
) -> bool | None:
    """Whether all the candidates together beat those without the graph, on nodes that didn't choose their weights.

    If it is `doubted`, the gain must be clear. Otherwise a difference too small to tell gives None.
    """
    everyone = np.stack(logits)
    gains = _held_out_errors(everyone[~uses_graph], labels, offsets) - _held_out_errors(everyone, labels, offsets)
    gain = metrics.standard_errors(gains)
    return gain > _CLEAR_GAIN if doubted else None if abs(gain) < _LIKELY_GAIN else gain > 0


def _held_out_errors(logits: np.ndarray, labels: np.ndarray, offsets: bool) -> np.ndarray:
    errors, folds = np.zeros(len(labels)), np.arange(len(labels)) % _FOLDS
    for fold in range(min(_FOLDS, len(labels))):
        held = folds == fold
        weights, shifts = calibration.fit_pool(logits[:, ~held], labels[~held], offsets)
        errors[held] = calibration.squared_errors(np.tensordot(weights, logits[:, held], 1) + shifts, labels[held])
    return errors
