"""Where a model is right and wrong: its held-out predictions as aggregates, which name no node."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nodewise import metrics
from nodewise.dataset import Dataset, Labels, Split
from nodewise.diagnostics.homophily import MATRIX_CLASSES
from nodewise.diagnostics.structure import degree_histogram, marked_neighbours
from nodewise.evaluation.holdout import Outcome
from nodewise.graph import Graph

FEW_NODES = 30  # With fewer, a share's 95% interval can be wider than ±17 points.
_LISTED_CLASSES = 10


@dataclass(frozen=True)
class Share:
    """A fraction with Wilson's 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, successes: float, trials: int) -> Share:
        value, (low, high) = successes / trials, metrics.proportion_interval(successes, trials)
        return cls(value, min(low, value), max(high, value))


@dataclass(frozen=True)
class ClassScore:
    """Counts among the held-out nodes. A score that would divide by zero is None."""

    name: Any
    held_out: int
    predicted: int
    right: int

    @property
    def few(self) -> bool:
        return self.held_out < FEW_NODES

    @property
    def precision(self) -> Share | None:
        return Share.of(self.right, self.predicted) if self.predicted else None

    @property
    def recall(self) -> Share | None:
        return Share.of(self.right, self.held_out) if self.held_out else None

    @property
    def f1(self) -> Share | None:
        """F1 is 2J / (1 + J), and the Jaccard index J is a plain proportion, whose interval carries over."""
        if not (either := self.held_out + self.predicted - self.right):
            return None
        return Share(*(2 * each / (1 + each) for each in vars(Share.of(self.right, either)).values()))


@dataclass(frozen=True)
class Group:
    """The held-out nodes that have from `low` to `high` neighbours of some kind."""

    low: int
    high: int
    nodes: int
    right: float
    """A multi-label node counts as the Jaccard overlap of its predicted and true labels."""

    @property
    def accuracy(self) -> Share:
        return Share.of(self.right, self.nodes)


@dataclass(frozen=True)
class Breakdown:
    classes: tuple[ClassScore, ...]
    confusion_classes: tuple[int, ...]
    """The numbers of the rows and columns of `confusion`: the largest classes, and none for multi-label data."""
    confusion: tuple[tuple[int, ...], ...]
    """Row a, column b counts the class-a nodes that were predicted as b."""
    by_degree: tuple[Group, ...]
    by_labelled_neighbours: tuple[Group, ...]
    """It counts the neighbours that the scored fit trained on."""
    refitted: bool
    """Whether the model that is kept was trained again, on every label."""

    @property
    def confused(self) -> list[ClassScore]:
        """The class of each row of `confusion`."""
        return [self.classes[number] for number in self.confusion_classes]

    @property
    def recalls(self) -> str:
        """A line for each class that was held out or, of many, for those that were found least."""
        scored = sorted(((each.recall, each) for each in self.classes if each.recall), key=lambda pair: pair[0].value)
        lines = [
            f"  {each.name}: {recall.value:.0%} ({recall.low:.0%} to {recall.high:.0%}) of {each.held_out:,}"
            + ", too few for more than a rough score" * each.few
            for recall, each in scored[:_LISTED_CLASSES]
        ]
        which = "each class" if len(lines) == len(scored) else f"the {len(lines)} classes that were found least"
        return "\n".join([f"Recall of {which}, with 95% intervals:", *lines])

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Breakdown:
        return cls(
            tuple(ClassScore(**each) for each in saved["classes"]),
            tuple(saved["confusion_classes"]),
            tuple(map(tuple, saved["confusion"])),
            tuple(Group(**each) for each in saved["by_degree"]),
            tuple(Group(**each) for each in saved["by_labelled_neighbours"]),
            saved["refitted"],
        )


def break_down(data: Dataset, outcome: Outcome) -> Breakdown | None:
    """Pools the outcome's held-out fits; None if it is unscored. `data` must hold their test labels."""
    if not (fits := outcome.fits) or outcome.score is None:
        return None
    graph, nodes = data.graph.undirected, np.concatenate([fit.split.test for fit in fits])
    decisions = np.concatenate([fit.predictor.decide(fit.probabilities, data.multilabel) for fit in fits])
    truth, predicted = (Labels(nodes, each).memberships(len(data.classes)) for each in (data.labels[nodes], decisions))
    both = truth * predicted
    shared, either = both.sum(axis=1), (truth + predicted - both).sum(axis=1)
    credit = np.where(either > 0, shared / either.clip(1), 1)
    sizes = truth.sum(axis=0)
    shown = np.sort(np.argsort(-sizes, kind="stable")[: 0 if data.multilabel else MATRIX_CLASSES])
    counts = sizes.tolist(), predicted.sum(axis=0).tolist(), both.sum(axis=0).tolist()
    return Breakdown(
        classes=tuple(map(ClassScore, data.classes, *counts)),
        confusion_classes=tuple(shown.tolist()),
        confusion=tuple(map(tuple, (truth[:, shown].T @ predicted[:, shown]).toarray().tolist())),
        by_degree=_groups(np.diff(graph.indptr)[nodes], credit),
        by_labelled_neighbours=_groups(np.concatenate([_trained_neighbours(graph, fit.split) for fit in fits]), credit),
        refitted=outcome.predictor is not fits[0].predictor,
    )


def _trained_neighbours(graph: Graph, split: Split) -> np.ndarray:
    """For each test node, how many of its neighbours are training nodes."""
    marks = Labels(split.train, np.zeros(len(split.train), np.int8))
    return marked_neighbours(graph, marks.as_rows(graph.num_nodes, 1), split.test)[:, 0]


def _groups(neighbours: np.ndarray, credit: np.ndarray) -> tuple[Group, ...]:
    bins = [each for each in degree_histogram(neighbours) if each.nodes]
    rights = np.bincount(np.searchsorted([each.high for each in bins], neighbours), credit).tolist()
    return tuple(Group(each.low, each.high, each.nodes, right) for each, right in zip(bins, rights, strict=True))
