"""The candidates that have finished, and the ensemble that they make so far."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from nodewise import metrics
from nodewise.dataset import Task
from nodewise.pipeline import calibration
from nodewise.pipeline.lanes import Fitted
from nodewise.recipes import Recipe
from nodewise.search import selection

_MORE_LABELS = 1.3
_MOST_CELLS = 2**18  # Of validation nodes × classes. More would slow each choice, and hardly change it.
_WORTHWHILE_SHARE, _WORTHWHILE_NODES = 0.002, 0.5  # Of the Brier score: a smaller gain is noise.


@dataclass(frozen=True, eq=False)
class Candidate:
    family: str
    fitted: Fitted
    note: str
    score: float
    temperature: float
    logits: np.ndarray
    """Calibrated, for a sample of the validation nodes."""
    loss: float
    """Their mean Brier score."""

    @property
    def recipe(self) -> Recipe:
        return self.fitted.predictor.recipe

    @property
    def refit_seconds(self) -> float:
        """A refit stops at the best epoch. It has more labels, which makes trees slower."""
        history = self.fitted.predictor.history
        seconds = self.fitted.seconds - history.seconds * (1 - history.best_epoch / max(1, len(history.epochs)))
        return seconds * (_MORE_LABELS if self.recipe.model.kind == "trees" else 1)


class Field:
    def __init__(self, task: Task, metric: str) -> None:
        self.task, self.metric = task, metric
        self.candidates: list[Candidate] = []
        self.weights = np.zeros(0)
        self.stale = 0
        """How many candidates have come since one improved the ensemble."""
        count = min(len(task.valid), max(1, _MOST_CELLS // task.num_classes))
        self._rows = np.sort(np.random.default_rng(0).permutation(len(task.valid))[:count])
        self._labels = task.valid.values[self._rows]
        self._offsets = calibration.shares_differ(task.train.values, task.valid.values)
        self._loss_to_beat = np.inf

    @property
    def best_score(self) -> float:
        return max((each.score for each in self.candidates), default=0.0)

    @property
    def members(self) -> list[Candidate]:
        return list(compress(self.candidates, self.weights))

    def add(self, family: str, fitted: Fitted, note: str) -> Candidate:
        logits = calibration.to_logits(fitted.valid[self._rows], self.task.valid.multilabel)
        temperature = calibration.fit_temperature(logits, self._labels)
        logits = (logits / temperature).astype(np.float32)
        loss = float(calibration.squared_errors(logits, self._labels).mean())
        score = metrics.score(self.metric, self.task.valid.values, fitted.valid)
        self.candidates.append(Candidate(family, fitted, note, score, temperature, logits, loss))
        blend = self._blend(np.ones(len(self.candidates), bool))
        total, self.weights, self.stale = blend.errors.sum(), blend.weights, self.stale + 1
        if total < self._loss_to_beat:
            self._loss_to_beat, self.stale = total - max(_WORTHWHILE_SHARE * total, _WORTHWHILE_NODES), 0
        return self.candidates[-1]

    def _blend(self, allowed: np.ndarray) -> selection.Blend:
        chosen = list(compress(self.candidates, allowed))
        logits, losses = [each.logits for each in chosen], [each.loss for each in chosen]
        blend, weights = selection.blend(logits, losses, self._labels, self._offsets), np.zeros(len(allowed))
        weights[allowed] = blend.weights
        return selection.Blend(weights, blend.errors)

    def settle(self, doubted: bool, affordable: Callable[[list[Candidate]], bool]) -> bool | None:
        """Fix the weights, and say whether the graph helps. Members go, the least useful first, until `affordable`."""
        uses_graph = np.array([each.recipe.reads_edges for each in self.candidates])
        allowed, helps = np.ones(len(uses_graph), bool), None
        if uses_graph.any() and not uses_graph.all():
            contenders = (self.weights > 0) | (self._blend(~uses_graph).weights > 0)
            logits = [each.logits for each in compress(self.candidates, contenders)]
            helps = bool(uses_graph[contenders].any()) and selection.graph_helps(
                logits, uses_graph[contenders], self._labels, self._offsets, doubted
            )
            allowed = ~uses_graph if helps is False else allowed
        self.weights = self._blend(allowed).weights
        while len(self.members) > 1 and not affordable(self.members):
            allowed = self.weights > 0
            allowed[np.where(allowed, self.weights, np.inf).argmin()] = False
            self.weights = self._blend(allowed).weights
        return helps
