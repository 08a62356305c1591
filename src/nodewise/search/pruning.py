"""When a candidate stops before its own settings would stop it."""

import math
import time
from dataclasses import dataclass

from nodewise.training import History

_FIRST_CHECK, _CHECK_EVERY = 40, 10  # Epochs.
_OPTIMISM = 2
_WORTH_WAITING = 0.02  # Of the error.
_FLAWLESS_LOSS = 0.02  # Below this the loss still falls, for as long as one cares to train.
_NEAR = 0.1  # A candidate with this much more error than the best may still add to an ensemble.


def bar_for(best: float, nodes: int) -> float:
    """The lowest score that is near the best, or that this many validation nodes can't tell from it."""
    return best - max(_NEAR * (1 - best), 2 * math.sqrt((best * (1 - best) + 1 / nodes) / nodes))


@dataclass(frozen=True)
class Pruner:
    """Times are those of `time.time`, which every process shares."""

    bar: float | None = None
    """Without one, only the clock stops it."""
    best: float = -math.inf
    turn_ends: float = math.inf
    """After this, only a candidate that is ahead of the `best`, and still gaining, goes on."""
    deadline: float = math.inf

    def __call__(self, history: History) -> bool:
        now = time.time()
        if now + history.seconds / len(history.epochs) >= self.deadline or (
            now >= self.turn_ends and not self._is_pulling_ahead(history)
        ):
            return True
        return bool(self.verdict(history))

    def _is_pulling_ahead(self, history: History) -> bool:
        latest, gain = _progress(history)
        return latest > self.best and gain > _WORTH_WAITING * (1 - latest)

    def verdict(self, history: History) -> str:
        """Why its scores make further epochs pointless; blank if they don't."""
        done = len(history.epochs)
        if self.bar is None or done < _FIRST_CHECK or done % _CHECK_EVERY:
            return ""
        if history.best.valid_score == 1 and (history.best.valid_loss or 0) < _FLAWLESS_LOSS:
            return "stopped as flawless"
        # Weak means under the bar, even if it went on to gain twice what the last half of its epochs gained.
        latest, gain = _progress(history)
        return "stopped as weak" * (latest + _OPTIMISM * gain < self.bar)


def _progress(history: History) -> tuple[float, float]:
    """The best score, and how much of it the last half of the epochs added."""
    scores = [each.valid_score or 0 for each in history.epochs]
    return max(scores), max(scores) - max(scores[: len(scores) // 2], default=0)
