"""Cuts a graph down to what some nodes' outputs depend on: exactly, or by sampling."""

from nodewise.sampling.exact import rings
from nodewise.sampling.samplers import FastGCNSampler, LadiesSampler, NeighborSampler, Sampler

__all__ = ["FastGCNSampler", "LadiesSampler", "NeighborSampler", "Sampler", "rings"]
