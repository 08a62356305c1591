"""`diagnose`, and what it returns."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from nodewise import diagnostics, report
from nodewise.dataset import Dataset, check_dataset
from nodewise.errors import InputError
from nodewise.evaluation import splits
from nodewise.evaluation.runs import split_of_run
from nodewise.evaluation.sweep import Sweep, run_sweep
from nodewise.evaluation.trainer import Progress
from nodewise.evaluation.trial import Trial, Verdict, run_trial
from nodewise.pipeline.resources import using_device


@dataclass(frozen=True, repr=False, kw_only=True)
class Findings(diagnostics.Diagnosis):
    """The diagnosis, with the experiments that were asked for."""

    labels_read: str
    """"train" or "all"."""
    trial: Trial | None = None
    sweep: Sweep | None = None

    @property
    def verdict(self) -> Verdict | None:
        return self.trial.verdict if self.trial else None

    def __repr__(self) -> str:
        return report.findings_text(self, self.labels_read, self.trial, self.sweep)

    def _repr_html_(self) -> str:
        return self._page().fragment()

    def _page(self) -> report.Page:
        return report.Page("findings", found=self, labels_read=self.labels_read, trial=self.trial, sweep=self.sweep)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report, as one HTML file."""
        self._page().save(path)

    def to_dict(self) -> dict[str, Any]:
        found = {key: value for key, value in super().to_dict().items() if key not in ("trial", "sweep")}
        if self.trial:
            found |= {"verdict": self.verdict, "trial": asdict(self.trial)}
        return found | ({"sweep": asdict(self.sweep)} if self.sweep else {})


def diagnose(
    data: Dataset,
    *,
    labels: str = "train",
    trial: bool = False,
    sweep: bool = False,
    split: str | Sequence[float] | None = None,
    seed: int = 0,
    device: str = "auto",
    progress: Progress | None = None,
) -> Findings:
    """Measure how much the neighbours add, and how much of that misleads.

    On data with a split, or with `split` shares, only training labels are read unless `labels` is "all".
    `trial` trains with and without the graph, and gives a verdict. `sweep` alters the smoothness and retrains.
    """
    check_dataset(data)
    if labels not in ("train", "all"):
        raise InputError(f"--labels must be train or all, not '{labels}'.")
    shares = splits.parse_shares(split)
    own = splits.random_split(data, shares, seed) if shares else next(iter(data.splits), None)
    nodes = own.train if own and labels == "train" else data.labelled
    features = data.features if data.has_features else None
    with using_device(device):
        return Findings(
            **vars(diagnostics.describe(data.graph, features, data.labels_of(nodes), data.classes)),
            labels_read=labels if own else "all",
            trial=run_trial(data, nodes, seed, progress) if trial else None,
            sweep=run_sweep(data, split_of_run(data, shares, 0, seed)[1], seed, progress) if sweep else None,
        )
