"""A recipe, its checks, and its round trip through TOML."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, asdict, dataclass, field, fields, is_dataclass, replace
from difflib import get_close_matches
from numbers import Integral, Real
from operator import attrgetter
from pathlib import Path
from typing import Any, cast, get_args

import tomli_w

from nodewise.errors import InputError
from nodewise.recipes import settings as tables

DEFAULT_RECIPE = "gcn"

_FOLDER = Path(__file__).parent
_TEXTS = ("name", "description", "published")


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


@dataclass(frozen=True)
class Recipe:
    """All the settings of a fit. Start from `Recipe.load(name)` and change it with `set`."""

    name: str = "custom"
    description: str = ""
    published: str = ""
    features: tables.FeatureSettings = field(default_factory=tables.FeatureSettings)
    model: tables.ModelSettings = field(default_factory=tables.ModelSettings)
    propagation: tables.PropagationSettings = field(default_factory=tables.PropagationSettings)
    dropout: tables.DropoutSettings = field(default_factory=tables.DropoutSettings)
    label_input: tables.LabelInputSettings = field(default_factory=tables.LabelInputSettings)
    loss: tables.LossSettings = field(default_factory=tables.LossSettings)
    consistency: tables.ConsistencySettings = field(default_factory=tables.ConsistencySettings)
    flag: tables.FlagSettings = field(default_factory=tables.FlagSettings)
    sampler: tables.SamplerSettings = field(default_factory=tables.SamplerSettings)
    correct_and_smooth: tables.CorrectionSettings = field(default_factory=tables.CorrectionSettings)
    training: tables.TrainingSettings = field(default_factory=tables.TrainingSettings)

    def __post_init__(self) -> None:
        for key, spec, value in self._settings():
            _check_value(key, spec, value)
        values = self._values()
        for key, spec, value in self._settings():
            if value != spec.default and (reason := tables.why_unusable(key, spec, values)):
                raise InputError(f"{key} = {_spelled(value)} {reason}. Leave it out, or choose another recipe.")

    def _values(self) -> dict[str, Any]:
        return {key: value for key, _, value in self._settings()}

    def _settings(self) -> Iterator[tuple[str, Field, Any]]:
        for name, table in vars(self).items():
            if is_dataclass(table):
                yield from ((f"{name}.{spec.name}", spec, getattr(table, spec.name)) for spec in fields(table))

    @property
    def trains(self) -> bool:
        return self.model.kind != "label-propagation"

    def uses(self, key: str) -> bool:
        """Whether a setting has any effect on this recipe."""
        return any(
            name == key and not tables.why_unusable(key, spec, self._values()) for name, spec, _ in self._settings()
        )

    def get(self, key: str) -> Any:
        """A setting's value, by its dotted key."""
        return attrgetter(key)(self)

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Recipe) -> Recipe:
        """A named recipe, or one from a TOML file. A file may start from a named one, with `extends = "gcn"`."""
        if isinstance(source, Recipe):
            return source
        if not isinstance(source, str | os.PathLike):
            raise InputError("A recipe is a name, a TOML file or a Recipe. Pass a dict of changes as `settings=`.")
        names = recipe_names()
        path = _FOLDER / f"{source}.toml" if source in names else Path(source)
        if not path.is_file():
            hint = _suggestion(str(source), names)
            raise InputError(f"'{source}' is neither a recipe's name nor a file.{hint} `nodewise recipes` lists them.")
        try:
            return cls.from_dict({"name": path.stem} | tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is not a TOML file in UTF-8: {error}.") from error
        except InputError as error:
            raise InputError(f"{path}: {error}") from error

    @classmethod
    def from_dict(cls, tree: Mapping[str, Any]) -> Recipe:
        changes = dict(tree)
        parent = changes.pop("extends", None)
        if parent is not None and parent not in recipe_names():
            raise InputError(f"extends = {parent!r} is not a named recipe. `nodewise recipes` lists them.")
        base = cls() if parent is None else cls.load(parent)
        return replace(base.set({key: changes[key] for key in changes if key not in _TEXTS}), **_texts(changes))

    def set(self, changes: Mapping[str, Any]) -> Recipe:
        """A copy with these settings changed, as in `recipe.set({"loss.kind": "loge"})`.

        Other settings that the change leaves with no effect go back to their defaults.
        """
        given = dict(_flattened(changes))
        specs, values = {key: spec for key, spec, _ in self._settings()}, self._values()
        if given.keys() & {"propagation.alpha", "propagation.normalization"}:
            given.setdefault("propagation.tune", False)
        for key, value in given.items():
            if key not in specs:
                hint = _suggestion(key, specs)
                raise InputError(f"There is no setting '{key}'.{hint} `nodewise recipes gat` shows a recipe's keys.")
            _check_value(key, specs[key], value)
            values[key] = value if isinstance(value, str) else cast(type, specs[key].type)(value)
        by_table: dict[str, dict[str, Any]] = {}
        for key, spec in specs.items():
            if key not in given and tables.why_unusable(key, spec, values):
                values[key] = spec.default
            by_table.setdefault(key.partition(".")[0], {})[spec.name] = values[key]
        changed = replace(self, **{table: replace(getattr(self, table), **new) for table, new in by_table.items()})
        return changed if changed == self or _only_run_options(given) else replace(changed, published="")

    def to_dict(self) -> dict[str, Any]:
        """The recipe as plain values: every setting that has an effect."""
        tree: dict[str, Any] = {key: text for key, text in asdict(self).items() if key in _TEXTS and text}
        values = self._values()
        for key, spec, value in self._settings():
            if not tables.why_unusable(key, spec, values):
                tree.setdefault(key.partition(".")[0], {})[spec.name] = value
        return tree

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict())


def _only_run_options(keys: Iterable[str]) -> bool:
    """Whether these settings leave a recipe the one whose score was published."""
    return set(keys) <= {"training.seed", "training.precision"}


def _texts(tree: Mapping[str, Any]) -> dict[str, Any]:
    return {key: str(tree[key]) for key in _TEXTS if key in tree}


def _flattened(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _check_value(key: str, spec: Field, value: Any) -> None:
    if choices := get_args(spec.type):
        valid, wanted = value in choices, f"one of {', '.join(choices)}"
    elif spec.type is bool:
        valid, wanted = isinstance(value, bool), "true or false"
    else:
        least, below = spec.metadata["least"], spec.metadata["below"]
        number = isinstance(value, Integral if spec.type is int else Real) and not isinstance(value, bool)
        valid = number and least <= value < below
        wanted = f"a {'whole ' * (spec.type is int)}number of at least {least:g}"
        wanted += f" and below {below}" if below < float("inf") else ""
    if not valid:
        raise InputError(f"{key} must be {wanted}, not {_spelled(value)}.")


def _spelled(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else repr(value)


def _suggestion(typed: str, known: Iterable[str]) -> str:
    known = list(known)
    close = [each for each in known if each.endswith(f".{typed}")] or get_close_matches(typed, known, n=1)
    return f" Did you mean {' or '.join(close)}?" if close else ""
