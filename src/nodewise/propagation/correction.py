"""Correct & Smooth (Huang et al., arXiv 2010.13993), for any classifier's probabilities."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from nodewise.dataset import Labels
from nodewise.errors import InputError
from nodewise.graph import Graph, Normalization
from nodewise.metrics import score
from nodewise.propagation.diffusion import (
    NORMALIZATIONS,
    check_settings,
    checked_labels,
    diffuse,
    to_probabilities,
    with_mass,
)

_NEGLIGIBLE = 1e-9  # A spread error below this share of the mean error is not scaled up.
_SUM_TOLERANCE = 0.02  # Enough for probabilities that were rounded to bfloat16.
_CORRECT_ALPHAS = (0.8, 0.5, 0.95)
_SMOOTH_ALPHAS = (0.8, 0.3, 0.6, 0.9)


@dataclass(frozen=True)
class CorrectAndSmooth:
    """The settings of the two stages. With `autoscale` off, the spread error is multiplied by `scale`."""

    correct: bool = True
    correct_alpha: float = 0.8
    correct_normalization: Normalization = "symmetric"
    autoscale: bool = True
    scale: float = 1.0
    smooth: bool = True
    smooth_alpha: float = 0.8
    smooth_normalization: Normalization = "symmetric"
    steps: int = 50

    def __post_init__(self) -> None:
        check_settings(self.correct_alpha, self.correct_normalization, self.steps)
        check_settings(self.smooth_alpha, self.smooth_normalization, self.steps)
        if not 0 <= self.scale < math.inf:
            raise InputError(f"The scale of the correction must be finite and not negative, not {self.scale}.")
        if self.autoscale and self.scale != 1:
            raise InputError("Autoscale chooses the scale itself. Turn autoscale off, or leave the scale out.")


_DEFAULT = CorrectAndSmooth()
_OFF = CorrectAndSmooth(correct=False, smooth=False)


def correct_and_smooth(
    graph: Graph, probabilities: ArrayLike, nodes: ArrayLike, labels: ArrayLike, settings: CorrectAndSmooth = _DEFAULT
) -> np.ndarray:
    """Spread the errors that `probabilities` makes on `nodes`, add them, then smooth the result over the graph.

    `probabilities` and the result have the shape (nodes, classes). `labels` holds class numbers, or 0/1 rows for
    multi-label data. Labelled nodes keep their labels.
    """
    base, known = _checked(graph, probabilities, nodes, labels)
    return _smoothed(graph, base, _corrected(graph, base, known, settings), known, settings)


def _corrected(graph: Graph, base: np.ndarray, known: Labels, settings: CorrectAndSmooth) -> np.ndarray:
    if not settings.correct:
        return base
    residuals = known.indicators(base.shape[1]) - base[known.nodes]
    errors = np.zeros(base.shape, np.float32)
    errors[known.nodes] = residuals
    held = None if settings.autoscale else known.nodes
    errors = diffuse(graph, errors, settings.correct_alpha, settings.correct_normalization, settings.steps, held=held)
    if settings.autoscale:
        typical, sizes = np.abs(residuals).sum(1).mean(), np.abs(errors).sum(1, keepdims=True)
        errors *= np.divide(typical, sizes, out=np.zeros_like(sizes), where=sizes > _NEGLIGIBLE * typical)
    else:
        errors *= settings.scale
    return np.add(errors, base, out=errors)


def _smoothed(
    graph: Graph, base: np.ndarray, corrected: np.ndarray, known: Labels, settings: CorrectAndSmooth
) -> np.ndarray:
    result, truth = corrected.copy(), known.indicators(base.shape[1])
    result[known.nodes] = truth
    if settings.correct or settings.smooth:
        scores = with_mass(result, known.multilabel)
        if settings.smooth:
            scores = diffuse(graph, scores, settings.smooth_alpha, settings.smooth_normalization, settings.steps)
        result = to_probabilities(scores, known.multilabel, base)
        result[known.nodes] = truth
    return result


def tune_correct_and_smooth(
    graph: Graph, probabilities: ArrayLike, train: Labels, valid: Labels, metric: str
) -> CorrectAndSmooth:
    """The settings that score best on `valid`. Ties go to "off", so they never score below `probabilities` there."""
    base, known = _checked(graph, probabilities, train.nodes, train.values)
    if not len(valid):
        return _OFF

    def scorer(corrected: Callable[[CorrectAndSmooth], np.ndarray]) -> Callable[[CorrectAndSmooth], float]:
        @cache
        def validate(settings: CorrectAndSmooth) -> float:
            result = _smoothed(graph, base, corrected(settings), known, settings)
            return score(metric, valid.values, result[valid.nodes])

        return validate

    def with_smoothing(first: CorrectAndSmooth) -> tuple[float, CorrectAndSmooth]:
        corrected = _corrected(graph, base, known, first)
        validate = scorer(lambda _: corrected)
        options = [replace(first, smooth=True, smooth_alpha=alpha) for alpha in _SMOOTH_ALPHAS]
        best = max(first, _best(options, "smooth_normalization", validate), key=validate)
        return validate(best), best

    options = [replace(_OFF, correct=True, correct_alpha=alpha) for alpha in _CORRECT_ALPHAS]
    options += [replace(_OFF, correct=True, correct_alpha=1.0, autoscale=False, scale=scale) for scale in (1.0, 2.0)]
    correction = _best(options, "correct_normalization", scorer(lambda each: _corrected(graph, base, known, each)))
    # A correction that helps alone may still hurt after smoothing, so smoothing is tuned with and without it.
    return max(with_smoothing(_OFF), with_smoothing(correction), key=lambda scored: scored[0])[1]


def _best(options: list[CorrectAndSmooth], field: str, validate: Callable[..., float]) -> CorrectAndSmooth:
    """The best option, with the best normalisation for it in `field`. The earlier wins a tie."""
    winner = max(options, key=validate)
    return max((replace(winner, **{field: kind}) for kind in NORMALIZATIONS), key=validate)  # type: ignore[arg-type]


def _checked(graph: Graph, probabilities: ArrayLike, nodes: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, Labels]:
    base = np.asarray(probabilities, dtype=np.float32)
    if base.ndim != 2 or len(base) != graph.num_nodes or not base.size:
        raise InputError(
            f"Correct & Smooth needs probabilities of shape ({graph.num_nodes}, classes), not {base.shape}. "
            "Give a row for every node and a column for every class."
        )
    known, _ = checked_labels(graph, nodes, labels, base.shape[1])
    if not (base.min() >= 0 and base.max() <= 1 + _SUM_TOLERANCE):
        fault = f"values from {base.min():.3g} to {base.max():.3g}"
    elif not known.multilabel and np.abs(base.sum(1) - 1).max() > _SUM_TOLERANCE:
        fault = "rows that don't sum to 1"
    else:
        return base, known
    squash = "sigmoid" if known.multilabel else "softmax"
    raise InputError(f"Correct & Smooth needs probabilities, and got {fault}. If these are logits, apply {squash}.")
