"""A search's time: what is left for candidates, once the finish and any refit have had theirs."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from nodewise.search.field import Candidate

_TURN = 1 / 4  # Of the budget: how long a candidate may run without pulling ahead.
_REFIT_MARGIN = 1.15  # Members don't share out evenly among the lanes.
_PASSES = 2.5  # Each member predicts for the finish and for the caller, on more nodes than it was timed on.
_SETTLING_SHARE = 0.01


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    refits: bool = False
    """Whether the seconds must also cover fitting the ensemble again."""

    @property
    def timed(self) -> bool:
        return math.isfinite(self.seconds)


def refit_seconds(seconds: Sequence[float], lanes: int) -> float:
    """How long members that take these times alone will take side by side."""
    return _REFIT_MARGIN * max(sum(seconds) / lanes, max(seconds, default=0))


class Clock:
    def __init__(self, budget: Budget, lanes: int) -> None:
        self.budget, self.lanes, self.started = budget, lanes, time.time()
        self.turn = _TURN * budget.seconds
        self.reserved = _SETTLING_SHARE * budget.seconds
        """What the finish takes, whichever the members are."""

    @property
    def elapsed(self) -> float:
        return time.time() - self.started

    def left_for_candidate(self, members: Sequence[Candidate]) -> float:
        """How long one that starts now may run. With a refit to come, it may have to run again."""
        if not self.budget.timed:
            return math.inf
        predicting = _PASSES * sum(each.fitted.predict_seconds for each in members)
        left = self.budget.seconds - self.elapsed - self.reserved - predicting
        if not self.budget.refits:
            return left
        again = refit_seconds([each.refit_seconds for each in members], self.lanes)
        return min((left - again) / (1 + _REFIT_MARGIN / self.lanes), left / (1 + _REFIT_MARGIN))

    def can_refit(self, members: Sequence[Candidate]) -> bool:
        """Members that only keep the slowest one company take no time."""
        costs = [each.refit_seconds for each in members]
        left = max(self.budget.seconds - self.elapsed, refit_seconds([max(costs)], 1))
        return not self.budget.refits or refit_seconds(costs, self.lanes) <= left
