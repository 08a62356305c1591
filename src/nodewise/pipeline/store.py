"""The saved model: a predictor and its data, in one file."""

from pathlib import Path
from typing import Any

from torch import nn

from nodewise.dataset import Dataset
from nodewise.io import container
from nodewise.pipeline import Predictor, make_predictor
from nodewise.pipeline.predictor import under
from nodewise.recipes import Recipe

FORMAT_VERSION = 1

_STATE = "state."


def save(path: Path, predictor: Predictor, data: Dataset, extras: dict[str, Any]) -> None:
    """`extras` are JSON values, which `load` gives back."""
    (record, learned), (data_record, arrays) = predictor.pack(), container.pack_dataset(data)
    arrays |= {_STATE + name: array for name, array in learned.items()}
    container.write(path, FORMAT_VERSION, record | data_record | {"extras": extras}, arrays)


def load(path: Path, module: nn.Module | None = None) -> tuple[Predictor, Dataset, dict[str, Any]]:
    record, arrays = container.read(path, FORMAT_VERSION, "fit the model again")
    predictor = make_predictor(Recipe.from_dict(record["recipe"])).unpack(record, under(_STATE, arrays), module)
    return predictor, container.unpack_dataset(record, arrays), record["extras"]
