"""When a candidate stops before its own settings would stop it."""

import math
import time
from dataclasses import dataclass

from nodewise.training import History

_FIRST_CHECK, _CHECK_EVERY = 40, 10  # Epochs.
_OPTIMISM = 2
_NEAR = 0.1  # A candidate with this much more error than the best may still add to an ensemble.


def bar_for(best: float, nodes: int) -> float:
    """The lowest score that is near the best, or that this many validation nodes can't tell from it."""
    return best - max(_NEAR * (1 - best), 2 * math.sqrt((best * (1 - best) + 1 / nodes) / nodes))


@dataclass(frozen=True)
class Pruner:
    """Times are those of `time.time`, which every process shares."""

    bar: float = -math.inf
    best: float = -math.inf
    turn_ends: float = math.inf
    """After this, only a candidate that is ahead of the `best` goes on."""
    deadline: float = math.inf

    def __call__(self, history: History) -> bool:
        now, done = time.time(), len(history.epochs)
        if now >= self.deadline:
            return True
        if now >= self.turn_ends and _best_until(history, done) <= self.best:
            return True
        return done >= _FIRST_CHECK and not done % _CHECK_EVERY and self.is_weak(history)

    def is_weak(self, history: History) -> bool:
        """Whether it would stay under the bar, even if it gained twice what the last half of its epochs gained."""
        done = len(history.epochs)
        latest, earlier = _best_until(history, done), _best_until(history, done // 2)
        return latest + _OPTIMISM * (latest - earlier) < self.bar


def _best_until(history: History, epoch: int) -> float:
    return max((each.valid_score or 0 for each in history.epochs[:epoch]), default=0)
