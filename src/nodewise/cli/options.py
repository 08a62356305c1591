"""The options that several commands share."""

import inspect
import os
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nodewise.cli import terminal
from nodewise.errors import InputError
from nodewise.recipes import ABLATED_RECIPE, DEFAULT_RECIPE

if TYPE_CHECKING:
    from nodewise.dataset import Dataset

_RECIPE_HELP = (
    f"A name from `nodewise recipes`, or a TOML file. By default {DEFAULT_RECIPE}; to ablate, {ABLATED_RECIPE}."
)

Device = Annotated[str, typer.Option(metavar="auto|cpu|cuda", help="Where networks run. auto is the CPU.")]


def _data(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Data", show_default=False)


def _recipe(text: str, metavar: str, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Recipe")


@dataclass(frozen=True)
class DataOptions:
    data: Annotated[str, typer.Argument(help="A node table, a graph file, a benchmark folder or a public set's name.")]
    edges: Annotated[str | None, _data("The edge table.", "FILE")] = None
    label: Annotated[str | None, _data("The column to predict. Blank means unlabelled.", "COL")] = None
    id: Annotated[str | None, _data("The node table's id column.", "COL")] = None
    source: Annotated[str | None, _data("The column where edges start.", "COL")] = None
    target: Annotated[str | None, _data("The column where edges end.", "COL")] = None
    weight: Annotated[str | None, _data("The column of edge weights.", "COL")] = None
    features: Annotated[str | None, _data("More features: a .npy matrix, a table or a JSON map.", "FILE")] = None
    drop: Annotated[list[str] | None, _data("A column to leave out. Repeatable.", "COL")] = None
    type: Annotated[list[str] | None, _data("How to read a column. Repeatable.", "COL=KIND")] = None
    unlabelled: Annotated[str | None, _data("A label that means unknown.", "VALUE")] = None
    multilabel: Annotated[bool, _data("A node may have several labels.", None, "--multilabel")] = False
    directed: Annotated[bool, _data("Keep the edges' direction.", None, "--directed")] = False
    split: Annotated[
        str | None, _data("Train/validation/test shares, or a column of marks or dates.", "70/10/20|COL")
    ] = None

    @property
    def shares(self) -> str | None:
        from nodewise.evaluation.splits import looks_like_shares

        return self.split if self.split and looks_like_shares(self.split) else None

    @property
    def files(self) -> list[str | None]:
        return [self.data, self.edges, self.features]

    def load(self, store: Path | None = None) -> "Dataset":
        """Read the data, into a store if one is named, and say how it was read."""
        import nodewise as nw

        given: dict[str, Any] = vars(self) | {"drop": self.drop or (), "split": None if self.shares else self.split}
        given["types"] = dict(_pair(each, "--type", "COL=KIND", str.rpartition) for each in given.pop("type") or ())
        data = nw.prepare(out=store, **given) if store else nw.load(**given)
        for note in (*data.notes, f"Read {data.summary}."):
            terminal.say(note)
        return data


@dataclass(frozen=True)
class RecipeOptions:
    recipe: Annotated[str | None, _recipe(_RECIPE_HELP, "NAME|FILE")] = None
    set: Annotated[list[str] | None, _recipe("Change a setting, as in loss.kind=loge. Repeatable.", "KEY=VALUE")] = None
    epochs: Annotated[int | None, _recipe("Train exactly this many epochs, with no early stop.", "N")] = None
    time: Annotated[
        float | None, _recipe("The time budget. The default of auto follows the graph's size.", "SECONDS")
    ] = None
    metric: Annotated[str | None, _recipe("accuracy, macro_f1, micro_f1, roc_auc or average_precision.", "NAME")] = None
    seed: Annotated[int | None, _recipe("The random seed; the recipe's own (0) by default.", "N")] = None
    device: Device = "auto"
    precision: Annotated[str | None, _recipe("auto, float32 or bfloat16.", "NAME")] = None
    threads: Annotated[int | None, _recipe("The most threads to use; every core by default.", "N")] = None
    memory: Annotated[float | None, _recipe("Plan the training to fit in this much memory.", "GIB")] = None

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads > 0:  # Reading and writing obey this, as their libraries load.
            os.environ["OMP_NUM_THREADS"] = str(self.threads)

    def arguments(self, default: str = DEFAULT_RECIPE) -> dict[str, Any]:
        """The keyword arguments of `fit` and `evaluate`. A bad one is refused here, before any data is read."""
        from nodewise.api import configure
        from nodewise.pipeline.resources import resolve_device

        resolve_device(self.device)
        pairs = (_pair(each, "--set", "KEY=VALUE", str.partition) for each in self.set or ())
        options = {name: getattr(self, name) for name in ("epochs", "time", "metric", "seed", "precision")}
        recipe = configure(self.recipe or default, settings={key: _value(text) for key, text in pairs}, **options)
        return {"recipe": recipe, "device": self.device, "threads": self.threads, "memory": self.memory}


def parse_variations(options: list[str]) -> dict[str, list[Any]]:
    variations: dict[str, list[Any]] = {}
    for key, values in (_pair(each, "--vary", "KEY=A,B", str.partition) for each in options):
        variations.setdefault(key, []).extend(_value(text.strip()) for text in values.split(","))
    return variations


def _pair(text: str, option: str, form: str, cut: Callable[[str, str], tuple[str, str, str]]) -> tuple[str, str]:
    key, _, value = map(str.strip, cut(text, "="))
    if not key or not value:
        raise InputError(f"{option} takes {form}, not '{text}'.")
    return key, value


def _value(text: str) -> Any:
    """A TOML value, a number as people type it (.5), or else a bare word."""
    try:
        return tomllib.loads(f"value = {text.lower()}")["value"]
    except tomllib.TOMLDecodeError:
        try:
            return float(text)
        except ValueError:
            return text.lower()


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of a command's dataclass parameters as parameters of the command itself."""
    own = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {each.name: each.annotation for each in own if is_dataclass(each.annotation)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def expanded(**given: Any) -> None:
        built = {name: groups[name](**{key: given.pop(key) for key in keys}) for name, keys in members.items()}
        command(**built, **given)

    parameters = [member for each in own for member in members.get(each.name, {each.name: each}).values()]
    expanded.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])  # type: ignore[attr-defined]
    expanded.__annotations__ = {each.name: each.annotation for each in parameters}
    return expanded
