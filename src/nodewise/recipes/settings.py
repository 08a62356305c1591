"""The tables of a recipe: each setting with its default, its range and the models that can use it."""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field
from typing import Any, Literal

Metric = Literal["auto", "accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision"]
Precision = Literal["auto", "float32", "bfloat16"]

_ATTENTIVE = ("gat", "cs-gnn")
_CONVOLUTIONS = ("gcn", "sage", *_ATTENTIVE)
_SKELETON = ("mlp", "appnp", *_CONVOLUTIONS)
_TRAINED = (*_SKELETON, "custom")
_PROPAGATION = ("label-propagation",)


def setting(default: Any, *, least: float = 0, below: float = math.inf, only: tuple[str, ...] = ()) -> Any:
    """A number must lie in [least, below). A model kind outside `only` refuses any value but the default."""
    return field(default=default, metadata={"least": least, "below": below, "only": only})


@dataclass(frozen=True)
class FeatureSettings:
    scale: Literal["standard", "row", "none"] = setting("standard", only=_TRAINED)
    own: bool = setting(True, only=_TRAINED)
    edge_sums: bool = setting(False, only=_TRAINED)
    topology: bool = setting(False, only=_TRAINED)
    deepwalk: int = setting(0, below=4097, only=_TRAINED)


@dataclass(frozen=True)
class ModelSettings:
    kind: Literal["mlp", "gcn", "sage", "gat", "cs-gnn", "appnp", "label-propagation", "custom"] = "gcn"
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
    encoder: int = setting(0, below=2**16, only=_SKELETON)
    edge_features: bool = setting(False, only=_ATTENTIVE)
    edge_width: int = setting(0, below=1025, only=("gat",))
    cut: bool = setting(True, only=("cs-gnn",))
    smoothness_width: bool = setting(True, only=("cs-gnn",))
    side_columns: int = setting(0, only=("cs-gnn",))

    @property
    def hidden_layers(self) -> int:
        return self.layers - (self.output == "graph")


@dataclass(frozen=True)
class PropagationSettings:
    steps: int = setting(50, least=1, below=1001, only=(*_PROPAGATION, "appnp"))
    alpha: float = setting(0.9, least=1e-6, below=1, only=(*_PROPAGATION, "appnp"))
    normalization: Literal["symmetric", "row", "column"] = setting("symmetric", only=(*_PROPAGATION, "appnp"))
    clip: bool = setting(False, only=_PROPAGATION)
    tune: bool = setting(False, only=_PROPAGATION)


@dataclass(frozen=True)
class DropoutSettings:
    input: float = setting(0.0, below=1, only=_TRAINED)
    hidden: float = setting(0.0, below=1, only=_SKELETON)
    edge: float = setting(0.0, below=1, only=(*_CONVOLUTIONS, "appnp"))
    attention: float = setting(0.0, below=1, only=_ATTENTIVE)


@dataclass(frozen=True)
class LabelInputSettings:
    rate: float = setting(0.0, below=1, only=_TRAINED)
    reuse: int = setting(0, below=101, only=_TRAINED)


@dataclass(frozen=True)
class LossSettings:
    kind: Literal["logistic", "loge", "savage"] = setting("logistic", only=_TRAINED)
    epsilon: float = setting(1 - math.log(2), least=1e-9, only=_TRAINED)


@dataclass(frozen=True)
class ConsistencySettings:
    weight: float = setting(0.0, only=_TRAINED)
    samples: int = setting(2, least=1, below=33, only=_TRAINED)
    temperature: float = setting(0.5, least=0.01, only=_TRAINED)


@dataclass(frozen=True)
class FlagSettings:
    step: float = setting(0.0, only=_TRAINED)
    ascents: int = setting(3, least=1, below=33, only=_TRAINED)
    biased: bool = setting(False, only=_TRAINED)


@dataclass(frozen=True)
class SamplerSettings:
    kind: Literal["full", "neighbor", "fastgcn", "ladies"] = setting("full", only=_SKELETON)
    batch_size: int = setting(512, least=1, only=_SKELETON)
    batches: int = setting(0, only=_SKELETON)
    fanout: int = setting(10, least=1, below=2**31, only=_SKELETON)
    layer_size: int = setting(2048, least=1, below=10**8, only=_SKELETON)


@dataclass(frozen=True)
class CorrectionSettings:
    enabled: bool = setting(False, only=_TRAINED)


@dataclass(frozen=True)
class TrainingSettings:
    optimizer: Literal["adam", "adamw", "rmsprop"] = setting("adam", only=_TRAINED)
    learning_rate: float = setting(0.01, least=1e-12, below=1e36, only=_TRAINED)
    weight_decay: float = setting(0.0, below=1e36, only=_TRAINED)
    warmup: int = setting(0, only=_TRAINED)
    plateau: int = setting(0, only=_TRAINED)
    epochs: int = setting(500, least=1, only=_TRAINED)
    patience: int = setting(0, only=_TRAINED)
    seconds: float = setting(0.0, only=_TRAINED)
    select: Literal["metric", "loss"] = setting("metric", only=_TRAINED)
    metric: Metric = "auto"
    precision: Precision = setting("auto", only=_TRAINED)
    seed: int = setting(0, below=2**31)


# A setting on the left has an effect only if the one on the right has none of these values.
_DEPENDENCIES: dict[str, tuple[str, tuple[Any, ...]]] = {
    "features.scale": ("features.own", (False,)),
    "model.edge_width": ("model.edge_features", (False,)),
    "propagation.alpha": ("propagation.tune", (True,)),
    "propagation.normalization": ("propagation.tune", (True,)),
    "label_input.reuse": ("label_input.rate", (0,)),
    "loss.epsilon": ("loss.kind", ("logistic", "savage")),
    "consistency.samples": ("consistency.weight", (0,)),
    "consistency.temperature": ("consistency.weight", (0,)),
    "flag.ascents": ("flag.step", (0,)),
    "flag.biased": ("flag.step", (0,)),
    "sampler.batch_size": ("sampler.kind", ("full",)),
    "sampler.batches": ("sampler.kind", ("full",)),
    "sampler.fanout": ("sampler.kind", ("full", "fastgcn", "ladies")),
    "sampler.layer_size": ("sampler.kind", ("full", "neighbor")),
}
# The hidden layers that a setting needs.
_DEPTHS = dict.fromkeys(("model.width", "model.heads", "model.norm", "model.activation", "dropout.hidden"), 1)
_DEPTHS["model.residual"] = 2


def why_unusable(key: str, spec: Field, values: Mapping[str, Any]) -> str | None:
    """Why a recipe with these values, by dotted key, has no use for a setting; None if it has."""
    if (only := spec.metadata.get("only")) and values["model.kind"] not in only:
        return f"has no effect on model.kind = {values['model.kind']}, only on {', '.join(only)}"
    hidden_layers = ModelSettings(layers=values["model.layers"], output=values["model.output"]).hidden_layers
    if hidden_layers < _DEPTHS.get(key, 0):
        return f"has no effect with {hidden_layers} hidden layers"
    switch, idle = _DEPENDENCIES.get(key, ("", ()))
    if switch and values[switch] in idle:
        return f"has no effect while {switch} = {str(values[switch]).lower()}"
    if key == "sampler.batch_size" and values["sampler.batches"]:
        return "has no effect unless sampler.batches = 0"
    return None
