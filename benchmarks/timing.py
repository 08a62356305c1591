"""What a row of the benchmark is, the inputs that it gets, and the ways to time it."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

import graphs
import numpy as np
import peers
import psutil

import nodewise as nw
from nodewise import cli
from nodewise.training import History

SIZES = {"small": graphs.Spec(3100, 14_000, 37, 5), "large": graphs.Spec(45_000, 330_000, 90, 13)}


@dataclass(frozen=True)
class Workload:
    size: str
    spec: graphs.Spec
    root: Path

    @cached_property
    def data(self):
        return graphs.dataset(self.spec)

    @cached_property
    def task(self):
        return self.data.task(self.data.splits[0])

    def folder(self, with_features=True):
        folder = self.root / f"{abs(hash((self.spec, with_features))):x}"
        if not folder.exists():
            folder.mkdir()
            graphs.write_tables(self.data, folder, with_features)
        return folder

    def files(self, with_features=True):
        folder = self.folder(with_features)
        options = [folder / "nodes.csv", "--edges", folder / "edges.csv", "--label", "label", "--split", "split"]
        options += ["--directed"] * self.spec.directed + ["--weight", "weight"] * self.spec.weighted
        return options + ["--features", folder / "features.npy"] * (not with_features)

    @cached_property
    def model(self):
        return nw.fit(self.data, "gcn", epochs=2, precision="float32")

    @cached_property
    def peer_model(self):
        return peers.trainer("dgl", self.task, nw.Recipe.load("gcn"))


@dataclass(frozen=True)
class Case:
    """Each side is a function of a `Workload` that returns its seconds."""

    name: str
    python: Callable | None
    command: Callable | None
    peers: dict[str, Callable]
    shape: Callable = lambda spec: spec
    comparable: bool = False
    """Whether the command's figure is of the same work as the peer's. Otherwise it includes reading and writing."""
    shared_call: str = ""
    """The library call that takes most of the time on both sides."""


def fastest(call, *arguments, **options):
    """The least of two to five calls, or one if it is long."""
    times = []
    while len(times) < 5 and sum(times) < (1 if len(times) > 1 else 3):
        started = time.perf_counter()
        call(*arguments, **options)
        times.append(time.perf_counter() - started)
    return min(times)


def command(*arguments):
    """Run a command in this process, whose imports are done, and return its seconds."""
    started = time.perf_counter()
    with patch.object(sys, "argv", ["nodewise", *map(str, arguments)]):
        try:
            cli.main()
        except SystemExit as stop:
            if stop.code:
                raise RuntimeError(f"nodewise {arguments[0]} failed") from None
    return time.perf_counter() - started


def evaluate(work, recipe, *options):
    return command("evaluate", *work.files(False), "--recipe", recipe, "--runs", 1, *options)


def epoch_of(run):
    """The median time between the ends of the epochs that `run` trains."""
    ends, record = [], History.record
    with patch.object(History, "record", lambda *given: ends.append(time.perf_counter()) or record(*given)):
        run()
    return float(np.median(np.diff(ends)))


@dataclass(frozen=True)
class Process:
    """The seconds and peak bytes of a program that was started afresh."""

    seconds: float
    peak: int


def process(*arguments):
    def run():
        nonlocal peak
        child = psutil.Popen([sys.executable, *map(str, arguments)])
        while child.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, arguments)

    peak = 0
    return Process(fastest(run), peak)
