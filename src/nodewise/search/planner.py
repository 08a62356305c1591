"""Decides which candidate runs next: each of the portfolio, and then variations on the best."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import cast

import numpy as np

from nodewise.errors import InputError
from nodewise.pipeline.lanes import Fitted, Order
from nodewise.recipes import Recipe
from nodewise.recipes.settings import SEEDS
from nodewise.search import pruning
from nodewise.search.clock import Clock
from nodewise.search.field import Field
from nodewise.search.leaderboard import Ending
from nodewise.search.portfolio import least_seconds
from nodewise.search.profile import Profile
from nodewise.search.tuning import Tuner

_PATIENCE = 12  # Candidates.
_EXPLORATION = 0.05


class Planner:
    def __init__(self, recipe: Recipe, bases: Sequence[Recipe], profile: Profile, field: Field, clock: Clock) -> None:
        """`recipe` is the search's own, with its metric resolved."""
        self.recipe, self.profile, self.field, self.clock = recipe, profile, field, clock
        self.bases = {each.name: each for each in bases}
        self.most = recipe.search.candidates or (len(bases) if recipe.search.epochs else math.inf)
        self.failures: list[tuple[Recipe, Exception]] = []
        self.ending: Ending = "count"
        self._families: dict[Order, str] = {}
        self._tuners: dict[str, Tuner] = {}
        self._too_slow: set[str] = set()
        self._generator = np.random.default_rng(recipe.training.seed)

    def orders(self) -> Iterator[Order]:
        waiting, tried = list(self.bases), Counter[str]()
        while len(self._families) < self.most:
            left = self.clock.left_for_candidate(self.field.members)
            if self.field.candidates and left <= 0:
                self.ending = "time"
                return
            family = waiting.pop(0) if waiting else self._promising_family()
            if family is None or self._has_stalled():
                self.ending = "time" if family is None and self._too_slow else "no gain"
                return
            tried[family] += 1
            recipe = self.bases[family] if tried[family] == 1 else self._tuner(family).ask(f"{family}-{tried[family]}")
            if self.field.candidates and least_seconds(recipe, self.profile) > left:
                self._too_slow.add(family)
                continue
            order = Order(self._for_this_search(recipe), self._pruner(left))
            self._families[order] = family
            yield order

    def record(self, order: Order, result: Fitted | Exception) -> None:
        family, loss = self._families[order], math.inf
        if isinstance(result, Exception):
            if not isinstance(result, InputError):
                logging.getLogger("nodewise").warning(f"The candidate {order.recipe.name} failed: {result!r}")
            self.failures.append((order.recipe, result))
        else:
            verdict = cast(pruning.Pruner, order.stop).verdict(result.predictor.history)
            plan = result.predictor.plan
            notes = plan if plan != "full" else None, (verdict or "cut short") * result.cut_short
            loss = self.field.add(family, result, "; ".join(filter(None, notes))).loss
        if family in self._tuners:
            self._tuners[family].tell(order.recipe.name, loss)

    def _has_stalled(self) -> bool:
        """Tuning gets its own chance after the portfolio. A fixed count of candidates is always tried whole."""
        tuned = len(self._families) - len(self.bases)
        return math.isinf(self.most) and min(self.field.stale, tuned) >= _PATIENCE

    def _for_this_search(self, recipe: Recipe) -> Recipe:
        own = self.recipe.training
        training = {"metric": own.metric, "precision": own.precision, "seed": (own.seed + len(self._families)) % SEEDS}
        return recipe.set_usable({"training": training}).for_epochs(self.recipe.search.epochs)

    def _bar(self) -> float:
        return pruning.bar_for(self.field.best_score, len(self.field.task.valid))

    def _promising_family(self) -> str | None:
        """One of those near the best, drawn by its weight in the ensemble, and more often if it is cheap."""
        field, bar, shares, costs = self.field, self._bar(), dict[str, float](), dict[str, float]()
        for each, weight in zip(field.candidates, field.weights, strict=True):
            if each.recipe.trains and each.score >= bar:  # Propagation tunes itself.
                epochs = len(each.fitted.predictor.history.epochs)
                costs.setdefault(each.family, epochs * self.profile.epoch_seconds(each.recipe))
                shares[each.family] = shares.get(each.family, _EXPLORATION) + weight / field.weights.sum()
        chances = {name: share / math.sqrt(costs[name]) for name, share in shares.items()}
        chances = chances or {name: 1 for name, base in self.bases.items() if base.trains}
        chances = {name: chance for name, chance in chances.items() if name not in self._too_slow}
        if not chances or len(self.failures) > len(self.bases):
            return None
        return str(self._generator.choice(list(chances), p=np.divide(list(chances.values()), sum(chances.values()))))

    def _tuner(self, family: str) -> Tuner:
        if family not in self._tuners:
            seed = int(self._generator.integers(SEEDS))
            self._tuners[family] = Tuner(self.bases[family], self.profile.wordlike, seed)
        return self._tuners[family]

    def _pruner(self, left: float) -> pruning.Pruner:
        now = time.time()
        if self.recipe.search.epochs:
            return pruning.Pruner(deadline=now + left)
        # Where the validation labels can't give the metric, a network's epochs have no score to compare.
        bar = self._bar() if self.field.metric == self.recipe.training.metric else None
        return pruning.Pruner(bar, self.field.best_score, now + self.clock.turn, now + left)
