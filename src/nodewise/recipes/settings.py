"""The tables of a recipe: each setting with its default, its range and the models that can use it."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal

Metric = Literal["auto", "accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision"]
Precision = Literal["auto", "float32", "bfloat16"]

_CONVOLUTIONS = ("gcn", "sage", "gat")
_SKELETON = ("mlp", *_CONVOLUTIONS)
_TRAINED = (*_SKELETON, "custom")


def setting(default: Any, *, least: float = 0, below: float = math.inf, only: tuple[str, ...] = ()) -> Any:
    """A number must lie in [least, below). A model kind outside `only` refuses any value but the default."""
    return field(default=default, metadata={"least": least, "below": below, "only": only})


@dataclass(frozen=True)
class FeatureSettings:
    scale: Literal["standard", "row", "none"] = setting("standard", only=_TRAINED)


@dataclass(frozen=True)
class ModelSettings:
    kind: Literal["mlp", "gcn", "sage", "gat", "custom"] = "gcn"
    layers: int = setting(2, least=1, below=1025, only=_SKELETON)
    width: int = setting(64, least=1, below=2**16, only=_SKELETON)
    heads: int = setting(1, least=1, below=257, only=("gat",))
    skip: bool = setting(False, only=_CONVOLUTIONS)
    residual: bool = setting(False, only=_SKELETON)
    norm: Literal["none", "batch", "layer"] = setting("none", only=_SKELETON)
    activation: Literal["relu", "elu"] = setting("relu", only=_SKELETON)
    output: Literal["graph", "linear"] = setting("graph", only=_CONVOLUTIONS)
    aggregator: Literal["mean", "sum", "max"] = setting("mean", only=("sage",))
    destination_term: bool = setting(True, only=("gat",))
    normalized: bool = setting(False, only=("gat",))


@dataclass(frozen=True)
class DropoutSettings:
    input: float = setting(0.0, below=1, only=_TRAINED)
    hidden: float = setting(0.0, below=1, only=_SKELETON)
    edge: float = setting(0.0, below=1, only=_CONVOLUTIONS)
    attention: float = setting(0.0, below=1, only=("gat",))


@dataclass(frozen=True)
class LabelInputSettings:
    rate: float = setting(0.0, below=1, only=_TRAINED)
    reuse: int = setting(0, below=101, only=_TRAINED)


@dataclass(frozen=True)
class LossSettings:
    kind: Literal["logistic", "loge", "savage"] = setting("logistic", only=_TRAINED)
    epsilon: float = setting(1 - math.log(2), least=1e-9, only=_TRAINED)


@dataclass(frozen=True)
class SamplerSettings:
    kind: Literal["full"] = setting("full", only=_TRAINED)


@dataclass(frozen=True)
class TrainingSettings:
    optimizer: Literal["adam", "adamw", "rmsprop"] = setting("adam", only=_TRAINED)
    learning_rate: float = setting(0.01, least=1e-12, below=1e36, only=_TRAINED)
    weight_decay: float = setting(0.0, below=1e36, only=_TRAINED)
    warmup: int = setting(0, only=_TRAINED)
    epochs: int = setting(500, least=1, only=_TRAINED)
    patience: int = setting(0, only=_TRAINED)
    seconds: float = setting(0.0)
    select: Literal["metric", "loss"] = setting("metric", only=_TRAINED)
    metric: Metric = "auto"
    precision: Precision = "auto"
    seed: int = setting(0, below=2**31)
