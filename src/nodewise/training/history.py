"""The record of a fit's epochs, and the rules that pick the best one and end the fit."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from nodewise.recipes.settings import TrainingSettings


@dataclass(frozen=True)
class Epoch:
    """The validation figures are None for an epoch that was not validated."""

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

    @property
    def best(self) -> Epoch:
        return self.epochs[self.best_epoch - 1]

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> History:
        return replace(cls(**saved), epochs=[Epoch(**each) for each in saved["epochs"]])

    def finished(self, settings: TrainingSettings) -> bool:
        done = len(self.epochs)
        stalled = 0 < settings.patience <= done - max(self.best_epoch, settings.warmup)
        stalled = stalled and self.epochs[-1].valid_loss is not None
        return done >= settings.epochs or stalled or 0 < settings.seconds <= self.seconds

    def validation_is_due(self, settings: TrainingSettings) -> bool:
        """The first epoch is always validated, so that a fit has a result whenever it stops."""
        number = len(self.epochs) + 1
        return number in (1, settings.epochs) or not number % settings.validate_every

    def record(self, epoch: Epoch, settings: TrainingSettings, validates: bool) -> bool:
        """Add an epoch, and say whether it won on the validation labels."""
        self.epochs.append(epoch)
        selects = validates and settings.select != "last"
        won = selects and epoch.valid_loss is not None
        won = won and (not self.best_epoch or _merit(epoch, settings) > _merit(self.best, settings))
        if won or not selects:
            self.best_epoch = epoch.number
        if 0 < settings.plateau <= epoch.number - max([self.best_epoch, *self.cuts[-1:]]):
            self.cuts.append(epoch.number)
        return won


def _merit(epoch: Epoch, settings: TrainingSettings) -> tuple[float, float]:
    """The validation loss breaks ties in the score."""
    return (epoch.valid_score or 0) if settings.select == "metric" else 0, -(epoch.valid_loss or 0)
