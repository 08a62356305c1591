"""Fits several recipes on one task side by side: one in this process, and the others in worker processes.

A small graph's epoch is mostly Python, which threads can't share out.
"""

from __future__ import annotations

import pickle
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from nodewise.dataset import Task
from nodewise.kernels import devices
from nodewise.pipeline import memory, resources
from nodewise.pipeline.interruption import deferred_interrupt
from nodewise.pipeline.kinds import make_member
from nodewise.pipeline.predictor import Job, Predictor
from nodewise.recipes import Recipe
from nodewise.training import History, Progress, Stop

_LARGE = 2**22  # From this `_size`, one fit keeps every core busy by itself.
_MOST_LANES = 8
_WORKER_BYTES = 2 * memory.GIB  # Above the peak of any fit on a graph that is not large.
_HEAD_START = 1.0  # Seconds. Starting a worker takes longer than that, so shorter jobs do without.
_IDLE_SECONDS = 10  # Workers wait this long for the next fold or run.
_POLL_SECONDS = 0.02
# Loky would take a large fit's memory for a leak, and restart the worker.
_WORKER_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}

_workers_seen = [0.0]


@dataclass(frozen=True, eq=False)
class Order:
    recipe: Recipe
    stop: Stop | None = None
    """It must survive pickling."""
    choices: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Fitted:
    predictor: Predictor
    valid: np.ndarray
    """The probabilities of the validation nodes."""
    seconds: float
    predict_seconds: float

    @property
    def cut_short(self) -> bool:
        """Whether it was stopped before its own settings would have stopped it."""
        history = self.predictor.history
        return bool(history.epochs) and not history.finished(self.predictor.recipe.training)


def lane_count(task: Task, memory_limit: float) -> int:
    if _size(task) >= _LARGE or devices.current() != devices.CPU:
        return 1
    return max(1, min(torch.get_num_threads(), _MOST_LANES, memory.limit(memory_limit) // _WORKER_BYTES))


def _size(task: Task) -> int:
    return task.graph.num_nodes * (64 + task.num_classes) + task.graph.num_entries + task.features.size // 4


class Lanes:
    """Within `with`, the first Ctrl-C sets `interrupted`, which ends the running fits after their epoch."""

    def __init__(self, task: Task, memory_limit: float, progress: Progress | None = None) -> None:
        self.task, self.progress, self.count = task, progress, lane_count(task, memory_limit)
        self.memory = memory.limit(memory_limit) / memory.GIB / self.count if self.count > 1 else memory_limit
        self._lock, self._exits, self._aborted = threading.Lock(), ExitStack(), False

    def __enter__(self) -> Lanes:
        self._folder = Path(self._exits.enter_context(tempfile.TemporaryDirectory(prefix="nodewise-")))
        self._interruption = self._exits.enter_context(deferred_interrupt())
        self._interruption.listeners.append(halt := (self._folder / "stop").touch)
        self._exits.callback(self._interruption.listeners.remove, halt)
        if _size(self.task) < _LARGE:
            self._exits.enter_context(threadpool_limits(1, "blas"))
        self._opened = time.monotonic()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def interrupted(self) -> bool:
        return self._interruption.happened or self._aborted

    def run(self, orders: Iterator[Order], done: Callable[[Order, Fitted | Exception], None]) -> None:
        """Fit each order. `orders` and `done` are called by one lane at a time, so an order can follow results."""
        drained = threading.Event()

        def lane(fit: Callable[[Order], Fitted | Exception]) -> None:
            while True:
                with self._lock:
                    order = None if self.interrupted else next(orders, None)
                if order is None:
                    return
                result = fit(order)
                with self._lock:
                    done(order, result)

        def far_lane() -> None:
            if self._await_worker(drained):
                lane(self._fit_far)

        # One thread for each fit, however many run, so that a result doesn't depend on the lane that it had.
        with resources.using_threads(1 if _size(self.task) < _LARGE else None), ThreadPoolExecutor() as threads:
            others = [threads.submit(far_lane) for _ in range(self.count - 1)]
            try:
                lane(lambda order: _fit(self.task, order, self._folder, self.memory, self.progress))
                drained.set()
                for other in others:
                    other.result()
            except BaseException:
                drained.set()
                self._aborted = True
                if any(other.running() for other in others):
                    self._pool().shutdown(wait=False, kill_workers=True)
                raise

    def _pool(self) -> Any:
        import loky

        _workers_seen[0] = time.monotonic()
        return loky.get_reusable_executor(
            self.count - 1, timeout=_IDLE_SECONDS, env=_WORKER_ENVIRONMENT,
            initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN),
        )  # fmt: skip

    def _await_worker(self, drained: threading.Event) -> bool:
        """A worker takes its first order only when it is up, so that no fit waits for its imports."""
        awake = time.monotonic() - _workers_seen[0] < _IDLE_SECONDS
        if drained.wait(0 if awake else self._opened + _HEAD_START - time.monotonic()):
            return False
        with self._lock:
            if not (self._folder / "task").exists():
                (self._folder / "task").write_bytes(pickle.dumps(self.task))
            ready = self._pool().submit(_load_task, self._folder)
        while not wait([ready], _POLL_SECONDS).done:
            if drained.is_set():
                return False
        return ready.exception() is None

    def _fit_far(self, order: Order) -> Fitted | Exception:
        try:
            return self._pool().submit(_fit_in_worker, self._folder, order, self.memory).result()
        except BrokenExecutor:
            return MemoryError("Its worker process was killed, perhaps for lack of memory. Try --threads 1.")
        finally:
            _workers_seen[0] = time.monotonic()


def _fit(task: Task, order: Order, folder: Path, limit: float, progress: Progress | None) -> Fitted | Exception:
    def stop(history: History) -> bool:
        return (folder / "stop").exists() or bool(order.stop and order.stop(history))

    predictor, started = make_member(order.recipe), time.perf_counter()
    try:
        predictor.fit(task, Job(progress=progress, memory=limit, choices=order.choices, stop=stop))
        fitted, valid = time.perf_counter(), np.empty((0, task.num_classes), np.float32)
        if len(task.valid):
            valid = predictor.probabilities(task.graph, task.features, task.train, task.valid.nodes)
    except Exception as error:  # The caller decides: a search goes on without this fit.
        traceback.clear_frames(error.__traceback__)  # They hold its tensors.
        return error
    return Fitted(predictor, valid, fitted - started, time.perf_counter() - fitted)


@lru_cache(1)
def _task_in(folder: Path) -> Task:
    return pickle.loads((folder / "task").read_bytes())


def _load_task(folder: Path) -> None:
    _task_in(folder)


def _fit_in_worker(folder: Path, order: Order, limit: float) -> Fitted | Exception:
    return _fit(_task_in(folder), order, folder, limit, None)
