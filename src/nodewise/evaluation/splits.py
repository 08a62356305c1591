"""Divides the labelled nodes into training, validation and test sets."""

import logging
import math
import re
from collections.abc import Sequence

import numpy as np

from nodewise.dataset import Dataset, Split
from nodewise.errors import InputError

Shares = tuple[float, float, float]

DEFAULT_SHARES: Shares = (0.7, 0.15, 0.15)

_NUMBER = r"\s*(\d*\.?\d+)\s*%?\s*"
_SHOWN_CLASSES = 5
_CAN_SPARE_ONE = 4


def looks_like_shares(text: str) -> bool:
    """Whether a --split is numbers, such as 70/10/20, and not a column's name."""
    return re.fullmatch(f"{_NUMBER}(?:[/,:]{_NUMBER})+", text) is not None


def parse_shares(split: str | Sequence[float] | None) -> Shares | None:
    """Read percentages such as 70/10/20, or fractions."""
    if split is None:
        return None
    if isinstance(split, str) and not looks_like_shares(split):
        raise InputError(
            f"split={split!r} is not shares such as '70/10/20'. Name a column in nodewise.load(split=...)."
        )
    parts = [float(part) for part in (re.findall(_NUMBER, split) if isinstance(split, str) else split)]
    total = sum(parts)
    if len(parts) != 3 or min(parts) <= 0 or not (math.isclose(total, 100) or math.isclose(total, 1)):
        raise InputError(f"--split takes three positive shares that add up to 100, such as 70/10/20, not {split}.")
    return parts[0] / total, parts[1] / total, parts[2] / total


def shuffled(data: Dataset, nodes: np.ndarray, seed: int, stratified: bool) -> np.ndarray:
    """The nodes in random order. If `stratified`, each run of them has about the classes' overall shares.

    A class's first node then comes at the very start, so that the training set gets one.
    """
    generator = np.random.default_rng(seed)
    nodes = generator.permutation(nodes)
    if not stratified or data.multilabel:
        return nodes
    nodes = nodes[np.argsort(data.labels[nodes], kind="stable")]
    sizes = np.unique(data.labels[nodes], return_counts=True)[1]
    places = np.concatenate([(np.arange(size) + generator.random()) / size * (np.arange(size) > 0) for size in sizes])
    return nodes[np.argsort(places, kind="stable")]


def random_split(data: Dataset, shares: Shares, seed: int, stratified: bool = False) -> Split:
    nodes = shuffled(data, data.labelled, seed, stratified)
    parts = np.split(nodes, np.rint(np.cumsum(shares[:2]) * len(nodes)).astype(int))
    if not all(map(len, parts)):
        raise InputError(f"{len(nodes)} labelled nodes are too few to train, validate and test on. Label more nodes.")
    return Split(*map(np.sort, parts))


def folds(data: Dataset, nodes: np.ndarray, count: int, seed: int) -> list[Split]:
    """Stratified cross-validation: each node is tested once, by a model that validates on a share of the others."""
    order = shuffled(data, nodes, seed, stratified=True)
    if not data.multilabel:
        order = order[np.argsort(data.labels[order], kind="stable")]
    rests = (np.delete(order, np.s_[fold::count]) for fold in range(count))
    return [
        with_validation(data, Split(rest, rest[:0], np.sort(order[fold::count])), seed)
        for fold, rest in enumerate(rests)
    ]


def with_validation(data: Dataset, split: Split, seed: int) -> Split:
    """The split, with some training nodes set aside for validation if it has none."""
    if len(split.valid) or len(split.train) < 2:
        return split
    nodes = shuffled(data, split.train, seed, stratified=True)
    held = np.arange(len(nodes)) >= len(nodes) - math.ceil(DEFAULT_SHARES[1] * len(nodes))
    if not data.multilabel:  # Without a node of a rare class, validation would favour the models that ignore it.
        _, last, sizes = np.unique(data.labels[nodes[::-1]], return_index=True, return_counts=True)
        held[::-1][last[sizes >= _CAN_SPARE_ONE]] = True
    return Split(np.sort(nodes[~held]), np.sort(nodes[held]), split.test)


def check_classes(data: Dataset, nodes: np.ndarray) -> None:
    """Refuse labels that leave nothing to learn, and warn of classes that can't be learned well."""
    if not len(nodes):
        raise InputError("No node has a label to train on. Check --label, --unlabelled and --split.")
    counts = data.labels_of(nodes).indicators(len(data.classes)).sum(0)
    if not data.multilabel and np.count_nonzero(counts) < 2:
        raise InputError(
            f"Every label is '{data.classes[counts.argmax()]}', and telling classes apart takes at least two. "
            "Label some nodes of another class, or check --label."
        )
    if single := [f"'{data.classes[index]}'" for index in np.flatnonzero(counts == 1)]:
        names = ", ".join(single[:_SHOWN_CLASSES]) + (
            f" and {len(single) - _SHOWN_CLASSES} more" * (len(single) > _SHOWN_CLASSES)
        )
        logging.getLogger("nodewise").warning(
            f"Classes with a single labelled node can't be learned or scored reliably: {names}. Label more of them."
        )
