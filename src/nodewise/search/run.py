"""One search: the portfolio, then tuning, then the ensemble."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice

import torch

from nodewise import metrics
from nodewise.dataset import Task
from nodewise.pipeline import Job, Predictor
from nodewise.pipeline.ensemble import EnsemblePredictor
from nodewise.pipeline.lanes import Fitted, Lanes, Order
from nodewise.pipeline.memory import limit
from nodewise.recipes import Member, Recipe
from nodewise.recipes.settings import SEEDS
from nodewise.search.clock import Budget, Clock
from nodewise.search.field import Candidate, Field
from nodewise.search.leaderboard import Entry, Leaderboard, best_first
from nodewise.search.planner import Planner
from nodewise.search.portfolio import portfolio
from nodewise.search.profile import Profile, default_seconds

_ROUND = 4  # Without a clock, this many candidates are drawn before any of their results is looked at.
_SMOOTHING_STEPS, _SMOOTHING_SHARE = 1500, 0.05  # Tuning Correct & Smooth takes so many, and may have that much time.
_THREAD_GAIN = 0.7  # A fit's speed grows with its threads to this power.
_UNVALIDATED_EPOCHS, _UNVALIDATED_SHARE = 200, 0.8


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


def ensemble_recipe(auto: Recipe, members: Sequence[Member], smooths: bool = False) -> Recipe:
    total = sum(member.weight for member in members)
    rounded = (Member(each.recipe, float(f"{each.weight / total:.4g}")) for each in members)
    heaviest_first = sorted(rounded, key=lambda member: -member.weight)
    recipe = auto.with_members(heaviest_first).set({"training.seconds": 0, "correct_and_smooth.enabled": smooths})
    return recipe.renamed("auto-ensemble", "The ensemble that a search found.")


def _best_guess(recipe: Recipe, task: Task, budget: Budget, memory: float) -> EnsemblePredictor:
    """With no labels to compare candidates on, the diagnosis alone chooses."""
    first = portfolio(Profile.of(task), min(budget.seconds, default_seconds(task.graph)), limit(memory))[0]
    training = {"epochs": recipe.search.epochs or _UNVALIDATED_EPOCHS, "select": "last"}
    if budget.timed:
        training["seconds"] = round(_UNVALIDATED_SHARE * budget.seconds, 1) or budget.seconds
    ensemble = EnsemblePredictor(ensemble_recipe(recipe, [Member(first.set_usable({"training": training}))]))
    ensemble.fit(task, Job(memory=memory))
    return ensemble


class _Search:
    def __init__(
        self, recipe: Recipe, task: Task, budget: Budget, memory: float, report: Callable[[SearchStep], None] | None
    ) -> None:
        self.recipe = recipe.set({"training.metric": metrics.resolve_metric(recipe.training.metric, task.train.values)})
        self.task, self.report, self.lanes = task, report, Lanes(task, memory, lambda _: self._report())
        self.clock, metric = Clock(budget, self.lanes.count), self.recipe.training.metric
        self.field = Field(task, metric if metrics.can_score(metric, task.valid.values) else "accuracy")
        # Without a clock, the candidates must not depend on the machine either.
        planned = budget.seconds / (1 + budget.refits) if budget.timed else default_seconds(task.graph)
        speed = torch.get_num_threads() ** _THREAD_GAIN if budget.timed and self.lanes.count == 1 else 1.0
        self.profile = Profile.of(task, speed)
        smoothing = self.profile.diffusion_seconds(_SMOOTHING_STEPS)
        self.may_smooth = self.profile.neighbours_agree and smoothing <= _SMOOTHING_SHARE * planned
        self.clock.reserved += smoothing * self.may_smooth
        bases = portfolio(self.profile, planned, limit(self.lanes.memory))
        self.planner = Planner(self.recipe, bases, self.profile, self.field, self.clock)

    def run(self) -> SearchedEnsemble:
        with self.lanes:
            if self.clock.budget.timed:
                self.lanes.run(self.planner.orders(), self._record)
            else:
                self._run_in_rounds()
            if not self.field.candidates:
                raise self.planner.failures[0][1] if self.planner.failures else KeyboardInterrupt
            return self._finish()

    def _run_in_rounds(self) -> None:
        """Results are recorded in the order of their drawing, so that it can't matter which finished first."""
        orders = self.planner.orders()
        while not self.lanes.interrupted and (drawn := list(islice(orders, _ROUND))):
            results: dict[Order, Fitted | Exception] = {}
            self.lanes.run(iter(drawn), results.__setitem__)
            for order in filter(results.__contains__, drawn):
                self._record(order, results[order])

    def _record(self, order: Order, result: Fitted | Exception) -> None:
        self.planner.record(order, result)
        self._report()

    def _report(self) -> None:
        if self.report:
            done = len(self.field.candidates) + len(self.planner.failures)
            share = max(self.clock.elapsed / self.clock.budget.seconds, done / self.planner.most)
            self.report(SearchStep(done, self.field.best_score, min(share, 1)))

    def _finish(self) -> SearchedEnsemble:
        field, task, stopped = self.field, self.task, self.lanes.interrupted
        helps = field.settle(self.profile.homophily == 0, lambda members: stopped or self.clock.can_refit(members))
        # Weights apply to each member's own logits, so they take in its temperature.
        kept = [(weight / each.temperature, each) for weight, each in zip(field.weights, field.candidates, strict=True)]
        members = {each.recipe.name: Member(self._pinned(each), weight) for weight, each in kept if weight}
        smooths = self.may_smooth and helps is not False and not stopped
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
            self.clock.elapsed,
            "interrupted" if self.lanes.interrupted else self.planner.ending,
        )
        return ensemble

    def _pinned(self, candidate: Candidate) -> Recipe:
        """The recipe that trains this very model, with nothing left to choose. Its seed counts from the ensemble's."""
        predictor = candidate.fitted.predictor
        seed = (candidate.recipe.training.seed - self.recipe.training.seed) % SEEDS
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
            for recipe, error in self.planner.failures
        )
        return best_first([*entries, *failed])
