"""What a diagnosis holds: plain values only."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

Standing = Literal["above", "chance", "below"]


@dataclass(frozen=True)
class ClassHomophily:
    """One class. The shares are among labelled neighbours, and None if the class has none."""

    name: Any
    labelled: int
    homophily: float | None
    """The share of this class's neighbours that are in it too."""
    chance: float | None
    """That share if the edges ignored the labels."""
    against_chance: Standing | None


@dataclass(frozen=True)
class DegreeBin:
    """How many nodes have from `low` to `high` neighbours, both included."""

    low: int
    high: int
    nodes: int


@dataclass(frozen=True)
class Diagnosis:
    """A figure that the data cannot give is None, with the reason in `notes`."""

    nodes: int
    edges: int
    classes: int
    labelled: int
    multilabel: bool
    isolated: int
    components: int
    largest_component: int
    unreached_share: float
    """The share of nodes with no path to a labelled one."""
    degrees: dict[str, float]
    """The `min`, `median`, `mean` and `max` number of neighbours."""
    degree_histogram: tuple[DegreeBin, ...]
    aggregator_noise: dict[str, float | None]
    """The noise power that `mean`, `sum`, `gcn` and `max` leave, where one node's is 1."""
    feature_smoothness: float | None
    information_gain: float | None
    labelled_pairs: int
    """The number of edges with both ends labelled."""
    label_smoothness: float | None
    label_smoothness_interval: tuple[float, float] | None
    label_smoothness_estimate: float | None
    adjusted_homophily: float | None
    against_chance: Standing | None
    class_homophily: tuple[ClassHomophily, ...]
    matrix_classes: tuple[Any, ...]
    """The names of the rows and columns of `class_matrix`: every class or, if there are very many, the largest."""
    class_matrix: tuple[tuple[int, ...], ...]
    """Row a, column b counts the class-b neighbours of class-a nodes, so an edge within a class counts twice."""
    notes: tuple[str, ...] = ()
    summary: str = ""

    def to_dict(self) -> dict[str, Any]:
        """The fields as strict JSON values."""
        return json.loads(json.dumps(asdict(self), allow_nan=False))
