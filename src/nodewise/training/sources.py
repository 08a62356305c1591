"""Where an epoch's batches come from. Full batch is a source of one batch.

With several ranks, each gets its part of every batch: None, if no labelled target is left for it.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeAlias, cast

import numpy as np

from nodewise import ranks, sampling
from nodewise.dataset import Labels
from nodewise.kernels.devices import CPU, next_seed, upload
from nodewise.nn import Network
from nodewise.training.batch import Batch, Inputs, sampled_batch
from nodewise.training.classifier import Classifier

Source: TypeAlias = Callable[[], Iterator[Batch | None]]


def batch_source(classifier: Classifier, inputs: Inputs, train: Labels) -> Source:
    recipe, others = classifier.recipe, np.empty(0, np.int64)
    if recipe.consistency.weight:
        others = np.setdiff1d(np.arange(inputs.graph.num_nodes), train.nodes)
    return (_FullBatch if recipe.sampler.full_batch else _Sampled)(classifier, inputs, train, others)


class _FullBatch:
    def __init__(self, classifier: Classifier, inputs: Inputs, train: Labels, others: np.ndarray) -> None:
        self.classifier, self.train, self.own = classifier, train, ranks.current().own
        self.others = np.ones(len(others[self.own]), bool)
        targets = np.concatenate([train.nodes[self.own], others[self.own]])
        self.batch = classifier.batch(inputs, targets, training=True, whole=bool(classifier.calibrated_layers))

    def __call__(self) -> Iterator[Batch | None]:
        shown = self.classifier.choose_shown(len(self.train))
        batch = self.classifier.show(self.batch, self.classifier.place(self.batch, self.train[shown]))
        hidden = ~shown[self.own]
        if shown.any():
            scored = upload(np.flatnonzero(np.concatenate([hidden, self.others])), batch.target_rows.device)
            batch = replace(batch, target_rows=batch.target_rows.index_select(0, scored))
        yield batch.scored_on(self.train[self.own][hidden]) if hidden.any() else None


class _Sampled:
    """The labels to show are drawn once an epoch, and the targets come from the rest.

    So no target ever sees its own label, not even through the predictions of label reuse, which are exact.
    """

    def __init__(self, classifier: Classifier, inputs: Inputs, train: Labels, others: np.ndarray) -> None:
        assert isinstance(classifier.network, Network)  # Recipes refuse a sampler for any other.
        self.classifier, self.train, self.others, self.settings = classifier, train, others, classifier.recipe.sampler
        kinds = {
            "neighbor": sampling.NeighborSampler,
            "fastgcn": sampling.FastGCNSampler,
            "ladies": sampling.LadiesSampler,
        }
        size = self.settings.fanout if self.settings.kind == "neighbor" else self.settings.layer_size
        sampler = kinds[self.settings.kind](inputs.graph, size)
        self.network, self.device = classifier.network, inputs.device
        self.sample = partial(sampled_batch, inputs, hops=self.network.hops, sampler=sampler, dtype=classifier.dtype)
        self.whole = classifier.batch(inputs, train.nodes, whole=True) if classifier.recipe.label_input.rate else None

    def __call__(self) -> Iterator[Batch | None]:
        classifier, whole, own = self.classifier, self.whole, ranks.current().own
        shown = classifier.choose_shown(len(self.train))
        columns = classifier.show(whole, classifier.place(whole, self.train[shown])).label_columns if whole else None
        generator, hidden = np.random.default_rng(int(next_seed())), self.train[~shown]
        count = min(len(hidden), self.settings.batches or math.ceil(len(hidden) / self.settings.batch_size))
        parts = [hidden[rows] for rows in np.array_split(generator.permutation(len(hidden)), count)]

        def prepare(labels: Labels) -> Batch | None:
            others = generator.choice(self.others, min(len(labels), len(self.others)), replace=False)
            seed, labels = int(generator.integers(2**31)), labels[own]
            if not len(labels):
                return None
            batch = self.sample(np.concatenate([labels.nodes, others[own]]), seed=seed)
            if self.device != CPU:
                self.network.load_blocks(cast(list, batch.blocks), self.device)
            shown_here = None if columns is None else columns.index_select(0, upload(batch.nodes, self.device))
            return replace(batch, label_columns=shown_here).scored_on(labels)

        return _one_ahead(prepare, parts)


def _one_ahead(prepare: Callable[[Labels], Batch | None], parts: Sequence[Labels]) -> Iterator[Batch | None]:
    """Prepare each batch, and copy it to the device, in a thread while the one before it trains."""
    with ThreadPoolExecutor(1) as worker:
        ready = prepare(parts[0])
        for part in parts[1:]:
            pending = worker.submit(prepare, part)
            yield ready
            ready = pending.result()
        yield ready
