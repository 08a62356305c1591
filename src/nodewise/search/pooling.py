"""Makes one ensemble from the searches of several folds, each of which had few validation labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from nodewise.recipes import Member, Recipe
from nodewise.search.clock import refit_seconds
from nodewise.search.leaderboard import Entry, Leaderboard, best_first
from nodewise.search.run import SearchedEnsemble, ensemble_recipe
from nodewise.search.selection import MOST_MEMBERS, SMALLEST_SHARE


@dataclass(eq=False)
class _Group:
    """The fits of one candidate's recipe: in each fold that tried it, and in each that kept it."""

    name: str
    entries: list[Entry] = field(default_factory=list)
    recipes: list[Recipe] = field(default_factory=list)
    costs: list[float] = field(default_factory=list)
    weight: float = 0.0

    def member(self) -> Member:
        epochs = round(np.mean([each.training.epochs for each in self.recipes]))
        return Member(self.recipes[0].set_usable({"training.epochs": epochs}).renamed(self.name), self.weight)

    def entry(self, share: float, folds: int) -> Entry:
        scores = [each.score for each in self.entries if each.score is not None]
        note = f"tried in {len(self.entries)} of {folds} folds" * (len(self.entries) < folds)
        return replace(
            self.entries[0],
            name=self.name,
            score=float(np.mean(scores)) if scores else None,
            weight=share,
            seconds=sum(each.seconds for each in self.entries),
            note=note if scores else self.entries[0].note,
        )


def pool(searches: Sequence[SearchedEnsemble], seconds: float, lanes: int) -> tuple[Recipe, Leaderboard]:
    """The mean of the searches' logits, cut to the heaviest members that can be fitted again in `seconds`.

    Its temperature and balance are fixed in the recipe, since no one validation set would give them again.
    """
    boards, groups = [each.leaderboard for each in searches], _groups(searches)
    verdicts = [board.graph_helps for board in boards]
    helps = next((each for each in (True, False) if 2 * verdicts.count(each) > len(verdicts)), None)
    kept = [each for each in groups if each.weight and not (helps is False and each.entries[0].uses_graph)]
    kept = sorted(kept, key=lambda each: -each.weight)[:MOST_MEMBERS]
    least = SMALLEST_SHARE * sum(each.weight for each in kept)
    while kept[1:] and (
        kept[-1].weight < least or refit_seconds([float(np.mean(each.costs)) for each in kept], lanes) > seconds
    ):
        kept.pop()
    temperature = len(searches) / sum(each.weight for each in groups)
    balance = float(np.median([each.choices["balance"] for each in searches]))
    finish = {"tune": False, "temperature": float(f"{temperature:.4g}"), "balance": round(balance, 2)}
    recipe = ensemble_recipe(searches[0].recipe, [each.member() for each in kept]).set({"ensemble": finish})
    total = sum(each.weight for each in kept)
    entries = best_first(each.entry((each in kept) * each.weight / total, len(boards)) for each in groups)
    score, spent = float(np.mean([board.score for board in boards])), sum(board.seconds for board in boards)
    return recipe, Leaderboard(boards[0].metric, entries, score, helps, False, spent, boards[-1].ending, len(boards))


def _groups(searches: Sequence[SearchedEnsemble]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for fold, search in enumerate(searches, 1):
        places = {member.recipe.name: place for place, member in enumerate(search.recipe.members)}
        for entry in search.leaderboard.entries:
            taken = any(each.name == entry.name for each in groups.values())
            group = groups.setdefault(json.dumps(entry.settings), _Group(entry.name + f".{fold}" * taken))
            group.entries.append(entry)
            if (place := places.get(entry.name)) is not None:
                group.weight += float(search.weights[place] / search.choices["temperature"])
                group.recipes.append(search.recipe.members[place].recipe)
                group.costs.append(search.refit_seconds[place])
    return list(groups.values())
