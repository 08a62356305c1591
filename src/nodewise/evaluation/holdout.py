"""Fits the model that a user keeps, with an honest score for it."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from nodewise import metrics
from nodewise.dataset import UNLABELLED, Dataset, Split
from nodewise.evaluation import splits
from nodewise.evaluation.trainer import Trainer
from nodewise.pipeline import Job, Predictor
from nodewise.pipeline.lanes import lane_count
from nodewise.recipes import Recipe
from nodewise.search import Budget, Leaderboard, SearchedEnsemble, leaderboard_of, pool

MIN_LABELS_TO_SCORE = 10
MIN_LABELS_TO_HOLD_OUT = 500  # With fewer, a test share of 15% gives an interval wider than ±10 points.
MIN_MINORITY_TO_HOLD_OUT = 100  # Labels outside the commonest class.
FOLDS = 5
_UNSCORED_EPOCHS = 200
_GRACE = 0.06  # Of the time budget: how late the last fit may end.


@dataclass(frozen=True)
class Score:
    """How well the recipe did on labelled nodes that it had not seen."""

    metric: str
    value: float
    low: float
    high: float
    """The 95% interval."""
    baseline: float
    """The score of giving every node the training labels' class shares: for accuracy, the commonest class."""
    nodes: int
    method: str

    def __str__(self) -> str:
        return (
            f"Held-out {self.metric}: {self.value:.1%} (95% interval {self.low:.1%} to {self.high:.1%}; "
            f"{self.nodes:,} nodes, {self.method}). The majority-class baseline scores {self.baseline:.1%}."
        )


@dataclass(frozen=True, eq=False)
class HeldOutFit:
    """One fit, and its probabilities for the test nodes of its split."""

    split: Split
    predictor: Predictor
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class Outcome:
    predictor: Predictor
    known: Dataset
    """The data with only the labels that predictions may use."""
    fits: list[HeldOutFit]
    score: Score | None
    leaderboard: Leaderboard | None = None


def fit(trainer: Trainer, shares: splits.Shares | None) -> Outcome:
    """With the data's own split, test labels stay unknown. Otherwise the final model trains on every label."""
    trainer.announce()
    return (
        _fit_given_split(trainer)
        if trainer.data.reserves_test_labels and not shares
        else _fit_all_labels(trainer, shares)
    )


def _fit_given_split(trainer: Trainer) -> Outcome:
    data = trainer.data
    split = splits.with_validation(data, data.splits[0], trainer.recipe.training.seed)
    splits.check_classes(data, np.union1d(split.train, split.valid))
    labels = data.labels.copy()
    labels[split.test] = UNLABELLED
    predictor = trainer.fit(split, "Training", Budget(_seconds(trainer)))
    _keep_recipe(predictor, trainer.recipe)
    fits = [HeldOutFit(split, predictor, trainer.predict(predictor, split, split.test))] if len(split.test) else []
    score = _score(trainer, fits, "the data's test split")
    return Outcome(predictor, replace(data, labels=labels, splits=()), fits, score, leaderboard_of(predictor))


def _fit_all_labels(trainer: Trainer, shares: splits.Shares | None) -> Outcome:
    data = trainer.data
    splits.check_classes(data, data.labelled)
    parts, method = _scoring_splits(data, shares, trainer.recipe.training.seed)
    if trainer.recipe.searches and parts:
        final, fits, leaderboard = _search_and_refit(trainer, parts)
    else:
        (final, fits), leaderboard = _train_and_refit(trainer, parts), None
    if fits:
        final.history = fits[0].predictor.history
    method += f", stopped after {len(fits)} of the folds" * (len(fits) < len(parts))
    return Outcome(final, replace(data, splits=()), fits, _score(trainer, fits, method), leaderboard)


def _train_and_refit(trainer: Trainer, parts: list[Split]) -> tuple[Predictor, list[HeldOutFit]]:
    """No label is left to validate on, so the final fit stops where the scored ones did best."""
    recipe, seconds = trainer.recipe, trainer.recipe.training.seconds / (len(parts) + 1)
    fits = [_held_out_fit(trainer, parts, index, seconds=seconds) for index in range(len(parts))]
    if fits:
        settled, choices = fits[0].predictor.settled([each.predictor for each in fits])
    else:
        epochs = min(recipe.training.epochs, _UNSCORED_EPOCHS)
        settled, choices = recipe.set_usable({"training": {"epochs": epochs, "seconds": seconds}}), {}
    final = _fit_everything(trainer, settled, Job(choices=choices))
    _keep_recipe(final, recipe)
    return final, fits


def _search_and_refit(trainer: Trainer, parts: list[Split]) -> tuple[Predictor, list[HeldOutFit], Leaderboard]:
    """Each scoring split gets a search of its own, since its test labels may not reach a choice.

    If this is interrupted, or the last fit runs out of time, the first search's ensemble is kept as it is.
    """
    end, fits = time.time() + _seconds(trainer), list[HeldOutFit]()
    try:
        for index in range(len(parts)):
            shares = 1 if len(parts) == 1 else len(parts) - index + 1
            fits.append(_held_out_fit(trainer, parts, index, Budget((end - time.time()) / shares, len(parts) == 1)))
        searches = [cast(SearchedEnsemble, each.predictor) for each in fits]
        recipe, leaderboard, choices = searches[0].recipe, searches[0].leaderboard, searches[0].choices
        if len(searches) > 1:
            lanes = lane_count(trainer.data.task(parts[0]), trainer.memory)
            (recipe, leaderboard), choices = pool(searches, end - time.time(), lanes), {}
        job = Job(choices=choices, deadline=end + _GRACE * trainer.seconds)
        return _fit_everything(trainer, recipe, job), fits, leaderboard
    except (KeyboardInterrupt, TimeoutError) as cause:
        if not fits:
            raise
        logging.getLogger("nodewise").warning(
            f"{'Out of time' if isinstance(cause, TimeoutError) else 'Interrupted'}: keeping the best model so far, "
            f"which trained on {len(parts[0].train):,} of the labels. To use all, fit again with its recipe.toml."
        )
        return fits[0].predictor, fits, cast(SearchedEnsemble, fits[0].predictor).leaderboard


def _keep_recipe(predictor: Predictor, given: Recipe) -> None:
    """Give the model the recipe that would train it again: the given one, with any sampler that the plan chose."""
    if not given.searches:
        predictor.recipe = replace(given, sampler=predictor.recipe.sampler)


def _seconds(trainer: Trainer) -> float:
    """A search keeps at least half of its budget, however long the data took to read."""
    return max(trainer.seconds - trainer.overhead, trainer.seconds / 2)


def _held_out_fit(
    trainer: Trainer, parts: list[Split], index: int, budget: Budget | None = None, **training: Any
) -> HeldOutFit:
    title = ("Searching" if budget else "Scoring") + f", fold {index + 1} of {len(parts)}" * (len(parts) > 1)
    predictor = trainer.fit(parts[index], title, budget, **training)
    return HeldOutFit(parts[index], predictor, trainer.predict(predictor, parts[index], parts[index].test))


def _fit_everything(trainer: Trainer, recipe: Recipe, job: Job) -> Predictor:
    labelled = trainer.data.labelled
    everything = Split(labelled, labelled[:0], labelled[:0])
    return replace(trainer, recipe=recipe).fit(everything, "Training on all labels", job=job)


def _scoring_splits(data: Dataset, shares: splits.Shares | None, seed: int) -> tuple[list[Split], str]:
    labelled = data.labelled
    if data.splits and not shares:
        return [splits.with_validation(data, data.splits[0], seed)], "the newest by time"
    minority = len(labelled) - (0 if data.multilabel else np.bincount(data.labels[labelled]).max())
    if shares or (len(labelled) >= MIN_LABELS_TO_HOLD_OUT and minority >= MIN_MINORITY_TO_HOLD_OUT):
        return [splits.random_split(data, shares or splits.DEFAULT_SHARES, seed, stratified=True)], "a stratified share"
    folds = splits.folds(data, labelled, FOLDS, seed) if len(labelled) >= MIN_LABELS_TO_SCORE else []
    return folds, f"{FOLDS}-fold cross-validation"


def _score(trainer: Trainer, fits: list[HeldOutFit], method: str) -> Score | None:
    data, metric = trainer.data, trainer.metric
    labels = data.labels[np.concatenate([each.split.test for each in fits])] if fits else data.labels[:0]
    if not metrics.can_score(metric, labels):
        logging.getLogger("nodewise").warning(
            "This model is unscored: there are too few labels to test it on, so its predictions may be poor. "
            f"A score takes {MIN_LABELS_TO_SCORE} labelled nodes or a split with test nodes; a ranking, two classes."
        )
        return None
    probabilities = np.concatenate([each.predictor.for_scoring(metric, each.probabilities) for each in fits])
    trained_on = np.unique(np.concatenate([each.split.train for each in fits]))
    shares = data.labels_of(trained_on).indicators(len(data.classes)).mean(0)
    baseline = metrics.score(metric, labels, np.broadcast_to(shares, probabilities.shape))
    interval = metrics.score_interval(metric, labels, probabilities)
    if metric == "average_precision" and not data.multilabel and len(data.classes) == 2:
        method += f"; it ranks the rarer class, '{data.classes[metrics.rarer_class(labels)]}'"
    return Score(metric, metrics.score(metric, labels, probabilities), *interval, baseline, len(labels), method)
