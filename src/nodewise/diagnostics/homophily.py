"""Which classes link to which, against what the same degrees would give by chance."""

import math
from typing import Any

import numpy as np
import scipy

from nodewise.diagnostics.labels import Pairs
from nodewise.diagnostics.record import ClassHomophily, Standing

MATRIX_CLASSES = 50
_SMALLEST_EFFECT = 0.02  # On a large graph a smaller departure from chance can be real, and still of no use.
_STANDARD_ERRORS = 3
_FALSE_ALARMS = 0.005  # On each side, for all the classes together.


class Mixing:
    """Counts over the labelled pairs, each taken from both of its ends."""

    def __init__(self, pairs: Pairs) -> None:
        self._between, self._total = pairs.between, 2 * pairs.count
        self._sizes = pairs.members.sum(axis=0)
        self._ends = pairs.members.T @ pairs.by_node
        self._within = pairs.between.diagonal()

    @property
    def adjusted_homophily(self) -> float | None:
        """(h − Σ p²) / (1 − Σ p²) (Platonov et al., 2023), in a form that also pools the labels of multi-label data."""
        shares = self._ends / max(self._total, 1)
        room = shares @ (1 - shares)
        return float((self._within.sum() / self._total - shares @ shares) / room) if room else None

    @property
    def against_chance(self) -> Standing | None:
        if (adjusted := self.adjusted_homophily) is None:
            return None
        # With shuffled labels, the standard error is at most 1/√pairs.
        return _standing(adjusted, abs(adjusted) * math.sqrt(self._total / 2) > _STANDARD_ERRORS)

    def by_class(self, names: list[Any]) -> tuple[ClassHomophily, ...]:
        counts = zip(names, self._sizes.tolist(), self._ends.tolist(), self._within.tolist(), strict=True)
        return tuple(
            ClassHomophily(name, size, within / ends, ends / self._total, self._class_standing(ends, within))
            if ends
            else ClassHomophily(name, size, None, None, None)
            for name, size, ends, within in counts
        )

    def _class_standing(self, ends: int, within: int) -> Standing:
        if 2 * ends > self._total:  # The rest depart from chance by just as much, and give the sharper test.
            ends, within = self._total - ends, self._total - 2 * ends + within
        if not ends:
            return "chance"
        chance, edges, trials = ends / self._total, within // 2, (ends + 1) // 2
        tail = min(scipy.special.bdtr(edges, trials, chance), scipy.special.bdtrc(edges - 1, trials, chance))
        return _standing((within / ends - chance) / (1 - chance), tail < _FALSE_ALARMS / len(self._ends))

    def matrix(self) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of the largest classes, in order, and the counts between them."""
        shown = np.sort(np.argsort(-self._sizes, kind="stable")[:MATRIX_CLASSES])
        return shown, self._between[shown][:, shown].toarray()


def _standing(effect: float, significant: bool) -> Standing:
    if not significant or abs(effect) < _SMALLEST_EFFECT:
        return "chance"
    return "above" if effect > 0 else "below"
