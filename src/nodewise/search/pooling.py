"""Makes one ensemble from the searches of several folds, each of which had few validation labels."""

from collections.abc import Sequence

import numpy as np

from nodewise.recipes import Member, Recipe
from nodewise.search.run import SearchedEnsemble, ensemble_recipe, refit_seconds
from nodewise.search.selection import MOST_MEMBERS


def pool(searches: Sequence[SearchedEnsemble], seconds: float, lanes: int) -> Recipe:
    """The mean of the searches' logits, cut to the heaviest members that can be fitted again in `seconds`.

    Its temperature and balance are fixed in the recipe, since no one validation set would give them again.
    """
    groups: dict[Recipe, list[tuple[float, int, float]]] = {}
    for each in searches:
        weights = each.weights / each.choices["temperature"] / len(searches)
        for member, weight, cost in zip(each.recipe.members, weights, each.refit_seconds, strict=True):
            alike = member.recipe.set_usable({"training.epochs": 1})
            groups.setdefault(alike, []).append((weight, member.recipe.training.epochs, cost))
    members = []
    for recipe, found in groups.items():
        weights, epochs, costs = np.transpose(found)
        settled = recipe.set_usable({"training.epochs": round(epochs.mean())})
        members.append((Member(settled, float(weights.sum())), float(costs.mean())))
    total = sum(member.weight for member, _ in members)
    members = sorted(members, key=lambda each: -each[0].weight)[:MOST_MEMBERS]
    while len(members) > 1 and refit_seconds([cost for _, cost in members], lanes) > seconds:
        members.pop()
    balance = float(np.median([each.choices["balance"] for each in searches]))
    finish = {"tune": False, "temperature": float(f"{1 / total:.4g}"), "balance": round(balance, 2)}
    return ensemble_recipe(searches[0].recipe, [member for member, _ in members]).set({"ensemble": finish})
