"""Recipes: everything that decides what is trained. The named ones are the TOML files in this folder."""

from nodewise.recipes.recipe import ABLATED_RECIPE, DEFAULT_RECIPE, Member, Recipe, recipe_names
from nodewise.recipes.settings import Metric, Precision

__all__ = ["ABLATED_RECIPE", "DEFAULT_RECIPE", "Member", "Metric", "Precision", "Recipe", "recipe_names"]
