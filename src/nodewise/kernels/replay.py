"""CUDA graphs. On a small graph, launching a step's kernels one by one takes longer than running them."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from nodewise.kernels.devices import side_stream

_REHEARSALS = 2  # They compile the kernels and copy the graph's arrays, neither of which can be recorded.


class Replay:
    """Calls a step, which must launch the same work each time, on inputs of the same shapes.

    If `enabled`, the launches are recorded once and then replayed, and each call overwrites the last one's results.
    """

    def __init__(self, device: torch.device, enabled: bool) -> None:
        self.device, self.enabled, self.calls = device, enabled, 0

    def __call__(self, step: Callable[..., Any], *inputs: Tensor | None) -> Any:
        if not self.enabled:
            return step(*inputs)
        self.calls += 1
        if self.calls == 1:  # A dead graph that is freed later would break the recording, or take its workspace.
            gc.collect()
        side, main = side_stream(self.device, "recording"), torch.cuda.current_stream(self.device)
        if self.calls <= _REHEARSALS:
            side.wait_stream(main)
            with torch.cuda.stream(side):
                results = step(*inputs)
            main.wait_stream(side)
            return results
        if self.calls == _REHEARSALS + 1:
            self._graph = torch.cuda.CUDAGraph()
            self._inputs = [each if each is None else each.clone() for each in inputs]
            with torch.cuda.graph(self._graph, stream=side):
                self._results = step(*self._inputs)
        for kept, new in zip(self._inputs, inputs, strict=True):
            if kept is not None and new is not None:
                kept.copy_(new)
        self._graph.replay()
        return self._results
