"""The fitted model that users hold."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import nn

from nodewise import diagnostics, io, ranks, report
from nodewise.dataset import Dataset
from nodewise.errors import InputError
from nodewise.evaluation.breakdown import Breakdown
from nodewise.evaluation.holdout import Score
from nodewise.io import destinations, output
from nodewise.pipeline import changes, export, resources, store
from nodewise.pipeline.predictor import Predictor
from nodewise.pipeline.table import FIRST_COLUMNS, prediction_tables
from nodewise.recipes import Recipe
from nodewise.search import Leaderboard

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted recipe, with the graph, features and known labels that it predicts from. `nodewise.fit` makes one."""

    predictor: Predictor
    data: Dataset
    score: Score | None
    """The held-out score; None if there were too few labels for one."""
    breakdown: Breakdown | None = None
    """The held-out results by class and by neighbours; None without a score."""
    leaderboard: Leaderboard | None = None
    """What `auto` tried; None for any other recipe."""
    device: str = "cpu"
    """Where it predicts. It is not saved."""

    def __repr__(self) -> str:
        return f"<Model: {self.recipe.name} on {self.data.graph.num_nodes:,} nodes. {self.score or 'Unscored.'}>"

    def _repr_html_(self) -> str:
        return self._page().fragment()

    def _page(self) -> report.Page:
        data, predictor = self.data, self.predictor
        features = data.features if data.has_features else None
        return report.Page(
            "model",
            found=diagnostics.describe(data.graph, features, data.labels_of(data.labelled), data.classes),
            score=self.score,
            breakdown=self.breakdown,
            history=predictor.history,
            contents=data.summary,
            notes=data.notes,
            recipe=self.recipe,
            choices=predictor.choices,
            leaderboard=self.leaderboard,
        )

    @property
    def recipe(self) -> Recipe:
        return self.predictor.recipe

    @property
    def classes(self) -> tuple[Any, ...]:
        return self.data.classes

    def to(self, device: str) -> Model:
        """The same model, predicting on "cpu" or "cuda"."""
        return replace(self, device=str(resources.resolve_device(str(device))))

    def predict(self, nodes: Any = None, edges: Any = None, features: Any = None) -> pd.DataFrame:
        """A row for each node of `nodes` or, without them, of the whole graph.

        New nodes, edges and labels are attached to the stored graph for this call. The model doesn't change.
        The result's `attrs["changed"]` then lists the earlier predictions that they change, as (id, before, after).
        """
        import pandas as pd

        if nodes is None and edges is None and features is None:
            return pd.concat(self._prediction_blocks(), ignore_index=True)
        data, rows = io.extend(self.data, nodes=nodes, edges=edges, features=features)
        rows = np.arange(data.graph.num_nodes) if nodes is None else rows
        affected = changes.affected_nodes(self.data, data, self.predictor.reach)
        needed = np.union1d(rows, affected)
        probabilities = self._probabilities(data, needed)
        before, after = self._probabilities(self.data, affected), probabilities[np.searchsorted(needed, affected)]
        decisions = (self.predictor.decide(each, data.multilabel) for each in (before, after))
        changed = changes.changed_predictions(self.data, affected, *decisions)
        for note in (*data.notes, changes.describe(changed)):
            logging.getLogger("nodewise").info(note)
        blocks = prediction_tables(self.predictor, data, rows, probabilities[np.searchsorted(needed, rows)])
        table = pd.concat(blocks, ignore_index=True)
        table.attrs["changed"] = changed
        return table

    def write_predictions(self, path: str | os.PathLike[str]) -> None:
        """Write `predict()` to a CSV or Parquet file, a block of rows at a time, for a table too large to hold."""
        path = Path(path).expanduser()
        destinations.check_table(path, FIRST_COLUMNS, [])
        output.write_file(path, partial(export.write_table, self._prediction_blocks()))

    def _prediction_blocks(self) -> Iterator[pd.DataFrame]:
        rows = np.arange(self.data.graph.num_nodes)
        return prediction_tables(self.predictor, self.data, rows, self._probabilities(self.data, rows))

    def _probabilities(self, data: Dataset, nodes: np.ndarray) -> np.ndarray:
        if not len(nodes):
            return np.empty((0, len(data.classes)), np.float32)
        with resources.using_device(self.device):
            return self.predictor.probabilities(data.graph, data.features, data.labels_of(data.labelled), nodes)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model, its recipe, predictions and report to a folder that is new, empty or an earlier result."""
        folder = Path(folder).expanduser()
        destinations.check_folder(folder)
        predictions = self._prediction_blocks()
        if not ranks.current().leads:  # It has done its share of the inference.
            return
        extras = {
            "score": self.score and asdict(self.score),
            "breakdown": self.breakdown and asdict(self.breakdown),
            "leaderboard": self.leaderboard and asdict(self.leaderboard),
            "notes": self.data.notes,
        }
        writers: dict[str, output.Writer] = {
            output.MODEL_FILE: lambda path: store.save(path, self.predictor, self.data, extras),
            output.RECIPE_FILE: lambda path: path.write_text(self.recipe.to_toml(), encoding="utf-8"),
            output.PREDICTIONS_FILE: partial(export.write_table, predictions),
            output.REPORT_FILE: self._page().write,
        }
        output.write_files(folder, writers)

    @classmethod
    def load(cls, folder: str | os.PathLike[str], module: nn.Module | None = None) -> Model:
        """Read what `save` wrote. A model fitted on your own network needs a `module` of the same shape."""
        folder = Path(folder).expanduser()
        # The `model` folder inside a result will do as well.
        paths = folder / output.MODEL_FILE, folder / Path(output.MODEL_FILE).name
        path = next((each for each in paths if each.is_file()), None)
        if path is None:
            raise InputError(f"{folder} holds no saved model. Give the folder that `nodewise fit --out` wrote.")
        predictor, data, extras = store.load(path, module)
        score = extras["score"] and Score(**extras["score"])
        breakdown = extras["breakdown"] and Breakdown.from_dict(extras["breakdown"])
        leaderboard = Leaderboard.from_dict(extras["leaderboard"]) if extras.get("leaderboard") else None
        return cls(predictor, replace(data, notes=tuple(extras["notes"])), score, breakdown, leaderboard)
