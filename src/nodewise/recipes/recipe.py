"""A recipe, its checks, and its round trip through TOML."""

from __future__ import annotations

import math
import os
import tomllib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass, replace
from difflib import get_close_matches
from functools import cache
from numbers import Integral, Real
from operator import attrgetter
from pathlib import Path
from typing import Any, cast, get_args

from nodewise.errors import InputError
from nodewise.recipes import settings as tables

DEFAULT_RECIPE = "auto"
ABLATED_RECIPE = "gcn"  # The default of an ablation: a search has no tricks of its own to turn off.

_FOLDER = Path(__file__).parent
_TEXTS = ("name", "description", "published")


def recipe_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


@dataclass(frozen=True)
class Member:
    """One recipe of an ensemble. Only the ratios of the weights count."""

    recipe: Recipe
    weight: float = 1.0

    def __post_init__(self) -> None:
        if not isinstance(self.weight, Real) or not 0 < self.weight < math.inf:
            raise InputError(f"A member's weight must be a number above 0, not {self.weight!r}.")
        if (kind := self.recipe.model.kind) in ("auto", "ensemble", "custom"):
            raise InputError(f"A member can't have model.kind = {kind}.")

    @classmethod
    def from_dict(cls, tree: Any, number: int) -> Member:
        try:
            if not isinstance(tree, Mapping):
                raise InputError("it must be a [[members]] table.")
            settings = {"name": tree.get("extends", "member")} | {key: tree[key] for key in tree if key != "weight"}
            return cls(Recipe.from_dict(settings), tree.get("weight", 1.0))
        except InputError as error:
            raise InputError(f"Member {number}: {error}") from error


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
    trees: tables.TreeSettings = field(default_factory=tables.TreeSettings)
    ensemble: tables.EnsembleSettings = field(default_factory=tables.EnsembleSettings)
    search: tables.SearchSettings = field(default_factory=tables.SearchSettings)
    training: tables.TrainingSettings = field(default_factory=tables.TrainingSettings)
    members: tuple[Member, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.members) != (self.model.kind == "ensemble"):
            raise InputError('model.kind = "ensemble" and [[members]] tables go together: give both or neither.')
        for key, spec, value in self._settings():
            _check_value(key, spec, value)
        values = self._values()
        for key, spec, value in self._settings():
            if value != spec.default and (reason := tables.why_unusable(key, spec, values)):
                raise InputError(f"{key} = {_spelled(value)} {reason}. Leave it out, or choose another recipe.")

    def _values(self) -> dict[str, Any]:
        return {key: value for key, _, value in self._settings()}

    def _settings(self) -> Iterator[tuple[str, Field, Any]]:
        return ((key, spec, read(self)) for key, (spec, read) in _keys().items())

    @property
    def trains(self) -> bool:
        return self.model.kind != "label-propagation"

    @property
    def reads_edges(self) -> bool:
        features, kind = self.features, self.model.kind
        if self.correct_and_smooth.enabled or features.topology or features.deepwalk or features.spectral:
            return True
        if self.members:
            return any(member.recipe.reads_edges for member in self.members)
        return features.edge_sums or (self.trees.hops > 0 if kind == "trees" else kind != "mlp")

    @property
    def hops(self) -> int:
        """How many times one pass of its network reads the graph."""
        return {"mlp": 0, "appnp": self.propagation.steps}.get(self.model.kind, self.model.layers)

    @property
    def searches(self) -> bool:
        return self.model.kind == "auto"

    def uses(self, key: str) -> bool:
        """Whether a setting has any effect on this recipe."""
        return key in _keys() and not tables.why_unusable(key, _keys()[key][0], self._values())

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
        path = _FOLDER / f"{source}.toml" if source in names else Path(source).expanduser()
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
        if (listed := changes.pop("members", None)) is not None:
            listed = listed if isinstance(listed, list) else [listed]
            base = base.with_members(Member.from_dict(each, number) for number, each in enumerate(listed, 1))
        return replace(base.set({key: changes[key] for key in changes if key not in _TEXTS}), **_texts(changes))

    def with_members(self, members: Iterable[Member]) -> Recipe:
        """An ensemble of these members, with those of this recipe's settings that an ensemble can use."""
        return self._with(self._values() | {"model.kind": "ensemble"}, (), members=tuple(members))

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
        changed = self._with(values, given, members=self.members if values["model.kind"] == "ensemble" else ())
        return changed if changed == self or _only_run_options(given) else replace(changed, published="")

    def renamed(self, name: str, description: str = "") -> Recipe:
        return replace(self, name=name, description=description)

    def for_epochs(self, epochs: int | None) -> Recipe:
        """A copy in which every model trains exactly this many epochs, and validates after each."""
        if not epochs:
            return self
        if self.members:
            return self.with_members(replace(each, recipe=each.recipe.for_epochs(epochs)) for each in self.members)
        return self.set_usable(
            {"search.epochs": epochs, "training": {"epochs": epochs, "patience": 0, "validate_every": 1}}
        )

    def set_usable(self, changes: Mapping[str, Any]) -> Recipe:
        """Like `set`, but it passes over the settings that this recipe has no use for."""
        return self.set({key: value for key, value in _flattened(changes) if self.uses(key)})

    def _with(self, values: dict[str, Any], given: Container[str], members: tuple[Member, ...]) -> Recipe:
        by_table: dict[str, dict[str, Any]] = {}
        for key, spec, _ in self._settings():
            if key not in given and tables.why_unusable(key, spec, values):
                values[key] = spec.default
            by_table.setdefault(key.partition(".")[0], {})[spec.name] = values[key]
        changed = {table: replace(getattr(self, table), **new) for table, new in by_table.items()}
        return replace(self, members=members, **changed)

    def to_dict(self) -> dict[str, Any]:
        """The recipe as plain values: every setting that has an effect."""
        tree: dict[str, Any] = {key: text for key, text in vars(self).items() if key in _TEXTS and text}
        values = self._values()
        for key, spec, value in self._settings():
            if not tables.why_unusable(key, spec, values):
                tree.setdefault(key.partition(".")[0], {})[spec.name] = value
        if self.members:
            tree["members"] = [{"weight": member.weight} | member.recipe.to_dict() for member in self.members]
        return tree

    def to_toml(self) -> str:
        import tomli_w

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


@cache
def _keys() -> dict[str, tuple[Field, Callable[[Recipe], Any]]]:
    """Each setting's field and getter, by its dotted key."""
    groups: Any = [(each.name, each.default_factory) for each in fields(Recipe) if is_dataclass(each.default_factory)]
    specs = {f"{name}.{spec.name}": spec for name, table in groups for spec in fields(table)}
    return {key: (spec, attrgetter(key)) for key, spec in specs.items()}
