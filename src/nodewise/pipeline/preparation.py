"""Turns the data's features into a network's inputs: scales them, and adds those that come from the graph."""

from __future__ import annotations

from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from nodewise.dataset import Matrix
from nodewise.errors import InputError
from nodewise.features import scaling
from nodewise.features.deepwalk import deepwalk_features, extend_embedding
from nodewise.features.topology import topology_features
from nodewise.graph import Graph
from nodewise.recipes import Recipe
from nodewise.training import Inputs

# They depend on the graph alone, so every run on it shares them.
_topologies: WeakKeyDictionary[Graph, np.ndarray] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Preparation:
    recipe: Recipe
    fitted: dict[str, np.ndarray] = field(default_factory=dict)
    """Each block's scale, and DeepWalk's vectors. They are fitted on first use, and never on labels."""

    def inputs(self, graph: Graph, features: Matrix, nodes: np.ndarray | None = None) -> Inputs:
        """The inputs of the whole graph or, once fitted, of the subgraph of `nodes`."""
        settings, model, rows = self.recipe.features, self.recipe.model, slice(None) if nodes is None else nodes
        features = features if nodes is None else features[nodes]
        blocks: list[Matrix] = []
        side: list[Matrix] = []
        if model.side_columns >= features.shape[1] and model.side_columns:
            raise InputError(f"model.side_columns must be below the data's {features.shape[1]} feature columns.")
        if model.side_columns:
            last = features[:, -model.side_columns :]
            side.append(self._standard("side", last if isinstance(last, np.ndarray) else last.toarray()))
            features = features[:, : -model.side_columns]
        if settings.own:
            blocks.append(self._scaled(features))
        if settings.edge_sums and graph.edge_features is not None:
            blocks.append(self._standard("edge_sums", np.hstack([edge_sums(each)[rows] for each in graph.directions])))
        if settings.deepwalk:
            blocks.append(self._standard("deepwalk", self._embedding(graph)[rows]))
        if settings.topology:
            (side if model.kind == "cs-gnn" else blocks).append(self._standard("topology", _topology(graph, nodes)))
        if not blocks:
            raise InputError(
                f"The recipe {self.recipe.name} leaves out the nodes' own features, and this data has no edge "
                "features to take their place. Give the edge table more columns, or --set features.own=true."
            )
        return Inputs(
            graph if nodes is None else graph.subgraph(nodes), _side_by_side(blocks), np.hstack(side) if side else None
        )

    def _scaled(self, features: Matrix) -> Matrix:
        if self.recipe.features.scale == "row":
            return scaling.normalize_rows(features)
        return self._standard("own", features) if self.recipe.features.scale == "standard" else features

    def _standard(self, name: str, block: Matrix) -> Matrix:
        if name not in self.fitted:
            self.fitted[name] = scaling.fit_scale(block)
        return scaling.apply_scale(block, self.fitted[name])

    def _embedding(self, graph: Graph) -> np.ndarray:
        if "embedding" not in self.fitted:
            width, seed = self.recipe.features.deepwalk, self.recipe.training.seed
            self.fitted["embedding"] = deepwalk_features(graph, width=width, seed=seed)
        return extend_embedding(graph, self.fitted["embedding"])


def _topology(graph: Graph, nodes: np.ndarray | None) -> np.ndarray:
    if nodes is not None:
        return _topologies[graph][nodes] if graph in _topologies else topology_features(graph, nodes)
    if graph not in _topologies:
        _topologies[graph] = topology_features(graph)
    return _topologies[graph]


def edge_sums(graph: Graph) -> np.ndarray:
    incidence = np.ones(graph.num_entries, np.float32), np.arange(graph.num_entries), graph.indptr
    return sp.csr_array(incidence, shape=(graph.num_nodes, graph.num_entries)) @ graph.edge_features


def _side_by_side(blocks: list[Matrix]) -> Matrix:
    if len(blocks) == 1:
        return blocks[0]
    return sp.hstack(list(map(sp.csr_array, blocks)), format="csr") if sp.issparse(blocks[0]) else np.hstack(blocks)
