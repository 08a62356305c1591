"""The benchmark protocol: train on training labels, select on validation labels, score the test labels once."""

import logging
import platform
import time
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from typing import Any

import numpy as np

from nodewise import metrics
from nodewise.dataset import Dataset, Split
from nodewise.errors import InputError
from nodewise.evaluation import splits
from nodewise.evaluation.trainer import Trainer
from nodewise.kernels import backends, devices
from nodewise.recipes import Recipe
from nodewise.search import Leaderboard, leaderboard_of


@dataclass(frozen=True)
class Run:
    seed: int
    split: int
    """The number of the data's own split, or of the random one."""
    valid: float
    test: float
    seconds: float
    parameters: int
    precision: str
    calibration_error: float
    """The expected calibration error on the test nodes."""
    plan: str | None = None
    """How a single network was trained: "full", "recomputed" or "sampled"."""
    leaderboard: Leaderboard | None = None

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Run":
        return replace(cls(**saved), leaderboard=saved["leaderboard"] and Leaderboard.from_dict(saved["leaderboard"]))


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Scores are fractions from 0 to 1."""

    metric: str
    runs: tuple[Run, ...]
    parameters: int
    recipe: Recipe
    device: str
    backend: str
    """Whose kernels ran: "numba", "torch" or "triton"."""
    precision: str
    versions: dict[str, str]
    data_hash: str

    @property
    def test_mean(self) -> float:
        return float(np.mean([run.test for run in self.runs]))

    @property
    def test_std(self) -> float:
        """The sample deviation of one run; 0 if there is only one."""
        return float(np.std([run.test for run in self.runs], ddof=1)) if len(self.runs) > 1 else 0.0

    @property
    def valid_mean(self) -> float:
        return float(np.mean([run.valid for run in self.runs]))

    def to_dict(self) -> dict[str, Any]:
        means = {"test_mean": self.test_mean, "test_std": self.test_std, "valid_mean": self.valid_mean}
        return {"metric": self.metric} | means | asdict(self) | {"recipe": self.recipe.to_dict()}

    def __repr__(self) -> str:
        spread = f" ± {100 * self.test_std:.2f} over {len(self.runs)} runs" if len(self.runs) > 1 else " in 1 run"
        return (
            f"{self.recipe.name}: test {self.metric} {100 * self.test_mean:.2f}{spread} "
            f"(validation {100 * self.valid_mean:.2f}; {self.parameters:,} parameters; {self.precision})"
        )


def evaluate(trainer: Trainer, count: int, shares: splits.Shares | None) -> Evaluation:
    check(trainer, count, shares)
    runs = [run(trainer, shares, index, f"Run {index + 1} of {count}") for index in range(count)]
    return summarize(trainer, runs)


def check(trainer: Trainer, count: int, shares: splits.Shares | None) -> None:
    if count < 1:
        raise InputError(f"--runs must be at least 1, not {count}.")
    trainer.announce(" a run")
    data, seed = trainer.data, trainer.recipe.training.seed
    parts = [split_of_run(data, shares, index, seed + index)[1] for index in range(count)]
    splits.check_classes(data, np.concatenate([parts[0].train, parts[0].valid]))
    if not all(
        metrics.can_score(trainer.metric, data.labels[nodes]) for each in parts for nodes in (each.valid, each.test)
    ):
        raise InputError(
            f"{trainer.metric} needs validation and test nodes of at least two classes, and a split has only one. "
            "Hold out more (--split 50/25/25), label more of the rare class, or use --metric accuracy."
        )


def run(trainer: Trainer, shares: splits.Shares | None, index: int, title: str) -> Run:
    seed, started, labels = trainer.recipe.training.seed + index, time.perf_counter(), trainer.data.labels
    number, split = split_of_run(trainer.data, shares, index, seed)
    predictor = trainer.fit(split, title, seed=seed)
    leaderboard = leaderboard_of(predictor)
    if leaderboard and leaderboard.ending == "interrupted":  # A run that was cut short would bias the mean.
        raise KeyboardInterrupt
    held_out = trainer.predict(predictor, split, np.concatenate([split.valid, split.test]))
    on_valid, on_test = np.split(held_out, [len(split.valid)])
    valid = predictor.score(trainer.metric, labels[split.valid], on_valid)
    test = predictor.score(trainer.metric, labels[split.test], on_test)
    error = metrics.calibration_error(labels[split.test], on_test)
    if leaderboard:
        logging.getLogger("nodewise").info(f"{title}:\n{leaderboard}")
    seconds = time.perf_counter() - started
    model = predictor.parameters, predictor.precision
    return Run(seed, number, valid, test, seconds, *model, error, predictor.plan, leaderboard)


def summarize(trainer: Trainer, runs: list[Run]) -> Evaluation:
    first, device = runs[0], devices.current()
    how = device.type, backends.of(device).name, first.precision, versions()
    return Evaluation(trainer.metric, tuple(runs), first.parameters, trainer.recipe, *how, trainer.data.fingerprint)


def versions() -> dict[str, str]:
    libraries = "nodewise", "torch", "numba", "numpy"
    return {"python": platform.python_version()} | {name: version(name) for name in libraries}


def split_of_run(data: Dataset, shares: splits.Shares | None, index: int, seed: int) -> tuple[int, Split]:
    """The data's own splits in turn or, with `shares` or without any, a fresh random one."""
    if shares or not data.splits:
        split = splits.random_split(data, shares or splits.DEFAULT_SHARES, seed)
        if not all(metrics.can_score("roc_auc", data.labels[nodes]) for nodes in vars(split).values()):
            split = splits.random_split(data, shares or splits.DEFAULT_SHARES, seed, stratified=True)
        return index, split
    number = index % len(data.splits)
    split = splits.with_validation(data, data.splits[number], seed)
    if not (len(split.train) and len(split.valid) and len(split.test)):
        raise InputError("The data's split has too few labelled training or test nodes. Draw one: --split 70/10/20.")
    return number, split
