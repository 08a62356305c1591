"""The tables of a recipe: each setting with its default, its range and the models that can use it."""

import math
from collections.abc import Mapping
from dataclasses import Field, dataclass, field
from typing import Any, Literal

Metric = Literal["auto", "accuracy", "macro_f1", "micro_f1", "roc_auc", "average_precision"]
Precision = Literal["auto", "float32", "bfloat16"]
Kind = Literal[
    "mlp", "gcn", "sage", "gat", "cs-gnn", "appnp", "custom", "trees", "label-propagation", "ensemble", "auto"
]

SEEDS = 2**31

_ATTENTIVE = ("gat", "cs-gnn")
_CONVOLUTIONS = ("gcn", "sage", *_ATTENTIVE)
_SKELETON = ("mlp", "appnp", *_CONVOLUTIONS)
_NEURAL = (*_SKELETON, "custom")
_TREES = ("trees",)
_TRAINED = (*_NEURAL, *_TREES)
_PROPAGATION = ("label-propagation",)
_ENSEMBLE, _AUTO = ("ensemble",), ("auto",)


def setting(default: Any, *, least: float = 0, below: float = math.inf, only: tuple[str, ...] = ()) -> Any:
    """A number must lie in [least, below). A model kind outside `only` refuses any value but the default."""
    return field(default=default, metadata={"least": least, "below": below, "only": only})


@dataclass(frozen=True)
class FeatureSettings:
    scale: Literal["standard", "row", "tfidf", "none"] = setting("standard", only=_TRAINED)
    own: bool = setting(True, only=_TRAINED)
    components: int = setting(0, below=4097, only=_TRAINED)
    edge_sums: bool = setting(False, only=_TRAINED)
    topology: bool = setting(False, only=_TRAINED)
    spectral: int = setting(0, below=1025, only=_TRAINED)
    deepwalk: int = setting(0, below=4097, only=_TRAINED)


@dataclass(frozen=True)
class ModelSettings:
    kind: Kind = "gcn"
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
    stage: Literal["logits", "hidden"] = setting("logits", only=("appnp",))
    clip: bool = setting(False, only=_PROPAGATION)
    tune: bool = setting(False, only=_PROPAGATION)


@dataclass(frozen=True)
class DropoutSettings:
    input: float = setting(0.0, below=1, only=_NEURAL)
    node: float = setting(0.0, below=1, only=("appnp",))
    hidden: float = setting(0.0, below=1, only=_SKELETON)
    edge: float = setting(0.0, below=1, only=(*_CONVOLUTIONS, "appnp"))
    attention: float = setting(0.0, below=1, only=_ATTENTIVE)


@dataclass(frozen=True)
class LabelInputSettings:
    rate: float = setting(0.0, below=1, only=_NEURAL)
    reuse: int = setting(0, below=101, only=_NEURAL)


@dataclass(frozen=True)
class LossSettings:
    kind: Literal["logistic", "loge", "savage"] = setting("logistic", only=_NEURAL)
    epsilon: float = setting(1 - math.log(2), least=1e-9, only=_NEURAL)


@dataclass(frozen=True)
class ConsistencySettings:
    weight: float = setting(0.0, only=_NEURAL)
    samples: int = setting(2, least=1, below=33, only=_NEURAL)
    temperature: float = setting(0.5, least=0.01, only=_NEURAL)
    warmup: int = setting(0, only=_NEURAL)

    @property
    def passes(self) -> int:
        return self.samples if self.weight else 1


@dataclass(frozen=True)
class FlagSettings:
    step: float = setting(0.0, only=_NEURAL)
    ascents: int = setting(3, least=1, below=33, only=_NEURAL)
    biased: bool = setting(False, only=_NEURAL)


@dataclass(frozen=True)
class SamplerSettings:
    kind: Literal["auto", "full", "neighbor", "fastgcn", "ladies"] = setting("auto", only=_SKELETON)
    batch_size: int = setting(512, least=1, only=_SKELETON)
    batches: int = setting(0, only=_SKELETON)
    fanout: int = setting(10, least=1, below=2**31, only=_SKELETON)
    layer_size: int = setting(2048, least=1, below=10**8, only=_SKELETON)

    @property
    def full_batch(self) -> bool:
        return self.kind in ("auto", "full")


@dataclass(frozen=True)
class CorrectionSettings:
    enabled: bool = setting(False, only=(*_TRAINED, *_ENSEMBLE))


@dataclass(frozen=True)
class TreeSettings:
    hops: int = setting(2, below=9, only=_TREES)
    labels: bool = setting(True, only=_TREES)
    leaves: int = setting(15, least=2, below=2**16, only=_TREES)
    leaf_size: int = setting(20, least=1, below=2**31, only=_TREES)
    column_dropout: float = setting(0.0, below=1, only=_TREES)
    row_dropout: float = setting(0.0, below=1, only=_TREES)
    random_splits: bool = setting(False, only=_TREES)


@dataclass(frozen=True)
class EnsembleSettings:
    tune: bool = setting(True, only=_ENSEMBLE)
    temperature: float = setting(1.0, least=1e-3, only=_ENSEMBLE)
    balance: float = setting(0.0, below=2, only=_ENSEMBLE)


@dataclass(frozen=True)
class SearchSettings:
    candidates: int = setting(0, only=_AUTO)
    epochs: int = setting(0, only=_AUTO)


@dataclass(frozen=True)
class TrainingSettings:
    optimizer: Literal["adam", "adamw", "rmsprop"] = setting("adam", only=_NEURAL)
    learning_rate: float = setting(0.01, least=1e-12, below=1e36, only=_TRAINED)
    weight_decay: float = setting(0.0, below=1e36, only=_TRAINED)
    averaging: float = setting(0.0, below=1, only=_NEURAL)
    warmup: int = setting(0, only=_NEURAL)
    plateau: int = setting(0, only=_NEURAL)
    epochs: int = setting(500, least=1, only=_TRAINED)
    patience: int = setting(0, only=_TRAINED)
    validate_every: int = setting(1, least=1, only=_TRAINED)
    seconds: float = setting(0.0, only=(*_TRAINED, *_ENSEMBLE, *_AUTO))
    select: Literal["metric", "loss", "last"] = setting("metric", only=_TRAINED)
    metric: Metric = "auto"
    precision: Precision = setting("auto", only=(*_NEURAL, *_ENSEMBLE, *_AUTO))
    seed: int = setting(0, below=SEEDS)


# A setting on the left has an effect only if the one on the right has none of these values.
_DEPENDENCIES: dict[str, tuple[str, tuple[Any, ...]]] = {
    "features.scale": ("features.own", (False,)),
    "features.components": ("features.own", (False,)),
    "model.edge_width": ("model.edge_features", (False,)),
    "propagation.alpha": ("propagation.tune", (True,)),
    "propagation.normalization": ("propagation.tune", (True,)),
    "label_input.reuse": ("label_input.rate", (0,)),
    "loss.epsilon": ("loss.kind", ("logistic", "savage")),
    "consistency.samples": ("consistency.weight", (0,)),
    "consistency.temperature": ("consistency.weight", (0,)),
    "consistency.warmup": ("consistency.weight", (0,)),
    "flag.ascents": ("flag.step", (0,)),
    "flag.biased": ("flag.step", (0,)),
    "trees.labels": ("trees.hops", (0,)),
    "ensemble.temperature": ("ensemble.tune", (True,)),
    "ensemble.balance": ("ensemble.tune", (True,)),
    "training.patience": ("training.select", ("last",)),
    "training.plateau": ("training.select", ("last",)),
    "sampler.batch_size": ("sampler.kind", ("auto", "full")),
    "sampler.batches": ("sampler.kind", ("auto", "full")),
    "sampler.fanout": ("sampler.kind", ("auto", "full", "fastgcn", "ladies")),
    "sampler.layer_size": ("sampler.kind", ("auto", "full", "neighbor")),
}
# The hidden layers that a setting needs.
_DEPTHS = dict.fromkeys(("model.width", "model.heads", "model.norm", "model.activation", "dropout.hidden"), 1)
_DEPTHS |= {"propagation.stage": 1, "model.residual": 2}


def why_unusable(key: str, spec: Field, values: Mapping[str, Any]) -> str | None:
    """Why a recipe with these values, by dotted key, has no use for a setting; None if it has."""
    if (only := spec.metadata.get("only")) and values["model.kind"] not in only:
        return f"has no effect on model.kind = {values['model.kind']}, only on {', '.join(only)}"
    if needed := _DEPTHS.get(key):
        output: Any = values["model.output"] if values["model.kind"] in _CONVOLUTIONS else "graph"
        if (hidden := ModelSettings(layers=values["model.layers"], output=output).hidden_layers) < needed:
            return f"has no effect with {hidden} hidden layers"
    switch, idle = _DEPENDENCIES.get(key, ("", ()))
    if switch and values[switch] in idle:
        return f"has no effect while {switch} = {str(values[switch]).lower()}"
    if key == "sampler.batch_size" and values["sampler.batches"]:
        return "has no effect unless sampler.batches = 0"
    return None
