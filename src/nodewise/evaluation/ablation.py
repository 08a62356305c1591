"""Which of a recipe's tricks earn their place: paired runs with one setting changed at a time."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from nodewise.dataset import fingerprint
from nodewise.errors import InputError
from nodewise.evaluation import runs as protocol
from nodewise.evaluation.comparison import Difference, over_runs
from nodewise.evaluation.splits import Shares
from nodewise.evaluation.trainer import Trainer
from nodewise.io import output
from nodewise.recipes import Recipe

# Each trick's setting, and the value that turns it off.
TRICKS: dict[str, Any] = {
    "label_input.rate": 0,
    "label_input.reuse": 0,
    "loss.kind": "logistic",
    "model.skip": False,
    "model.residual": False,
    "model.norm": "none",
    "model.normalized": False,
    "model.edge_features": False,
    "model.cut": False,
    "model.smoothness_width": False,
    "model.side_columns": 0,
    "features.edge_sums": False,
    "features.topology": False,
    "features.spectral": 0,
    "features.deepwalk": 0,
    "trees.labels": False,
    "trees.hops": 0,
    "dropout.input": 0,
    "dropout.node": 0,
    "dropout.hidden": 0,
    "dropout.edge": 0,
    "dropout.attention": 0,
    "training.averaging": 0,
    "training.warmup": 0,
    "training.plateau": 0,
    "flag.step": 0,
    "consistency.weight": 0,
    "correct_and_smooth.enabled": False,
}
_UNPAIRED = ("training.seed", "training.metric")


@dataclass(frozen=True)
class Variant:
    """The recipe with one setting changed. The differences are the variant's scores minus the recipe's."""

    key: str
    value: Any
    evaluation: protocol.Evaluation
    test_difference: Difference
    valid_difference: Difference

    @property
    def name(self) -> str:
        return f"{self.key}={self.value if isinstance(self.value, str) else json.dumps(self.value)}"

    @property
    def verdict(self) -> str:
        if self.test_difference.low is None:
            return "one run can't tell"
        return {1: "better", 0: "no clear difference", -1: "worse"}[self.test_difference.sign]

    def to_dict(self) -> dict[str, Any]:
        differences = {
            "test_difference": asdict(self.test_difference),
            "valid_difference": asdict(self.valid_difference),
        }
        return {"key": self.key, "value": self.value, "verdict": self.verdict} | differences | self.evaluation.to_dict()


@dataclass(frozen=True, repr=False)
class Ablation:
    base: protocol.Evaluation
    variants: tuple[Variant, ...]
    resplit: bool
    """Whether the runs had different splits. If not, the intervals cover the seeds' noise alone."""

    @property
    def method(self) -> str:
        if len(self.base.runs) == 1:
            return "Differences are in points. Intervals need --runs 2 or more."
        paired = "splits, widened because the splits overlap" if self.resplit else "seeds on one split"
        return f"Differences are in points, with 95% intervals over {len(self.base.runs)} paired {paired}."

    def to_dict(self) -> dict[str, Any]:
        variants = [variant.to_dict() for variant in self.variants]
        return {"metric": self.base.metric, "method": self.method, "base": self.base.to_dict(), "variants": variants}

    def __repr__(self) -> str:
        width = max(len(name) for name in ("Change", *(variant.name for variant in self.variants)))
        rows = [
            f"{each.name:{width}}  {100 * each.evaluation.test_mean:6.2f}  {each.test_difference!s:26}  {each.verdict}"
            for each in self.variants
        ]
        return "\n".join([repr(self.base), f"{'Change':{width}}    Test  Difference", *rows, self.method])


def ablate(
    trainer: Trainer, vary: Mapping[str, Sequence[Any]], count: int, shares: Shares | None, folder: Path
) -> Ablation:
    """Finished runs wait in `folder` until the whole ablation is done, so a stopped one resumes."""
    if unpaired := [key for key in vary if key in _UNPAIRED]:
        raise InputError(f"{unpaired[0]} can't be varied, since every variant must be scored alike.")
    changes = [(key, value) for key, values in vary.items() for value in values] or list(_tricks_in_use(trainer))
    if not changes:
        raise InputError(f"The recipe {trainer.recipe.name} has no trick to turn off. Compare values: --vary KEY=A,B.")
    recipes = [trainer.recipe.set({key: value}) for key, value in changes]
    journal = _Journal(trainer, shares, folder)
    protocol.check(trainer, count, shares)
    base = protocol.summarize(trainer, journal.runs(trainer.recipe, "As it is", count))
    _, first = protocol.split_of_run(trainer.data, shares, 0, trainer.recipe.training.seed)
    resplit = len({run.split for run in base.runs}) > 1
    overlap, variants = resplit * len(first.test) / len(first.train), []
    for (key, _), recipe in zip(changes, recipes, strict=True):
        runs = journal.runs(recipe, f"{key}={recipe.get(key)}", count)
        test, valid = (
            over_runs([getattr(run, part) for run in runs], [getattr(run, part) for run in base.runs], overlap)
            for part in ("test", "valid")
        )
        evaluation = protocol.summarize(replace(trainer, recipe=recipe), runs)
        variants.append(Variant(key, recipe.get(key), evaluation, test, valid))
    journal.clear()
    return Ablation(base, tuple(variants), resplit)


def _tricks_in_use(trainer: Trainer) -> Iterator[tuple[str, Any]]:
    recipe, plain_edges = trainer.recipe, trainer.data.graph.edge_features is None
    for key, off in TRICKS.items():
        idle = key in ("model.edge_features", "features.edge_sums") and plain_edges
        only_input = key.startswith("features.") and not recipe.features.own
        if recipe.uses(key) and recipe.get(key) != off and not idle and not only_input:
            yield key, off


class _Journal:
    """Runs each fit once, and keeps its result on disk under a hash of all that it depends on."""

    def __init__(self, trainer: Trainer, shares: Shares | None, folder: Path) -> None:
        self.trainer, self.shares, self.folder = trainer, shares, folder
        self.done: dict[Path, protocol.Run] = {}

    def runs(self, recipe: Recipe, title: str, count: int) -> list[protocol.Run]:
        context = self.trainer.identity, self.shares, protocol.versions()
        paths = [self.folder / f"{fingerprint(*context, recipe.to_toml(), index)}.json" for index in range(count)]
        if saved := [path for path in paths if path not in self.done and path.exists()]:
            logging.getLogger("nodewise").info(f"{title}: resuming, with {len(saved)} of {count} runs done.")
            self.done |= {path: protocol.Run.from_dict(json.loads(path.read_bytes())) for path in saved}
        for index, path in enumerate(paths):
            if path not in self.done:
                trainer = replace(self.trainer, recipe=recipe)
                self._keep(path, protocol.run(trainer, self.shares, index, f"{title}, run {index + 1} of {count}"))
        return [self.done[path] for path in paths]

    def _keep(self, path: Path, run: protocol.Run) -> None:
        self.done[path] = run
        try:
            output.write_file(path, lambda file: file.write_text(json.dumps(asdict(run))))
        except OSError as error:
            logging.getLogger("nodewise").warning(f"This run can't be kept for resuming: {error}")

    def clear(self) -> None:
        for path in self.done:
            path.unlink(missing_ok=True)
