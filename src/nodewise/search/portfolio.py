"""The candidates that a search starts with, shaped and ordered by the diagnosis."""

from typing import Any

from nodewise.recipes import Recipe
from nodewise.search.profile import Profile

_WORTHWHILE_EPOCHS = 150  # A network is narrowed until its share of the budget pays for this many.
_LEAST_EPOCHS, _LEAST_ROUNDS = 40, 80
_LEAST_SAMPLED_EPOCHS, _SAMPLED_FROM = 2, 20_000  # In fewer nodes, a few batches reach them all.
_SHARE, _QUICK = 0.7, 0.25
_NARROWEST = 16
_DENSE = 30  # Neighbours. Around so many, a few hops reach everyone.
_ALIKE = 0.005  # Below this λ_f, neighbours' features say little that a node's own don't.


def portfolio(profile: Profile, seconds: float, memory: int) -> list[Recipe]:
    """The likeliest winner comes first. One candidate could have these seconds, and these bytes."""

    def fits(recipe: Recipe) -> bool:
        return profile.bytes_needed(recipe) <= memory and least_seconds(recipe, profile) <= _SHARE * seconds

    recipes = _without_graph(profile) | _with_graph(profile)
    wanted = [recipes[name].renamed(name) for name in _order(profile) if name in recipes]
    sized = [_narrowed(recipe, profile, _SHARE * seconds) for recipe in wanted]
    if profile.task.graph.num_nodes >= _SAMPLED_FROM:
        sized = [each if fits(each) else _sampled(whole) or each for whole, each in zip(wanted, sized, strict=True)]
    affordable = list(filter(fits, sized))
    # One that would take most of the time must not keep the quicker ones from their turn.
    affordable.sort(key=lambda recipe: least_seconds(recipe, profile) > _QUICK * seconds)
    return affordable or [
        min(sized, key=lambda each: (profile.bytes_needed(each) > memory, least_seconds(each, profile)))
    ]


def least_seconds(recipe: Recipe, profile: Profile) -> float:
    """With less time than this, a candidate would be stopped before it had learned anything."""
    epochs = {"label-propagation": 1, "trees": _LEAST_ROUNDS}.get(recipe.model.kind, _LEAST_EPOCHS)
    epochs = _LEAST_SAMPLED_EPOCHS if recipe.sampler.kind == "neighbor" else epochs
    return profile.preparation_seconds(recipe) + profile.epoch_seconds(recipe) * epochs


def _sampled(recipe: Recipe) -> Recipe | None:
    """The shallow networks in sampled batches. An epoch is then many steps, so few are needed."""
    if recipe.name not in ("gcn", "sage", "gat", "mlp", "logistic"):
        return None
    training = {"learning_rate": 0.005, "averaging": 0, "epochs": 100, "patience": 4, "validate_every": 1}
    smaller = {"model.layers": min(recipe.model.layers, 2), "features.components": 0, "training": training}
    return recipe.set(smaller | {"sampler": {"kind": "neighbor", "batch_size": 1024}})


def _narrowed(recipe: Recipe, profile: Profile, seconds: float) -> Recipe:
    while recipe.uses("model.width") and recipe.model.width > _NARROWEST:
        if _WORTHWHILE_EPOCHS * profile.epoch_seconds(recipe) <= seconds:
            break
        recipe = recipe.set({"model.width": recipe.model.width // 2})
    return recipe


def _order(profile: Profile) -> list[str]:
    """A model without the graph comes second, so that even a short search can say whether the graph helps."""
    task = profile.task
    if not task.graph.num_entries:
        return ["mlp", "own-trees", "logistic"]
    if profile.neighbours_agree and profile.few_labels and task.has_features:
        first = ["appnp", "logistic", "label-propagation", "appnp-late", "appnp-near", "gcn", "trees", "gat"]
    elif profile.neighbours_agree:
        first = ["gcn", "logistic", "label-propagation", "trees", "gat", "appnp", "deepwalk", "sage"]
    else:
        shallow_first = profile.wide or profile.mean_degree > _DENSE
        first = ["trees", "mlp", *(["gcn", "deep"] if shallow_first else ["deep", "gcn"]), "own-trees", "graphwave"]
    if profile.feature_smoothness < _ALIKE and not profile.wide and task.has_features:
        first.insert(2, "own-trees")
    rest = ["random-trees", "mlp", "sage", "own-trees", "logistic", "deep", "gat", "cs-gnn", "graphwave", "deepwalk"]
    return list(dict.fromkeys([*first, *rest, "label-propagation"]))


def _inputs(profile: Profile) -> dict[str, Any]:
    return {"scale": "tfidf" if profile.wordlike else "standard", "components": 128 * profile.crowded}


def _trees(profile: Profile) -> Recipe:
    labels = len(profile.task.train)
    settings = {
        "trees.leaf_size": min(20, max(2, labels // 100)),
        "training.learning_rate": 0.03 if labels * profile.task.num_classes < 30_000 else 0.08,
        "features.components": 32 * profile.wide,
    }
    return Recipe.load("trees").set(settings)


def _without_graph(profile: Profile) -> dict[str, Recipe]:
    """Data without features has only degrees, which come from the graph."""
    if not profile.task.has_features and profile.task.graph.num_entries:
        return {}
    wide, training = profile.wide, {"averaging": 0.9, "validate_every": 2, "patience": 40, "select": "loss"}
    mlp = Recipe().set(
        {
            "features.components": 128 * profile.crowded,
            "model": {"kind": "mlp", "layers": 2 if wide else 3, "width": 256 if wide else 64},
            "dropout": {"input": 0.4 * wide, "hidden": 0.8 if wide else 0.2},
            "training": training | {"learning_rate": 0.005 if wide else 0.01, "weight_decay": 2e-3 if wide else 1e-4},
        }
    )
    own = {"trees.hops": 0, "features": {"spectral": 0, "edge_sums": False, "components": 64 * profile.crowded}}
    return {
        "mlp": mlp,
        "logistic": mlp.set({"model.layers": 1, "training.learning_rate": 0.02}),
        "own-trees": _trees(profile).set(
            own | {"trees": {"column_dropout": 0.8 if wide else 0.3, "random_splits": wide}}
        ),
    }


def _with_graph(profile: Profile) -> dict[str, Recipe]:
    trees = _trees(profile)
    recipes = {
        "label-propagation": Recipe.load("label-propagation"),
        "trees": trees,
        "random-trees": trees.set({"trees": {"random_splits": True, "leaves": 20}, "features.spectral": 0}),
    }
    if not profile.task.has_features:
        training = {"training": {"averaging": 0.9, "validate_every": 2, "patience": 60}}
        recipes |= {name: Recipe.load(name).set(training) for name in ("graphwave", "deepwalk")}
    return recipes | _convolutions(profile) | _propagators(profile)


def _convolutions(profile: Profile) -> dict[str, Recipe]:
    """Residual networks with label input. Few columns can't spare any to dropout."""
    wide, plenty = profile.wide, len(profile.task.train) > 20_000
    gcn = Recipe().set(
        {
            "features": _inputs(profile) | {"edge_sums": True},
            "model": {
                "layers": 3 + plenty,
                "width": 64,
                "skip": True,
                "residual": True,
                "norm": "batch",
            },
            "model.output": "linear",
            "dropout": {"input": 0.2 * wide, "hidden": 0.1 if plenty else 0.5 if wide else 0.2},
            "label_input.rate": 0.7 if plenty else 0.5,
            "loss.kind": "loge" if plenty else "logistic",
            "training": {"learning_rate": 0.03 if plenty else 0.02, "weight_decay": 0 if plenty else 5e-4},
            "training.averaging": 0.9,
            "training.epochs": 2000,
            "training.patience": 100,
            "training.validate_every": 5,
        }
    )
    deep = {
        "model": {"kind": "sage", "layers": 12, "width": 16},
        "dropout.hidden": 0.2 * wide,
        "label_input.rate": 0.7,
        "training": {"weight_decay": 5e-4 * wide, "averaging": 0.95, "patience": 200, "validate_every": 10},
    }
    context = {"features.components": 64 * wide, "dropout.input": 0.2 * wide, "training.validate_every": 2}
    return {
        "gcn": gcn,
        "sage": gcn.set({"model": {"kind": "sage", "layers": 2}}),
        "gat": gcn.set({"model": {"kind": "gat", "layers": 2, "heads": 2, "width": 32, "edge_features": True}}),
        "deep": gcn.set(deep),
        "cs-gnn": Recipe.load("cs-gnn").set(context),
    }


def _propagators(profile: Profile) -> dict[str, Recipe]:
    """APPNP with consistency training, before or after the hidden layer, and near or far."""
    wide, words, few = profile.wide, profile.wordlike, profile.few_labels
    appnp = Recipe().set(
        {
            "features": _inputs(profile) | {"edge_sums": True},
            "model": {"kind": "appnp", "width": 32 if few else 64},
            "propagation": {"stage": "hidden", "steps": 6 if profile.mean_degree < 10 else 3, "alpha": 0.85},
            "dropout": {"input": 0.2 if profile.crowded else 0.5 * wide, "node": 0.4, "hidden": 0.2, "edge": 0.1},
            "consistency": {"weight": 1.0, "samples": 3 if few else 1, "temperature": 0.3, "warmup": 40},
            "training": {"learning_rate": 0.02, "weight_decay": (5e-3 if words else 1e-2) if few else 1e-4},
            "training.averaging": 0.98,
            "training.epochs": 2000,
            "training.patience": 120,
            "training.validate_every": 5,
            "training.select": "loss",
        }
    )
    return {
        "appnp": appnp,
        "appnp-late": appnp.set({"propagation": {"stage": "logits", "steps": 10, "alpha": 0.9}, "model.width": 64}),
        "appnp-near": appnp.set({"propagation": {"steps": 3, "alpha": 0.8}}),
    }
