"""Everything that changes while a network trains, and its checkpoint on disk."""

from __future__ import annotations

import json
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from nodewise.recipes.settings import TrainingSettings
from nodewise.training.optimizer import Optimizer

_BEST = "best."
_PLATEAU_FACTOR = 0.75
_CHECKPOINT_SECONDS = 5
_CHECKPOINT_SHARE = 0.02  # Of the time, at most.


@dataclass(frozen=True)
class Epoch:
    """The validation figures are None where there are no validation labels."""

    number: int
    total: int
    train_loss: float
    valid_loss: float | None = None
    valid_score: float | None = None


@dataclass
class History:
    epochs: list[Epoch] = field(default_factory=list)
    best_epoch: int = 0
    """The number of the epoch whose weights were kept."""
    seconds: float = 0.0
    cuts: list[int] = field(default_factory=list)
    """The epochs after which a plateau cut the learning rate."""

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> History:
        return replace(cls(**saved), epochs=[Epoch(**each) for each in saved["epochs"]])


class State:
    def __init__(self, network: nn.Module, settings: TrainingSettings) -> None:
        self.optimizer = Optimizer(network, settings)
        self.network, self.settings, self.history = network, settings, History()
        self.best_weights: dict[str, Tensor] = {}

    @property
    def finished(self) -> bool:
        settings, history, done = self.settings, self.history, len(self.history.epochs)
        stalled = 0 < settings.patience <= done - max(history.best_epoch, settings.warmup)
        return done >= settings.epochs or stalled or 0 < settings.seconds <= history.seconds

    @property
    def learning_rate(self) -> float:
        """After linear warm-up, and a cut for each plateau."""
        warmth = min(1, (len(self.history.epochs) + 1) / max(1, self.settings.warmup))
        return self.settings.learning_rate * warmth * _PLATEAU_FACTOR ** len(self.history.cuts)

    def record(self, epoch: Epoch) -> None:
        history = self.history
        history.epochs.append(epoch)
        if epoch.valid_loss is None:
            history.best_epoch = epoch.number
        elif not self.best_weights or self._merit(epoch) > self._merit(history.epochs[history.best_epoch - 1]):
            history.best_epoch = epoch.number
            self.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
        if 0 < self.settings.plateau <= epoch.number - max([history.best_epoch, *history.cuts[-1:]]):
            history.cuts.append(epoch.number)

    def _merit(self, epoch: Epoch) -> tuple[float, float]:
        """The validation loss breaks ties in the score."""
        return (epoch.valid_score or 0) if self.settings.select == "metric" else 0, -(epoch.valid_loss or 0)

    def _live(self) -> list[Tensor]:
        return [*self.network.state_dict().values(), *self.optimizer.tensors]

    def tensors(self) -> dict[str, Tensor]:
        live = {str(index): value.clone() for index, value in enumerate(self._live())}
        return (
            live | {"random": torch.get_rng_state()} | {_BEST + name: each for name, each in self.best_weights.items()}
        )

    def restore(self, tensors: dict[str, Tensor]) -> None:
        for index, value in enumerate(self._live()):
            value.copy_(tensors[str(index)])
        torch.set_rng_state(tensors["random"])
        self.best_weights = {name.removeprefix(_BEST): each for name, each in tensors.items() if name.startswith(_BEST)}


class Checkpoint:
    """A file from which one fit carries on, exactly as if it had not stopped. Without a path it does nothing."""

    def __init__(self, path: Path | None) -> None:
        self.path, self.due = path, time.perf_counter() + _CHECKPOINT_SECONDS

    def resume(self, state: State) -> bool:
        if self.path is None or not self.path.exists():
            return False
        try:
            tensors = safetensors.torch.load(self.path.read_bytes())
        except safetensors.SafetensorError:  # Cut short by a power failure: start again.
            return False
        state.history = History.from_dict(json.loads(tensors.pop("history").numpy().tobytes()))
        state.restore(tensors)
        return True

    def keep(self, state: State) -> None:
        """Save, if it is time to, or if a fit that was worth a second has ended."""
        started = time.perf_counter()
        if self.path is None or not (started >= self.due or (state.finished and state.history.seconds > 1)):
            return
        history = torch.frombuffer(bytearray(json.dumps(asdict(state.history)).encode()), dtype=torch.uint8)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial_file = self.path.with_suffix(".partial")
        partial_file.write_bytes(safetensors.torch.save(state.tensors() | {"history": history}))
        partial_file.replace(self.path)
        self.due = started + max(_CHECKPOINT_SECONDS, (time.perf_counter() - started) / _CHECKPOINT_SHARE)
