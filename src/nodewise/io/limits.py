"""Sizes that no real input has, refused before anything is allocated."""

from __future__ import annotations

import psutil

from nodewise.errors import InputError

MAX_FEATURES = 2**24


def check_fits_in_memory(name: object, size: int) -> None:
    memory = psutil.virtual_memory().total
    if size > memory:
        raise InputError(
            f"{name} would unpack to {size / 2**30:,.1f} GiB, and this computer has {memory / 2**30:,.1f} GiB of "
            "memory. Check that the file is not damaged, or use a smaller graph."
        )


def check_feature_count(name: object, count: int) -> None:
    if count > MAX_FEATURES:
        raise InputError(
            f"{name} claims {count:,} feature columns; the limit is {MAX_FEATURES:,}. Number the features from 0."
        )


def check_class_count(name: str, classes: int, labelled: int) -> None:
    if (classes >= 10 and classes > 0.8 * labelled) or (classes >= 100 and classes > 0.5 * labelled):
        raise InputError(
            f"{name} has {classes:,} different values in {labelled:,} labelled rows, so it holds names or "
            "measurements, not classes. Name the column of classes with --label, or group the values first."
        )
