"""From a recipe and a task to a fitted predictor; its predictions as a table; saving and loading."""
