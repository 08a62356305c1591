"""One search: the portfolio, then tuning, then the ensemble."""

from __future__ import annotations

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np
import torch

from nodewise import metrics
from nodewise.dataset import Task
from nodewise.errors import InputError
from nodewise.pipeline import Job, Predictor
from nodewise.pipeline.ensemble import EnsemblePredictor
from nodewise.pipeline.lanes import Fitted, Lanes, Order
from nodewise.recipes import Member, Recipe
from nodewise.search import pruning
from nodewise.search.field import Candidate, Field
from nodewise.search.leaderboard import Ending, Entry, Leaderboard, best_first
from nodewise.search.portfolio import least_seconds, portfolio
from nodewise.search.profile import Profile, default_seconds
from nodewise.search.tuning import Tuner

_ROUND = 4  # Without a clock, this many candidates are drawn before any of their results is looked at.
_TURN = 1 / 4  # Of the budget: how long a candidate may run without taking the lead.
_PATIENCE = 12  # Candidates.
_EXPLORATION = 0.05
_REFIT_MARGIN = 1.4  # A refit has more labels, and its members don't share out evenly.
_SMOOTHING_STEPS, _SMOOTHING_SHARE = 1500, 0.05  # Tuning Correct & Smooth takes so many, and may have that much time.
_PASSES = 2.5  # Each member predicts for the finish and for the caller, on more nodes than it was timed on.
_SETTLING_SHARE = 0.01
_UNVALIDATED_EPOCHS, _UNVALIDATED_SHARE = 200, 0.8


@dataclass(frozen=True)
class Budget:
    seconds: float = math.inf
    refits: bool = False
    """Whether the seconds must also cover fitting the ensemble again."""


@dataclass(frozen=True)
class SearchStep:
    """How far a search has come."""

    candidates: int
    best_score: float
    """The best single candidate's, on the validation labels."""
    share: float
    """Of the budget, from 0 to 1."""


class SearchedEnsemble(EnsemblePredictor):
    leaderboard: Leaderboard
    refit_seconds: Sequence[float]
    """For each member."""


def leaderboard_of(predictor: Predictor) -> Leaderboard | None:
    return predictor.leaderboard if isinstance(predictor, SearchedEnsemble) else None


def search(
    recipe: Recipe, task: Task, budget: Budget, memory: float = 0, report: Callable[[SearchStep], None] | None = None
) -> EnsemblePredictor:
    """Find an ensemble for the task. Ctrl-C ends the search, and the ensemble is made of what there is."""
    if not len(task.valid):
        return _best_guess(recipe, task, budget, memory)
    return _Search(recipe, task, budget, memory, report).run()


def refit_seconds(seconds: Sequence[float], lanes: int) -> float:
    """How long members that take these times alone will take side by side."""
    return _REFIT_MARGIN * max(sum(seconds) / lanes, max(seconds, default=0))


def ensemble_recipe(auto: Recipe, members: Sequence[Member], smooths: bool = False) -> Recipe:
    total = sum(member.weight for member in members)
    rounded = (Member(each.recipe, float(f"{each.weight / total:.4g}")) for each in members)
    heaviest_first = sorted(rounded, key=lambda member: -member.weight)
    recipe = auto.with_members(heaviest_first).set({"training.seconds": 0, "correct_and_smooth.enabled": smooths})
    return recipe.renamed("auto-ensemble", "The ensemble that a search found.")


def _best_guess(recipe: Recipe, task: Task, budget: Budget, memory: float) -> EnsemblePredictor:
    """With no labels to compare candidates on, the diagnosis alone chooses."""
    first = portfolio(Profile.of(task), min(budget.seconds, default_seconds(task.graph)))[0]
    training = {"epochs": recipe.search.epochs or _UNVALIDATED_EPOCHS, "select": "last"}
    if math.isfinite(budget.seconds):
        training["seconds"] = round(_UNVALIDATED_SHARE * budget.seconds, 1) or budget.seconds
    ensemble = EnsemblePredictor(ensemble_recipe(recipe, [Member(first.set_usable({"training": training}))]))
    ensemble.fit(task, Job(memory=memory))
    return ensemble


class _Search:
    def __init__(
        self, recipe: Recipe, task: Task, budget: Budget, memory: float, report: Callable[[SearchStep], None] | None
    ) -> None:
        self.started, self.recipe, self.task, self.budget, self.report = time.time(), recipe, task, budget, report
        self.end, self.timed = self.started + budget.seconds, math.isfinite(budget.seconds)
        self.lanes, self.profile = Lanes(task, memory, lambda _: self._report()), Profile.of(task)
        self.metric = metrics.resolve_metric(recipe.training.metric, task.train.values)
        self.field = Field(task, self.metric if metrics.can_score(self.metric, task.valid.values) else "accuracy")
        # Without a clock, the candidates must not depend on the machine either.
        planned = budget.seconds / (1 + budget.refits) if self.timed else default_seconds(task.graph)
        self.speed = torch.get_num_threads() ** 0.7 if self.timed and self.lanes.count == 1 else 1.0
        self.bases = {each.name: each for each in portfolio(self.profile, planned * self.speed)}
        self.smoothing_seconds = self.profile.diffusion_seconds(_SMOOTHING_STEPS) / self.speed
        if not self.profile.neighbours_agree or self.smoothing_seconds > _SMOOTHING_SHARE * planned:
            self.smoothing_seconds = 0
        self.most = recipe.search.candidates or (len(self.bases) if recipe.search.epochs else math.inf)
        self.tuners: dict[str, Tuner] = {}
        self.too_slow: set[str] = set()
        self.families: dict[Order, str] = {}
        self.failures: list[tuple[Recipe, Exception]] = []
        self.generator = np.random.default_rng(recipe.training.seed)
        self.ending: Ending = "count"

    def run(self) -> SearchedEnsemble:
        with self.lanes:
            orders = self._orders()
            if self.timed:
                self.lanes.run(orders, self._record)
            while not self.timed and not self.lanes.interrupted and (drawn := list(islice(orders, _ROUND))):
                results: dict[Order, Fitted | Exception] = {}
                self.lanes.run(iter(drawn), results.__setitem__)
                for order in filter(results.__contains__, drawn):
                    self._record(order, results[order])
            if not self.field.candidates:
                raise self.failures[0][1] if self.failures else KeyboardInterrupt
            return self._finish()

    def _orders(self) -> Iterator[Order]:
        waiting, tried = list(self.bases), Counter[str]()
        while len(self.families) < self.most:
            if self.field.candidates and self._seconds_left() <= 0:
                self.ending = "time"
                return
            family = waiting.pop(0) if waiting else self._promising_family()
            if family is None or (tried[family] and self._has_stalled()):
                self.ending = "time" if family is None and self.too_slow else "no gain"
                return
            tried[family] += 1
            recipe = self.bases[family] if tried[family] == 1 else self._tuner(family).ask(f"{family}-{tried[family]}")
            if self.field.candidates and least_seconds(recipe, self.profile) > self.speed * self._seconds_left():
                self.too_slow.add(family)
                continue
            order = Order(self._for_this_search(recipe), self._pruner())
            self.families[order] = family
            yield order

    def _has_stalled(self) -> bool:
        """Tuning gets its own chance after the portfolio. A fixed count of candidates is always tried whole."""
        tuned = len(self.families) - len(self.bases)
        return math.isinf(self.most) and min(self.field.stale, tuned) >= _PATIENCE

    def _for_this_search(self, recipe: Recipe) -> Recipe:
        own = self.recipe.training
        training = {"metric": self.metric, "precision": own.precision, "seed": (own.seed + len(self.families)) % 2**31}
        return recipe.set_usable({"training": training}).for_epochs(self.recipe.search.epochs)

    def _promising_family(self) -> str | None:
        """One of those near the best, drawn by its weight in the ensemble, and more often if it is cheap."""
        field, shares, costs = self.field, dict[str, float](), dict[str, float]()
        bar = pruning.bar_for(field.best_score, len(self.task.valid))
        for each, weight in zip(field.candidates, field.weights, strict=True):
            if each.recipe.trains and each.score >= bar:  # Propagation tunes itself.
                epochs = len(each.fitted.predictor.history.epochs)
                costs.setdefault(each.family, epochs * self.profile.epoch_seconds(each.recipe))
                shares[each.family] = shares.get(each.family, _EXPLORATION) + weight / field.weights.sum()
        chances = {name: share / math.sqrt(costs[name]) for name, share in shares.items()}
        chances = chances or {name: 1 for name, base in self.bases.items() if base.trains}
        chances = {name: chance for name, chance in chances.items() if name not in self.too_slow}
        if not chances or len(self.failures) > len(self.bases):
            return None
        return str(self.generator.choice(list(chances), p=np.divide(list(chances.values()), sum(chances.values()))))

    def _tuner(self, family: str) -> Tuner:
        if family not in self.tuners:
            self.tuners[family] = Tuner(self.bases[family], self.profile.wordlike, int(self.generator.integers(2**31)))
        return self.tuners[family]

    def _pruner(self) -> pruning.Pruner:
        if self.recipe.search.epochs:
            return pruning.Pruner(deadline=time.time() + self._seconds_left())
        best, now = self.field.best_score, time.time()
        # Where the validation labels can't give the metric, a network's epochs have no score to compare.
        bar = pruning.bar_for(best, len(self.task.valid)) if self.field.metric == self.metric else None
        return pruning.Pruner(bar, best, now + _TURN * self.budget.seconds, now + self._seconds_left())

    def _seconds_left(self) -> float:
        """How long a candidate that starts now may run. With a refit to come, it may have to run again."""
        if not self.timed:
            return math.inf
        left = self.end - time.time() - self._finish_seconds(self.field.members)
        if not self.budget.refits:
            return left
        again = refit_seconds([each.refit_seconds for each in self.field.members], self.lanes.count)
        return min((left - again) / (1 + _REFIT_MARGIN / self.lanes.count), left / (1 + _REFIT_MARGIN))

    def _finish_seconds(self, members: list[Candidate]) -> float:
        predicting = _PASSES * sum(each.fitted.predict_seconds for each in members)
        return predicting + self.smoothing_seconds + _SETTLING_SHARE * self.budget.seconds

    def _record(self, order: Order, result: Fitted | Exception) -> None:
        family, loss = self.families[order], math.inf
        if isinstance(result, Exception):
            if not isinstance(result, InputError):
                logging.getLogger("nodewise").warning(f"The candidate {order.recipe.name} failed: {result!r}")
            self.failures.append((order.recipe, result))
        else:
            loss = self.field.add(family, result, self._why_stopped(order, result)).loss
        if family in self.tuners:
            self.tuners[family].tell(order.recipe.name, loss)
        self._report()

    def _why_stopped(self, order: Order, fitted: Fitted) -> str:
        if not fitted.cut_short:
            return ""
        verdict = cast(pruning.Pruner, order.stop).verdict(fitted.predictor.history)
        return verdict or ("interrupted" if self.lanes.interrupted else "out of time")

    def _report(self) -> None:
        if self.report:
            done = len(self.field.candidates) + len(self.failures)
            share = max((time.time() - self.started) / self.budget.seconds, done / self.most)
            self.report(SearchStep(done, self.field.best_score, min(share, 1)))

    def _affordable(self, members: list[Candidate]) -> bool:
        if not (self.timed and self.budget.refits) or self.lanes.interrupted:
            return True
        again = refit_seconds([each.refit_seconds for each in members], self.lanes.count)
        return time.time() + again <= self.end

    def _finish(self) -> SearchedEnsemble:
        field, task = self.field, self.task
        helps = field.settle(self.profile.homophily == 0, self._affordable)
        # Weights apply to each member's own logits, so they take in its temperature.
        kept = [(weight / each.temperature, each) for weight, each in zip(field.weights, field.candidates, strict=True)]
        members = {each.recipe.name: Member(self._pinned(each), weight) for weight, each in kept if weight}
        smooths = bool(self.smoothing_seconds) and helps is not False and not self.lanes.interrupted
        ensemble = SearchedEnsemble(ensemble_recipe(self.recipe, list(members.values()), smooths))
        by_name = {each.recipe.name: each for each in field.members}
        chosen = [by_name[member.recipe.name] for member in ensemble.recipe.members]
        ensemble.assemble([each.fitted.predictor for each in chosen], task, {})
        smoothed = "smoothing" in ensemble.choices
        ensemble.recipe = ensemble.recipe.set({"correct_and_smooth.enabled": smoothed})
        ensemble.refit_seconds = [each.refit_seconds for each in chosen]
        ensemble.leaderboard = Leaderboard(
            field.metric,
            self._entries(),
            ensemble.score(field.metric, task.valid.values, ensemble.valid),
            helps,
            smoothed,
            time.time() - self.started,
            "interrupted" if self.lanes.interrupted else self.ending,
        )
        return ensemble

    def _pinned(self, candidate: Candidate) -> Recipe:
        """The recipe that trains this very model, with nothing left to choose. Its seed counts from the ensemble's."""
        predictor = candidate.fitted.predictor
        seed = (candidate.recipe.training.seed - self.recipe.training.seed) % 2**31
        training = {"epochs": predictor.history.best_epoch, "select": "last", "seed": seed}
        recipe = candidate.recipe.set_usable({"training": training | {"metric": "auto", "precision": "auto"}})
        return recipe if recipe.trains else recipe.set({"propagation": predictor.choices})

    def _entries(self) -> tuple[Entry, ...]:
        shares = self.field.weights / self.field.weights.sum()
        entries = [
            Entry(
                each.recipe.name,
                each.score,
                float(share),
                each.fitted.seconds,
                len(each.fitted.predictor.history.epochs),
                each.recipe.reads_edges,
                each.note,
                each.recipe.to_dict(),
            )
            for each, share in zip(self.field.candidates, shares, strict=True)
        ]
        failed = (
            Entry(recipe.name, None, 0.0, 0.0, 0, recipe.reads_edges, f"failed: {error}", recipe.to_dict())
            for recipe, error in self.failures
        )
        return best_first([*entries, *failed])
