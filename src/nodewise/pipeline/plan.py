"""Chooses how a network trains within the memory: in full batch, with recomputed activations, or sampled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from nodewise.kernels import devices
from nodewise.pipeline import memory
from nodewise.pipeline.memory import GIB, NetworkMemory
from nodewise.recipes import Recipe

_BATCH_SIZES = (512, 128, 32)


@dataclass(frozen=True)
class Plan:
    kind: Literal["full", "recomputed", "sampled"]
    recipe: Recipe
    """With its sampler settled."""
    needed: int
    blockwise: bool
    """Whether exact inference goes a block of rows at a time."""

    def __str__(self) -> str:
        sampler = self.recipe.sampler
        how = {
            "full": "full batch",
            "recomputed": "full batch with recomputed activations",
            "sampled": f"sampled batches ({sampler.kind})",
        }[self.kind]
        return f"Plan: {how}{', inference in blocks' * self.blockwise}, in about {self.needed / GIB:,.1f} GiB."


def choose_plan(network: NetworkMemory, limit_gib: float) -> Plan:
    """The first that fits. If none does, the job is refused with the smallest one's need."""
    most, plans = memory.limit(limit_gib, devices.current()), list(_plans(network))
    plan = next((each for each in plans if each.needed <= most), min(plans, key=lambda each: each.needed))
    memory.check(plan.needed, limit_gib, devices.current())
    return plan


def _plans(network: NetworkMemory) -> Iterator[Plan]:
    recipe, large = network.recipe, network.graph.is_large
    sampled = [recipe]
    if recipe.sampler.full_batch:
        own_module = recipe.model.kind == "custom"
        yield Plan("full", recipe, network.full_batch(), large and not own_module)
        if own_module:
            return
        yield Plan("recomputed", recipe, network.full_batch(recomputed=True), large)
        sizes = _BATCH_SIZES if recipe.sampler.kind == "auto" else ()
        sampled = [recipe.set({"sampler": {"kind": "neighbor", "batch_size": size}}) for size in sizes]
    for each in sampled:
        for blockwise in [True] if large else [False, True]:
            yield Plan("sampled", each, replace(network, recipe=each).sampled(blockwise), blockwise)
