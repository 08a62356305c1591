"""Which predictor a single model's recipe needs."""

from nodewise.pipeline.neural import NeuralPredictor
from nodewise.pipeline.predictor import Predictor
from nodewise.pipeline.spreading import PropagationPredictor
from nodewise.pipeline.trees import TreePredictor
from nodewise.recipes import Recipe


def make_member(recipe: Recipe) -> Predictor:
    if recipe.model.kind == "label-propagation":
        return PropagationPredictor(recipe)
    return TreePredictor(recipe) if recipe.model.kind == "trees" else NeuralPredictor(recipe)
