"""Paired differences between two models, with 95% intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from nodewise import metrics


@dataclass(frozen=True)
class Difference:
    """The interval is None where one run gives none."""

    mean: float
    low: float | None
    high: float | None

    @property
    def sign(self) -> int:
        """1 or −1 if the interval lies wholly above or below 0, else 0."""
        return 0 if self.low is None or self.high is None else (self.low > 0) - (self.high < 0)

    def __str__(self) -> str:
        interval = (
            "" if self.low is None or self.high is None else f" ({100 * self.low:+.2f} to {100 * self.high:+.2f})"
        )
        return f"{100 * self.mean:+.2f}{interval}"


def over_runs(scores: Sequence[float], baseline: Sequence[float], overlap: float = 0.0) -> Difference:
    """Student's interval for paired runs.

    Runs on different splits of one graph share most of their nodes, so they are not independent. `overlap`, the ratio
    of test to training nodes, widens the interval for that (Nadeau and Bengio 2003).
    """
    gaps = np.subtract(scores, baseline)
    mean = float(gaps.mean())
    if len(gaps) < 2:
        return Difference(mean, None, None)
    half = float(scipy.special.stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) * math.sqrt(1 / len(gaps) + overlap))
    return Difference(mean, mean - half, mean + half)


def over_nodes(metric: str, labels: np.ndarray, probabilities: np.ndarray, baseline: np.ndarray) -> Difference:
    """A bootstrap interval for two models' predictions of the same nodes."""

    def gap(rows: np.ndarray | slice) -> float:
        truth = labels[rows]
        return metrics.score(metric, truth, probabilities[rows]) - metrics.score(metric, truth, baseline[rows])

    return Difference(gap(slice(None)), *metrics.bootstrap_interval(gap, labels))
