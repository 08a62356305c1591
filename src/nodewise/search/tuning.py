"""Variations on a portfolio's recipe, chosen by Optuna."""

from __future__ import annotations

from typing import Any

from nodewise.recipes import Recipe

_RANDOM_TRIALS = 4

# The ranges lie around the recipe's own values, so that nearly every trial is worth a place in an ensemble.
_FACTORS = {
    "training.learning_rate": 2.0,
    "training.weight_decay": 2.5,
    "consistency.weight": 1.5,
    "model.width": 2.0,
    "propagation.steps": 1.6,
    "trees.leaves": 2.5,
    "trees.leaf_size": 2.5,
}
_SHIFTS = {
    "dropout.input": 0.2,
    "dropout.hidden": 0.2,
    "dropout.node": 0.2,
    "dropout.edge": 0.3,
    "label_input.rate": 0.2,
    "consistency.temperature": 0.15,
    "trees.column_dropout": 0.15,
    "trees.row_dropout": 0.2,
}
_HIGHEST_RATE = 0.9
_WIDTH_STEP = 16  # The kernels fill whole vectors.


class Tuner:
    """One study, for one family of candidates."""

    def __init__(self, base: Recipe, wordlike: bool, seed: int) -> None:
        import optuna

        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed))
        optuna.logging.set_verbosity(verbosity)
        self.base, self.wordlike = base, wordlike
        self._trials: dict[str, Any] = {}

    def ask(self, name: str) -> Recipe:
        trial = self._trials[name] = self.study.ask()
        return self.base.set(self._numbers(trial) | self._choices(trial)).renamed(name)

    def tell(self, name: str, loss: float) -> None:
        if name in self._trials:
            self.study.tell(self._trials.pop(name), loss)

    def _numbers(self, trial: Any) -> dict[str, Any]:
        base, changes = self.base, {}
        for key, factor in _FACTORS.items():
            if base.uses(key) and (value := base.get(key)):
                drawn = trial.suggest_float(key, value / factor, value * factor, log=True)
                step = _WIDTH_STEP if key == "model.width" else 1
                changes[key] = step * max(1, round(drawn / step)) if isinstance(value, int) else float(f"{drawn:.2g}")
        for key, shift in _SHIFTS.items():
            if base.uses(key) and (value := base.get(key)):
                low, high = max(0.0, value - shift), min(_HIGHEST_RATE, value + shift)
                changes[key] = round(trial.suggest_float(key, low, high), 2)
        return changes

    def _choices(self, trial: Any) -> dict[str, Any]:
        base, model = self.base, self.base.model
        options: dict[str, list[Any]] = {}
        if model.kind == "trees":
            options["trees.random_splits"] = [False, True]
            options |= {"trees.hops": [2, 3], "features.spectral": [0, 24, 48]} if base.trees.hops else {}
        elif not base.consistency.weight:  # Loge's smaller gradients would let the consistency loss take over.
            options["loss.kind"] = ["logistic", "loge"]
        if self.wordlike and model.kind != "appnp" and base.trees.hops and base.features.own:
            options["features.scale"] = ["standard", "tfidf"]
        if model.residual:
            options["model.layers"] = [model.layers + change * max(1, model.layers // 4) for change in (0, 1, -1)]
            options["model.layers"] = [max(2, layers) for layers in options["model.layers"]]
            options["dropout.edge"] = [0.0, 0.3] if model.layers < 6 else [0.0]
        return {key: trial.suggest_categorical(key, list(dict.fromkeys(values))) for key, values in options.items()}
