"""Figures that say how much a graph's neighbours add, and how much of that misleads (Hou et al., ICLR 2020).

They count each pair of neighbours once, whatever its direction or weight.
Only `aggregator_noise` and the estimate of λ_l read weights.
"""

from nodewise.diagnostics.diagnosis import describe
from nodewise.diagnostics.features import feature_smoothness, information_gain
from nodewise.diagnostics.labels import label_smoothness, model_label_smoothness
from nodewise.diagnostics.record import ClassHomophily, DegreeBin, Diagnosis
from nodewise.diagnostics.structure import aggregator_noise

__all__ = [
    "ClassHomophily",
    "DegreeBin",
    "Diagnosis",
    "aggregator_noise",
    "describe",
    "feature_smoothness",
    "information_gain",
    "label_smoothness",
    "model_label_smoothness",
]
