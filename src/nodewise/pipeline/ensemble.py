"""Several fitted recipes as one: a weighted mean of their logits, smoothed if that wins, and calibrated."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
from torch import nn

from nodewise import metrics, propagation
from nodewise.dataset import Labels, Matrix, Task
from nodewise.errors import InputError
from nodewise.graph import Graph
from nodewise.pipeline import calibration
from nodewise.pipeline.kinds import make_member
from nodewise.pipeline.lanes import Fitted, Lanes, Order
from nodewise.pipeline.predictor import Job, Predictor, under, warn_of_untuned_correction
from nodewise.recipes import Member, Recipe
from nodewise.recipes.settings import SEEDS
from nodewise.training import History

_CLEAR_GAIN = 2.0  # Standard errors. Tuning tries some thirty settings, so a smaller gain is likely chance.


@dataclass(frozen=True)
class Until:
    """Stops a fit at a time of `time.time`."""

    deadline: float

    def __call__(self, _: History) -> bool:
        return time.time() >= self.deadline


def _whole(order: Order, result: Fitted | Exception | None, number: int) -> Predictor:
    if isinstance(result, InputError):
        raise InputError(f"Member {number}, {order.recipe.name}: {result}") from result
    if isinstance(result, Exception):
        raise result
    if result is None or result.cut_short:
        raise TimeoutError
    return result.predictor


class EnsemblePredictor(Predictor):
    valid: np.ndarray
    """The validation nodes' probabilities, after a fit that tuned on them."""

    def fit(self, task: Task, job: Job) -> None:
        """If `job.deadline` comes first, it raises TimeoutError."""
        choices = job.choices.get("members") or [{}] * len(self.recipe.members)
        results: dict[Order, Fitted | Exception] = {}
        with Lanes(task, job.memory, job.progress) as lanes:
            seconds = self.recipe.training.seconds / math.ceil(len(choices) / lanes.count)
            recipes = (self._member_recipe(member, task, seconds) for member in self.recipe.members)
            orders = [Order(recipe, Until(job.deadline), each) for recipe, each in zip(recipes, choices, strict=True)]
            lanes.run((order for order in orders if time.time() < job.deadline), results.__setitem__)
            if lanes.interrupted:
                raise KeyboardInterrupt
            members = [_whole(order, results.get(order), number) for number, order in enumerate(orders, 1)]
            self.assemble(members, task, job.choices)

    def _member_recipe(self, member: Member, task: Task, seconds: float) -> Recipe:
        """The ensemble's seed is added to the member's. Its metric, and its precision if it sets one, rule."""
        own, common = member.recipe.training, self.recipe.training
        training = {
            "seed": (common.seed + own.seed) % SEEDS,
            "metric": metrics.resolve_metric(common.metric, task.train.values),
            "precision": own.precision if common.precision == "auto" else common.precision,
            "seconds": min(filter(None, (seconds, own.seconds)), default=0),
        }
        return member.recipe.set_usable({"training": training})

    def assemble(self, members: Sequence[Predictor], task: Task, choices: dict[str, Any]) -> None:
        """Take fitted members, in the recipe's order, and choose the rest on the validation labels if there are any."""
        self.members, self.multilabel, settings = list(members), task.train.multilabel, self.recipe.ensemble
        self.shares = calibration.class_shares(task.train.indicators(task.num_classes))
        self.choices = {"temperature": settings.temperature, "balance": settings.balance} | choices
        self.choices.pop("members", None)
        heaviest_first = [self.members[index] for index in np.argsort(-self.weights, kind="stable")]
        self.history = next((each.history for each in heaviest_first if each.history.epochs), History())
        self.precision = min(each.precision for each in self.members)  # bfloat16, if any member used it.
        smooths = self.recipe.correct_and_smooth.enabled
        if len(task.valid) and (settings.tune or smooths):
            self._choose(task)
        elif smooths and not choices:
            warn_of_untuned_correction()

    def _choose(self, task: Task) -> None:
        labels, rows = task.valid.values, task.valid.nodes
        metric = metrics.resolve_metric(self.recipe.training.metric, task.train.values)
        logits = self._pooled(task.graph, task.features, task.train, np.arange(task.graph.num_nodes))
        if self.recipe.correct_and_smooth.enabled:
            logits = self._choose_smoothing(task, logits)
        if not self.recipe.ensemble.tune:
            return
        shifted = calibration.shares_differ(task.train.values, labels)
        self.choices["temperature"], offsets = calibration.fit_calibration(logits[rows], labels, shifted)
        if shifted:
            self.choices["offsets"] = offsets.tolist()
        calibrated = self._calibrated(logits)
        self.valid = calibrated[rows]
        unseen = np.delete(calibrated, task.train.nodes, 0)
        self.choices["balance"] = calibration.choose_balance(metric, unseen, self.valid, labels, self.shares)

    def _choose_smoothing(self, task: Task, logits: np.ndarray) -> np.ndarray:
        """Correct & Smooth is kept only if it raises the score, and clearly lowers the Brier score as well."""
        labels, rows, metric = task.valid.values, task.valid.nodes, self.tuning_metric(task)
        temperature = calibration.fit_temperature(logits[rows], labels)
        base = calibration.from_logits(logits / temperature, self.multilabel)
        settings = propagation.tune_correct_and_smooth(task.graph, base, task.train, task.valid, metric)
        smoothing = {"temperature": temperature, "settings": asdict(settings)}
        smoothed = self._smoothed(task.graph, logits, task.train, smoothing)
        before, after = (
            calibration.squared_errors(each / calibration.fit_temperature(each, labels), labels)
            for each in (logits[rows], smoothed[rows])
        )
        if not (settings.correct or settings.smooth) or metrics.standard_errors(before - after) < _CLEAR_GAIN:
            return logits
        self.choices["smoothing"] = smoothing
        return smoothed

    @property
    def weights(self) -> np.ndarray:
        weights = np.array([member.weight for member in self.recipe.members], np.float64)
        return weights / weights.sum()

    def _pooled(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        total = np.zeros((len(nodes), len(self.shares)))
        for weight, member in zip(self.weights, self.members, strict=True):
            total += weight * calibration.to_logits(
                member.probabilities(graph, features, known, nodes), self.multilabel
            )
        return total

    def _smoothed(self, graph: Graph, logits: np.ndarray, known: Labels, smoothing: dict[str, Any]) -> np.ndarray:
        base = calibration.from_logits(logits / smoothing["temperature"], self.multilabel)
        settings = propagation.CorrectAndSmooth(**smoothing["settings"])
        smoothed = propagation.correct_and_smooth(graph, base, known.nodes, known.values, settings)
        return calibration.to_logits(smoothed, self.multilabel)

    def _calibrated(self, logits: np.ndarray) -> np.ndarray:
        moved = logits / self.choices["temperature"] + self.choices.get("offsets", 0)
        return calibration.from_logits(moved, self.multilabel).astype(np.float32)

    def probabilities(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        if "smoothing" not in self.choices:
            return self._calibrated(self._pooled(graph, features, known, nodes))
        logits = self._pooled(graph, features, known, np.arange(graph.num_nodes))
        return self._calibrated(self._smoothed(graph, logits, known, self.choices["smoothing"])[nodes])

    def for_deciding(self, probabilities: np.ndarray) -> np.ndarray:
        return metrics.favour_rare(probabilities, self.shares, self.choices["balance"], self.multilabel)

    def settled(self, fits: Sequence[Self]) -> tuple[Recipe, dict[str, Any]]:
        settled = [member.settled([fit.members[index] for fit in fits]) for index, member in enumerate(self.members)]
        members = (
            replace(member, recipe=member.recipe.set_usable({"training.epochs": recipe.training.epochs}))
            for member, (recipe, _) in zip(self.recipe.members, settled, strict=True)
        )
        choices = self.choices | {"members": [each for _, each in settled]}
        if len(fits) > 1 and self.recipe.ensemble.tune and not choices.keys() & {"smoothing", "offsets"}:
            choices |= {key: float(np.median([fit.choices[key] for fit in fits])) for key in ("temperature", "balance")}
        return self.recipe.with_members(members), choices

    @property
    def parameters(self) -> int:
        return sum(member.parameters for member in self.members)

    @property
    def reach(self) -> int | None:
        reaches = [member.reach for member in self.members]
        return None if None in reaches or "smoothing" in self.choices else max(filter(None, reaches), default=0)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        packed = [member.pack() for member in self.members]
        arrays = {f"{index}.{name}": array for index, (_, own) in enumerate(packed) for name, array in own.items()}
        records = [record for record, _ in packed]
        return {"multilabel": self.multilabel, "members": records}, arrays | {"shares": self.shares}

    def restore(self, record: dict[str, Any], arrays: dict[str, np.ndarray], module: nn.Module | None) -> None:
        self.multilabel, self.shares = record["multilabel"], arrays["shares"]
        self.members = [
            make_member(Recipe.from_dict(each["recipe"])).unpack(each, under(f"{index}.", arrays))
            for index, each in enumerate(record["members"])
        ]
