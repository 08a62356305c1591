"""Kernels take and return tensors, know nothing of autograd and check no bounds.

`backends` picks them by device: Numba's on the CPU, and on a GPU stock PyTorch operations or Triton's, in `gpu`.
"""
