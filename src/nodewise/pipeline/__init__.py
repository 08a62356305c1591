"""From a recipe and a task to a fitted predictor; its predictions as a table; saving and loading."""

from nodewise.pipeline.ensemble import EnsemblePredictor
from nodewise.pipeline.kinds import make_member
from nodewise.pipeline.predictor import Job, Predictor
from nodewise.recipes import Recipe

__all__ = ["Job", "Predictor", "make_predictor"]


def make_predictor(recipe: Recipe) -> Predictor:
    """A predictor of the recipe's kind, to `fit` or to `unpack`."""
    return EnsemblePredictor(recipe) if recipe.members else make_member(recipe)
