"""`fit`, `evaluate` and `ablate`, as Python and the command line both call them."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from torch import nn

from nodewise import ranks, report
from nodewise.dataset import Dataset, check_dataset, fingerprint
from nodewise.errors import InputError
from nodewise.evaluation import ablation, holdout, splits
from nodewise.evaluation import runs as protocol
from nodewise.evaluation.breakdown import break_down
from nodewise.evaluation.trainer import Progress, Trainer
from nodewise.io.downloads import cache_folder
from nodewise.kernels import devices
from nodewise.model import Model
from nodewise.pipeline import resources
from nodewise.pipeline.interruption import deferred_interrupt
from nodewise.recipes import ABLATED_RECIPE, DEFAULT_RECIPE, Metric, Precision, Recipe

RecipeSource: TypeAlias = str | os.PathLike[str] | Recipe | None
SplitShares: TypeAlias = str | Sequence[float] | None

_DEFAULT_RUNS = 5


class AblationResult(ablation.Ablation):
    """An ablation, with its report."""

    def _repr_html_(self) -> str:
        return report.Page("ablation", result=self).fragment()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one HTML file."""
        report.Page("ablation", result=self).save(path)


def fit(data: Dataset, recipe: RecipeSource = None, *, split: SplitShares = None, **options: Any) -> Model:
    """Train a recipe, score it on held-out labels, and return the model.

    Args:
        data: What `nodewise.load` returned.
        recipe: A name, a TOML file or a `Recipe`. The default, "auto", searches for an ensemble.
        split: Training, validation and test shares such as "70/10/20", in place of the data's own split.
        **options: `settings` (a dict of dotted keys), `epochs`, `time`, `metric`, `seed`, `precision`, `device`,
            `threads` and `memory`, as on the command line. Also `module`, your own network, which is called as
            `module(graph, x)` and of which a copy is trained; `progress`, a function of a title and each step;
            and `checkpoints`, a folder from which the same call resumes if it was stopped. They are deleted
            at the end, unless `keep_checkpoints`. With `distributed=True`, the processes that torchrun started
            share the fit, and each gets the model.
    """
    with _session(data, recipe, **options) as trainer, keeping_best(trainer.recipe):
        outcome = holdout.fit(trainer, splits.parse_shares(split))
        results = outcome.score, break_down(data, outcome), outcome.leaderboard
        return Model(outcome.predictor, outcome.known, *results, str(devices.current()))


def keeping_best(recipe: Recipe) -> AbstractContextManager[object]:
    """Within this, Ctrl-C lets a search wrap up with what it has. Other fits stop at once, and resume later."""
    return deferred_interrupt() if recipe.searches else nullcontext()


def evaluate(
    data: Dataset, recipe: RecipeSource = None, *, runs: int | None = None, split: SplitShares = None, **options: Any
) -> protocol.Evaluation:
    """Train and test a recipe several times: by default once for each of the data's splits, and at least 5 times.

    Run i uses the seed plus i, and the data's split i or a fresh random one. The other arguments are those of `fit`.
    """
    with _session(data, recipe, **options) as trainer:
        return protocol.evaluate(trainer, _run_count(data, runs), splits.parse_shares(split))


def ablate(
    data: Dataset,
    recipe: RecipeSource = None,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    runs: int | None = None,
    split: SplitShares = None,
    **options: Any,
) -> AblationResult:
    """Evaluate a recipe with each of its tricks turned off in turn, on the same seeds and splits.

    With `vary`, as in `{"loss.kind": ["logistic", "savage"]}`, it tries those values instead, one at a time.
    If it is stopped, the same call resumes. The other arguments are those of `evaluate`.
    """
    with _session(data, recipe or (None if options.get("module") else ABLATED_RECIPE), **options) as trainer:
        count, shares = _run_count(data, runs), splits.parse_shares(split)
        lists = {key: [each] if np.isscalar(each) else each for key, each in (vary or {}).items()}
        result = ablation.ablate(trainer, lists, count, shares, cache_folder() / "ablations")
    return AblationResult(**vars(result))


def _run_count(data: Dataset, runs: int | None) -> int:
    return max(_DEFAULT_RUNS, len(data.splits)) if runs is None else runs


@contextmanager
def _session(
    data: Dataset,
    recipe: RecipeSource,
    *,
    module: nn.Module | None = None,
    progress: Progress | None = None,
    checkpoints: str | os.PathLike[str] | None = None,
    keep_checkpoints: bool = False,
    device: str = "auto",
    threads: int | None = None,
    memory: float | None = None,
    overhead: float = 0,
    distributed: bool = False,
    **options: Any,
) -> Iterator[Trainer]:
    """A trainer, with the device and the threads set."""
    check_dataset(data)
    if isinstance(recipe, nn.Module):
        recipe, module = None, recipe
    if module is not None:
        recipe = Recipe.load(recipe or Recipe().set({"training.patience": 100})).set({"model.kind": "custom"})
    if unknown := options.keys() - configure.__annotations__:
        raise TypeError(f"There is no option {min(unknown)!r}. `help(nodewise.fit)` lists them.")
    if memory is not None and not memory > 0:
        raise InputError(f"--memory must be above 0 GiB, not {memory}.")
    folder = None if checkpoints is None else Path(checkpoints).expanduser()
    trainer = Trainer(data, configure(recipe, **options), module, progress, folder, memory or 0, overhead)
    if trainer.recipe.model.kind == "trees" and resources.resolve_device(str(device)) != devices.CPU:
        logging.getLogger("nodewise").warning("Trees are grown on the CPU, whatever the device.")
        device = "cpu"
    with resources.using_device(device), ranks.joined(distributed) as team:
        if team.size > 1 and not trainer.recipe.uses("training.optimizer"):
            raise InputError(
                f"Several processes can share a network's training, and {trainer.recipe.name} is not one network. "
                "Name one, as in --recipe sage, or run without torchrun."
            )
        if team.size > 1:
            team.check_same(fingerprint(version("nodewise"), data.fingerprint, trainer.recipe.to_toml()))
        with resources.using_threads(resources.threads_of_rank() if threads is None else threads):
            yield trainer
    for path in trainer.used_checkpoints if team.leads and not keep_checkpoints else ():
        path.unlink(missing_ok=True)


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
    if epochs is not None and epochs < 1:
        raise InputError(f"--epochs must be at least 1, not {epochs}.")
    given = {"seconds": time, "metric": metric, "seed": seed, "precision": precision}
    chosen = Recipe.load(recipe or DEFAULT_RECIPE).set(settings or {}).for_epochs(epochs)
    if not chosen.trains and (epochs or time or precision == "bfloat16"):
        logging.getLogger("nodewise").warning(
            f"{chosen.name} trains nothing, so it takes no epochs, time or precision."
        )
    elif precision == "bfloat16" and not chosen.uses("training.precision"):
        logging.getLogger("nodewise").warning(f"{chosen.name} has no network, so it takes no precision.")
    return chosen.set_usable({"training": {key: value for key, value in given.items() if value is not None}})
