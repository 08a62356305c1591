"""Everything that changes while a network trains, and its checkpoint on disk."""

from __future__ import annotations

import copy
import json
import time
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from nodewise import ranks
from nodewise.recipes.settings import TrainingSettings
from nodewise.training.history import Epoch, History
from nodewise.training.optimizer import Optimizer

_BEST = "best."
_PLATEAU_FACTOR = 0.75
_AVERAGING_RAMP = 9
_CHECKPOINT_SECONDS = 5
_CHECKPOINT_SHARE = 0.02  # Of the time, at most.


class State:
    def __init__(self, network: nn.Module, settings: TrainingSettings, validates: bool) -> None:
        self.optimizer = Optimizer(network, settings)
        self.network, self.settings, self.validates, self.history = network, settings, validates, History()
        self.judged = copy.deepcopy(network) if settings.averaging else network
        """The network that is validated and kept: with `averaging`, a moving average of the one that trains."""
        self.best_weights: dict[str, Tensor] = {}
        self._pairs = list(zip(self.judged.state_dict().values(), network.state_dict().values(), strict=True))

    @property
    def finished(self) -> bool:
        return self.history.finished(self.settings)

    def average(self) -> None:
        """Early on, the average forgets faster, or the random start would linger in it."""
        if self.judged is not self.network:
            done = len(self.history.epochs)
            share = 1 - min(self.settings.averaging, done / (done + _AVERAGING_RAMP))
            for mean, value in self._pairs:
                mean.lerp_(value, share) if mean.is_floating_point() else mean.copy_(value)

    @property
    def learning_rate(self) -> float:
        """After linear warm-up, and a cut for each plateau."""
        warmth = min(1, (len(self.history.epochs) + 1) / max(1, self.settings.warmup))
        return self.settings.learning_rate * warmth * _PLATEAU_FACTOR ** len(self.history.cuts)

    def record(self, epoch: Epoch) -> None:
        if self.history.record(epoch, self.settings, self.validates):
            self.best_weights = {name: value.clone() for name, value in self.judged.state_dict().items()}

    def _live(self) -> list[Tensor]:
        means = [mean for mean, _ in self._pairs if self.judged is not self.network]
        return [*self.network.state_dict().values(), *self.optimizer.tensors, *means]

    def tensors(self) -> dict[str, Tensor]:
        live = {str(index): value.to("cpu", copy=True) for index, value in enumerate(self._live())}
        best = {_BEST + name: each.cpu() for name, each in self.best_weights.items()}
        return live | best | {"random": torch.get_rng_state()}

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
        """Every rank takes the leader's file, so that they can't start from different ones."""
        if self.path is None:
            return False
        team = ranks.current()
        if not (content := team.leaders_bytes(self.path.read_bytes() if team.leads and self.path.exists() else b"")):
            return False
        try:
            tensors = safetensors.torch.load(content)
        except safetensors.SafetensorError:  # Cut short by a power failure: start again.
            return False
        state.history = History.from_dict(json.loads(tensors.pop("history").numpy().tobytes()))
        state.restore(tensors)
        return True

    def keep(self, state: State) -> None:
        """Save, if it is time to, or if a fit that was worth a second has ended."""
        started = time.perf_counter()
        if (
            self.path is None
            or not ranks.current().leads
            or not (started >= self.due or (state.finished and state.history.seconds > 1))
        ):
            return
        history = torch.frombuffer(bytearray(json.dumps(asdict(state.history)).encode()), dtype=torch.uint8)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        partial_file = self.path.with_suffix(".partial")
        partial_file.write_bytes(safetensors.torch.save(state.tensors() | {"history": history}))
        partial_file.replace(self.path)
        self.due = started + max(_CHECKPOINT_SECONDS, (time.perf_counter() - started) / _CHECKPOINT_SHARE)
