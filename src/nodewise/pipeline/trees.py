"""Boosted trees (LightGBM) on a node's own columns and on what its neighbourhood looks like."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import nn

from nodewise import metrics
from nodewise.dataset import Labels, Matrix, Task
from nodewise.features import neighbourhood
from nodewise.graph import Graph
from nodewise.pipeline import calibration, memory
from nodewise.pipeline.predictor import Job, TrainedPredictor, under
from nodewise.pipeline.preparation import Preparation, shared
from nodewise.recipes import Recipe
from nodewise.training import Epoch, History

if TYPE_CHECKING:
    import lightgbm

AGGREGATED_COLUMNS = 32  # Wider features are compressed to this many before they are aggregated.

_PREPARATION = "preparation."
_BINS = 63
_MIN_CURVATURE = 1e-6


def table_width(recipe: Recipe, graph: Graph, columns: int, classes: int) -> int:
    """About how many columns the neighbourhood adds."""
    hops, directions = recipe.trees.hops, len(graph.directions)
    by_label = recipe.trees.labels * classes * (3 * directions + 2)
    return hops and (min(columns, AGGREGATED_COLUMNS) + 4) * directions * (6 + hops) + by_label


class TreePredictor(TrainedPredictor):
    """An epoch is one round of boosting."""

    def fit(self, task: Task, job: Job) -> None:
        import lightgbm

        width = table_width(self.recipe, task.graph, task.features.shape[1], task.num_classes)
        memory.check(memory.table_bytes(task.graph, task.features, width), job.memory)
        self.preparation, self.multilabel = Preparation(self.recipe), task.train.multilabel
        truth = task.train.indicators(task.num_classes)
        self.prior = calibration.to_logits(calibration.class_shares(truth)[None], self.multilabel)[0]
        nodes = np.concatenate([task.train.nodes, task.valid.nodes])
        rows = self._rows(task.graph, task.features, task.train, nodes)
        parameters = self._parameters()
        table = lightgbm.Dataset(rows[: len(truth)], np.zeros(len(truth)), params=parameters)
        booster = lightgbm.Booster(parameters, table)
        if len(task.valid):
            booster.add_valid(
                table.create_valid(rows[len(truth) :], np.zeros(len(task.valid)), params=parameters), "valid"
            )
        self.history, rounds = self._boost(booster, task, job)
        self.booster = lightgbm.Booster(model_str=booster.model_to_string(rounds))
        self._tune_correction(task, job)

    @property
    def _outputs(self) -> int:
        """Of two classes, only the second needs a logit."""
        return len(self.prior) - (len(self.prior) == 2 and not self.multilabel)

    def _parameters(self) -> dict[str, Any]:
        trees, training = self.recipe.trees, self.recipe.training
        return {
            "objective": "none",
            "metric": "none",
            "num_class": self._outputs,
            "learning_rate": training.learning_rate,
            "lambda_l2": training.weight_decay,
            "num_leaves": trees.leaves,
            "min_data_in_leaf": trees.leaf_size,
            "feature_fraction": 1 - trees.column_dropout,
            "bagging_fraction": 1 - trees.row_dropout,
            "bagging_freq": 1,
            "extra_trees": trees.random_splits,
            "max_bin": _BINS,
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "seed": training.seed,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        }

    def _boost(self, booster: lightgbm.Booster, task: Task, job: Job) -> tuple[History, int]:
        """The history, and LightGBM's count of rounds at the best epoch: it drops a round that finds no split."""
        history, settings, losses, rounds = History(), self.recipe.training, [], []
        truth = task.train.indicators(task.num_classes)

        # With a loss of our own, one booster serves two classes, many classes and many labels alike.
        def slopes(raw: np.ndarray, _: Any) -> tuple[np.ndarray, np.ndarray]:
            predicted = self._activate(raw)
            losses.append(metrics.log_loss(task.train.values, predicted))
            curvature = np.maximum(predicted * (1 - predicted), _MIN_CURVATURE)
            return tuple(each[:, -self._outputs :].reshape(raw.shape) for each in (predicted - truth, curvature))

        while not history.finished(settings):
            started = time.perf_counter()
            booster.update(fobj=slopes)
            rounds.append(booster.current_iteration())
            due = len(task.valid) and history.validation_is_due(settings)
            figures = self._validate(booster, task) if due else ()
            epoch = Epoch(len(history.epochs) + 1, settings.epochs, losses.pop(), *figures)
            history.record(epoch, settings, validates=bool(len(task.valid)))
            history.seconds += time.perf_counter() - started
            if job.progress:
                job.progress(epoch)
            if job.stop and job.stop(history):
                break
        return history, rounds[history.best_epoch - 1]

    def _validate(self, booster: lightgbm.Booster, task: Task) -> tuple[float, float]:
        metric, labels = self.tuning_metric(task), task.valid.values

        def figures(raw: np.ndarray, _: Any) -> list[tuple[str, float, bool]]:
            predicted = self._activate(raw)
            loss, score = metrics.log_loss(labels, predicted), metrics.score(metric, labels, predicted)
            return [("loss", loss, False), (metric, score, True)]

        loss, score = (result[2] for result in booster.eval_valid(figures))
        return loss, score

    def _activate(self, raw: np.ndarray) -> np.ndarray:
        logits = np.tile(self.prior, (len(raw), 1))
        logits[:, -self._outputs :] += raw.reshape(len(raw), -1)
        return calibration.from_logits(logits, self.multilabel)

    def _rows(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> Any:
        trees, preparation = self.recipe.trees, self.preparation
        blocks = [preparation.inputs(graph, features).features[nodes]]
        if trees.hops:
            columns = shared(graph, neighbourhood.structure_features)
            blocks.append(columns[nodes])
            if self.recipe.features.own:
                own = preparation.narrow(features, AGGREGATED_COLUMNS)
                columns = np.hstack([own, columns])
                blocks += [own[nodes]] * (own.shape[1] < features.shape[1] and not self.recipe.features.components)
            blocks += [block[nodes] for block in neighbourhood.neighbour_aggregates(graph, columns, trees.hops)]
        if trees.hops and trees.labels:
            blocks.append(neighbourhood.label_features(graph, known, len(self.prior), nodes, trees.hops))
        if sp.issparse(blocks[0]):
            return sp.hstack(list(map(sp.csr_matrix, blocks)), format="csr", dtype=np.float32)
        return np.hstack(blocks, dtype=np.float32)

    def _uncorrected(self, graph: Graph, features: Matrix, known: Labels, nodes: np.ndarray) -> np.ndarray:
        rows = self._rows(graph, features, known, nodes)
        raw = self.booster.predict(rows, raw_score=True, num_threads=torch.get_num_threads())
        return self._activate(np.asarray(raw)).astype(np.float32)

    @property
    def parameters(self) -> int:
        """The number of leaves."""
        return sum(tree["num_leaves"] for tree in self.booster.dump_model()["tree_info"])

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays = {_PREPARATION + name: value for name, value in self.preparation.fitted.items()}
        trees = np.frombuffer(self.booster.model_to_string().encode(), np.uint8)
        return {"multilabel": self.multilabel}, arrays | {"trees": trees, "prior": self.prior}

    def restore(self, record: dict[str, Any], arrays: dict[str, np.ndarray], module: nn.Module | None) -> None:
        import lightgbm

        self.multilabel, self.prior = record["multilabel"], arrays["prior"]
        self.preparation = Preparation(self.recipe, under(_PREPARATION, arrays))
        self.booster = lightgbm.Booster(model_str=arrays["trees"].tobytes().decode())
