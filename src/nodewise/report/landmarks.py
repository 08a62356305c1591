"""Public benchmarks on the λ_f–λ_l plane, from `nodewise diagnose --labels all`. A test measures them again."""

from typing import NamedTuple


class Landmark(NamedTuple):
    name: str
    feature_smoothness: float
    label_smoothness: float
    name_on_right: bool = True


LANDMARKS = (
    Landmark("Cora", 0.04256, 0.1900, name_on_right=False),
    Landmark("CiteSeer", 0.02830, 0.2645, name_on_right=False),
    Landmark("Amazon Photo", 0.8513, 0.1728, name_on_right=False),
    Landmark("Tolokers", 0.2638, 0.4055),
    Landmark("Minesweeper", 0.3812, 0.3172),
    Landmark("Chameleon (filtered)", 0.02786, 0.7639),
    Landmark("Actor", 0.01991, 0.7833, name_on_right=False),
    Landmark("Texas", 0.1480, 0.9391),
)
