"""The training loop."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, cast

import torch

from nodewise import metrics, ranks
from nodewise.dataset import Labels
from nodewise.kernels import devices
from nodewise.kernels.memory import recycling
from nodewise.training.batch import Inputs
from nodewise.training.classifier import Classifier, Inference, divergence
from nodewise.training.history import Epoch, History
from nodewise.training.objective import Objective, supervised_loss
from nodewise.training.sources import Source, batch_source
from nodewise.training.state import Checkpoint, State

Progress: TypeAlias = Callable[[Epoch], None]
Stop: TypeAlias = Callable[[History], bool]
"""Asked after each epoch whether to end there."""


@recycling()
def train(
    classifier: Classifier,
    inputs: Inputs,
    known: Labels,
    valid: Labels,
    progress: Progress | None = None,
    checkpoint_path: Path | None = None,
    stop: Stop | None = None,
) -> History:
    """Train in place. The network keeps the weights of its best validation epoch, or its last without validation."""
    for value in classifier.network.state_dict().values():  # A user's own module may start differently on each rank.
        ranks.current().broadcast(value)
    source, objective = batch_source(classifier, inputs, known), Objective(classifier, inputs, known)
    state = State(classifier.network, classifier.recipe.training, validates=bool(len(valid)))
    checkpoint, judged = Checkpoint(checkpoint_path), replace(classifier, network=state.judged)
    inference = Inference(judged, inputs, known, valid.nodes, calibrating=True) if len(valid) else None
    if checkpoint.resume(state):
        logging.getLogger("nodewise").info(f"Resuming from the checkpoint after epoch {len(state.history.epochs):,}.")
    while not state.finished:
        started = time.perf_counter()
        train_loss = _train_epoch(state, source, objective)
        figures = _validate(inference, valid) if inference and state.history.validation_is_due(state.settings) else ()
        epoch = Epoch(len(state.history.epochs) + 1, state.settings.epochs, train_loss, *figures)
        state.record(epoch)
        state.history.seconds += ranks.current().least(time.perf_counter() - started)
        checkpoint.keep(state)
        if progress:
            progress(epoch)
        if stop and stop(state.history):
            break
    classifier.network.load_state_dict(state.best_weights or state.judged.state_dict())
    if classifier.calibrated_layers and not state.best_weights:
        Inference(classifier, inputs, known, known.nodes, calibrating=True)()
    return state.history


def _train_epoch(state: State, source: Source, objective: Objective) -> float:
    state.network.train()
    objective.start_epoch(len(state.history.epochs) + 1)
    team, total, steps = ranks.current(), torch.zeros((), device=objective.device), 0
    team.share_random_state()
    devices.follow_host_generator(objective.device)
    for batch in source():
        loss, nodes = (objective.backward(batch), len(cast(torch.Tensor, batch.truth))) if batch else (None, 0)
        total += team.pool_gradients(state.optimizer.parameters, loss, nodes)
        state.optimizer.step(state.learning_rate)
        steps += 1
    if team.size > 1:
        team.average(list(state.network.buffers()))
    state.average()
    if not math.isfinite(mean := total.item() / steps):  # Only now, so that no step waits for a GPU.
        raise divergence("The training loss")
    return mean


def _validate(inference: Inference, valid: Labels) -> tuple[float, float | None]:
    """The loss and the score. Without a score, the loss picks the best epoch."""
    classifier, logits = inference.classifier, inference()
    metric = metrics.resolve_metric(classifier.recipe.training.metric, inference.known.values)
    scorable = metrics.can_score(metric, valid.values)
    score = metrics.score(metric, valid.values, classifier.activate(logits).numpy()) if scorable else None
    # Ranks that scored a hair apart would stop at different epochs.
    agreed, truth = ranks.current().least, torch.tensor(valid.values, dtype=torch.int64)
    return agreed(supervised_loss(classifier.recipe, logits, truth).item()), score if score is None else agreed(score)
