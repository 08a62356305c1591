"""`fit` and `evaluate`, as Python and the command line both call them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from torch import nn

from nodewise.dataset import Dataset
from nodewise.errors import InputError
from nodewise.evaluation import holdout, splits
from nodewise.evaluation import runs as protocol
from nodewise.evaluation.trainer import Progress, Trainer
from nodewise.model import Model
from nodewise.pipeline import resources
from nodewise.recipes import DEFAULT_RECIPE, Metric, Precision, Recipe

RecipeSource: TypeAlias = str | os.PathLike[str] | Recipe | None

_DEFAULT_RUNS = 5


def fit(
    data: Dataset,
    recipe: RecipeSource = None,
    *,
    split: str | Sequence[float] | None = None,
    module: nn.Module | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Model:
    """Train a recipe, score it on held-out labels, and return the model.

    `recipe` is a name, a TOML file or a `Recipe`, and `options` are those of `configure`. `split` is shares such as
    "70/10/20". `module` is your own network, called as `module(graph, x)`; a copy of it is trained.
    """
    resources.resolve_device(device)
    trainer = _trainer(data, recipe, module, progress, options)
    with resources.using_threads(threads):
        outcome = holdout.fit(trainer, _shares(split))
    return Model(outcome.predictor, outcome.known, outcome.score)


def evaluate(
    data: Dataset,
    recipe: RecipeSource = None,
    *,
    runs: int | None = None,
    split: str | Sequence[float] | None = None,
    module: nn.Module | None = None,
    device: str = "auto",
    threads: int | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> protocol.Evaluation:
    """Train and test a recipe several times: by default once for each of the data's splits, and at least 5 times.

    Run i uses the seed plus i, and the data's split i or a fresh random one. The other arguments are those of `fit`.
    """
    trainer = _trainer(data, recipe, module, progress, options)
    count = max(_DEFAULT_RUNS, len(data.splits)) if runs is None else runs
    with resources.using_threads(threads):
        return protocol.evaluate(trainer, count, _shares(split), resources.resolve_device(device))


def _trainer(
    data: Dataset, recipe: RecipeSource, module: nn.Module | None, progress: Progress | None, options: dict[str, Any]
) -> Trainer:
    if not isinstance(data, Dataset):
        raise InputError(f"The data must come from nodewise.load(...), not be a {type(data).__name__}.")
    if isinstance(recipe, nn.Module):
        raise InputError("Pass your own network as `module=`.")
    if module is not None:
        recipe = Recipe.load(recipe or Recipe().set({"training.patience": 100})).set({"model.kind": "custom"})
    return Trainer(data, configure(recipe, **options), module, progress)


def _shares(split: str | Sequence[float] | None) -> splits.Shares | None:
    return None if split is None else splits.parse_shares(split)


def configure(
    recipe: RecipeSource = None,
    *,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    time: float | None = None,
    metric: Metric | None = None,
    seed: int | None = None,
    precision: Precision | None = None,
) -> Recipe:
    """The recipe with dotted `settings` and the common options applied.

    `epochs` means exactly that many, with no early stop. `time` caps the training, in seconds.
    """
    if time is not None and time <= 0:
        raise InputError(f"--time must be above 0 seconds, not {time}.")
    given = {"epochs": epochs, "seconds": time, "metric": metric, "seed": seed, "precision": precision}
    training = {key: value for key, value in given.items() if value is not None}
    if epochs is not None:
        training["patience"] = 0
    return Recipe.load(recipe or DEFAULT_RECIPE).set(settings or {}).set({"training": training})
