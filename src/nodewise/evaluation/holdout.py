"""Fits the model that a user keeps, with an honest score for it."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nodewise import metrics
from nodewise.dataset import UNLABELLED, Dataset, Split
from nodewise.evaluation import splits
from nodewise.evaluation.trainer import Trainer
from nodewise.pipeline.predictor import Predictor

MIN_LABELS_TO_SCORE = 10
MIN_LABELS_TO_HOLD_OUT = 500  # With fewer, a test share of 15% gives an interval wider than ±10 points.
MIN_MINORITY_TO_HOLD_OUT = 100  # Labels outside the commonest class.
FOLDS = 5
_UNSCORED_EPOCHS = 200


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


def fit(trainer: Trainer, shares: splits.Shares | None) -> Outcome:
    """With the data's own split, test labels stay unknown. Otherwise the final model trains on every label."""
    trainer.warn_of_unused_edges()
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
    predictor = trainer.fit(split, "Training")
    fits = [HeldOutFit(split, predictor, trainer.predict(predictor, split, split.test))] if len(split.test) else []
    score = _score(trainer, fits, "the data's test split")
    return Outcome(predictor, replace(data, labels=labels, splits=()), fits, score)


def _fit_all_labels(trainer: Trainer, shares: splits.Shares | None) -> Outcome:
    data, settings = trainer.data, trainer.recipe.training
    labelled = data.labelled
    splits.check_classes(data, labelled)
    parts, method = _scoring_splits(data, shares, settings.seed)
    seconds, fits = settings.seconds / (len(parts) + 1), []
    for number, split in enumerate(parts, 1):
        predictor = trainer.fit(split, "Scoring" + f", fold {number} of {FOLDS}" * (len(parts) > 1), seconds=seconds)
        fits.append(HeldOutFit(split, predictor, trainer.predict(predictor, split, split.test)))
    # No label is left to validate on, so the final fit stops where the scored ones did best.
    best_epochs = [each.predictor.history.best_epoch for each in fits] or [min(settings.epochs, _UNSCORED_EPOCHS)]
    everything = Split(labelled, labelled[:0], labelled[:0])
    epochs, choices = round(np.mean(best_epochs)), fits[0].predictor.choices if fits else None
    limits: dict[str, Any] = {"epochs": epochs, "seconds": seconds} if trainer.recipe.trains else {}
    final = trainer.fit(everything, "Training on all labels", choices, **limits)
    final.recipe = trainer.recipe
    if fits:
        final.history = fits[0].predictor.history
    return Outcome(final, replace(data, splits=()), fits, _score(trainer, fits, method))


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
    probabilities = np.concatenate([each.probabilities for each in fits])
    trained_on = np.unique(np.concatenate([each.split.train for each in fits]))
    shares = data.labels_of(trained_on).indicators(len(data.classes)).mean(0)
    baseline = metrics.score(metric, labels, np.broadcast_to(shares, probabilities.shape))
    interval = metrics.score_interval(metric, labels, probabilities)
    if metric == "average_precision" and not data.multilabel and len(data.classes) == 2:
        method += f"; it ranks the rarer class, '{data.classes[metrics.rarer_class(labels)]}'"
    return Score(metric, metrics.score(metric, labels, probabilities), *interval, baseline, len(labels), method)
