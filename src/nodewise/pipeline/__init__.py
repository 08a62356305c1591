"""From a recipe and a task to a fitted predictor; its predictions as a table; saving and loading."""

from nodewise.pipeline.neural import NeuralPredictor
from nodewise.pipeline.predictor import Job, Predictor, PropagationPredictor
from nodewise.recipes import Recipe

__all__ = ["Job", "Predictor", "make_predictor"]


def make_predictor(recipe: Recipe) -> Predictor:
    """A predictor of the recipe's kind, to `fit` or to `restore`."""
    return NeuralPredictor(recipe) if recipe.trains else PropagationPredictor(recipe)
