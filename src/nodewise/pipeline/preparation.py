"""Turns the data's features into a network's inputs: scales them, and adds those that come from the graph."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp

from nodewise.dataset import Matrix
from nodewise.errors import InputError
from nodewise.features import scaling
from nodewise.features.deepwalk import deepwalk_features, extend_embedding
from nodewise.features.spectra import fit_components, spectral_features
from nodewise.features.topology import topology_features
from nodewise.graph import Graph
from nodewise.recipes import Recipe
from nodewise.recipes.settings import FeatureSettings
from nodewise.training import Inputs

LAZY_FROM = 2**18  # Feature cells.

# Features that depend on the graph alone, so that every run on it shares them.
_by_graph: WeakKeyDictionary[Graph, dict[tuple, np.ndarray]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Preparation:
    recipe: Recipe
    fitted: dict[str, np.ndarray] = field(default_factory=dict)
    """Scales, components and embeddings. They are fitted on first use, and never on labels."""

    def inputs(self, graph: Graph, features: Matrix, nodes: np.ndarray | None = None) -> Inputs:
        """The inputs of the whole graph or, once fitted, of the subgraph of `nodes`."""
        settings, model, rows = self.recipe.features, self.recipe.model, slice(None) if nodes is None else nodes
        features = features if nodes is None else features[nodes]
        many = isinstance(features, np.ndarray) and features.size >= LAZY_FROM
        if nodes is None and many and only_scales(self.recipe, graph):  # No copy, so a store's stay on disk.
            scale = self._once("own", lambda: scaling.fit_scale(features))
            return Inputs(graph, scaling.Scaled(np.ascontiguousarray(features, np.float32), scale))
        blocks: list[Matrix] = []
        side: list[Matrix] = []
        if model.side_columns >= features.shape[1] and model.side_columns:
            raise InputError(f"model.side_columns must be below the data's {features.shape[1]} feature columns.")
        if model.side_columns:
            last = features[:, -model.side_columns :]
            side.append(self._standard("side", last if isinstance(last, np.ndarray) else last.toarray()))
            features = features[:, : -model.side_columns]
        if settings.own:
            blocks.append(self._compressed("own", self._scaled(features), settings.components))
        if settings.edge_sums and graph.edge_features is not None:
            blocks.append(self._standard("edge_sums", np.hstack([edge_sums(each)[rows] for each in graph.directions])))
        if settings.spectral:
            places = self._once("coordinates", lambda: shared(graph, spectral_features, settings.spectral))
            blocks.append(self._standard("spectral", extend_embedding(graph, places)[rows]))
        if settings.deepwalk:
            seed = self.recipe.training.seed
            places = self._once("embedding", lambda: deepwalk_features(graph, width=settings.deepwalk, seed=seed))
            blocks.append(self._standard("deepwalk", extend_embedding(graph, places)[rows]))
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

    def narrow(self, features: Matrix, count: int) -> np.ndarray:
        """The scaled features in at most `count` dense columns."""
        block = self._compressed(
            "own" if count == self.recipe.features.components else "narrow", self._scaled(features), count
        )
        return block if isinstance(block, np.ndarray) else block.toarray()

    def _once(self, name: str, fit: Callable[[], np.ndarray]) -> np.ndarray:
        if name not in self.fitted:
            self.fitted[name] = fit()
        return self.fitted[name]

    def _scaled(self, features: Matrix) -> Matrix:
        match self.recipe.features.scale:
            case "row":
                return scaling.normalize_rows(features)
            case "tfidf":
                return scaling.apply_rarity(features, self._once("rarity", lambda: scaling.fit_rarity(features)))
            case "standard":
                return self._standard("own", features)
        return features

    def _standard(self, name: str, block: Matrix) -> Matrix:
        return scaling.apply_scale(block, self._once(name, lambda: scaling.fit_scale(block)))

    def _compressed(self, name: str, block: Matrix, count: int) -> Matrix:
        """The block's first `count` components, centred, if it has more columns than that."""
        if not 0 < count < block.shape[1]:
            return block
        components = block @ self._once(f"{name}.components", lambda: fit_components(block, count))
        return components - self._once(f"{name}.centre", lambda: components.mean(0))


def only_scales(recipe: Recipe, graph: Graph) -> bool:
    """Whether a recipe's inputs are just the standardised features."""
    settings = replace(recipe.features, edge_sums=recipe.features.edge_sums and graph.edge_features is not None)
    return settings == FeatureSettings() and not recipe.model.side_columns


def shared(graph: Graph, compute: Callable[..., np.ndarray], *arguments: int) -> np.ndarray:
    """`compute(graph, *arguments)`, kept for as long as the graph is."""
    kept = _by_graph.setdefault(graph, {})
    if (compute, *arguments) not in kept:
        kept[compute, *arguments] = compute(graph, *arguments)
    return kept[compute, *arguments]


def _topology(graph: Graph, nodes: np.ndarray | None) -> np.ndarray:
    if nodes is not None and (topology_features,) not in _by_graph.get(graph, ()):
        return topology_features(graph, nodes)
    return shared(graph, topology_features)[slice(None) if nodes is None else nodes]


def edge_sums(graph: Graph) -> np.ndarray:
    def of(block: Graph) -> np.ndarray:
        incidence = np.ones(block.num_entries, np.float32), np.arange(block.num_entries), block.indptr
        return sp.csr_array(incidence, shape=(block.num_nodes, block.num_entries)) @ block.edge_features

    return np.vstack([of(block) for _, block in graph.row_blocks()])


def _side_by_side(blocks: list[Matrix]) -> Matrix:
    if len(blocks) == 1:
        return blocks[0]
    return sp.hstack(list(map(sp.csr_array, blocks)), format="csr") if sp.issparse(blocks[0]) else np.hstack(blocks)
