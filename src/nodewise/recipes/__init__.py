"""Recipes: everything that decides what is trained. The named ones are the TOML files in this folder."""

from nodewise.recipes.recipe import DEFAULT_RECIPE, Recipe, recipe_names
from nodewise.recipes.settings import Metric, Precision

__all__ = ["DEFAULT_RECIPE", "Metric", "Precision", "Recipe", "recipe_names"]
