"""CPU kernels, written with Numba. They take and return tensors, know nothing of autograd and check no bounds."""
