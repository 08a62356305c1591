import pytest
import simulated_gpu
import torch

from nodewise.kernels import backends


@pytest.fixture(params=["torch", "triton"])
def gpu(request, monkeypatch):
    """A real GPU if there is one. On the stand-in, "triton" is the stock kernels with Triton's CUDA graphs."""
    if torch.cuda.is_available():
        monkeypatch.setenv("NODEWISE_BACKEND", request.param)
        yield torch.device("cuda", 0)
        return
    backend = backends.named("torch")._replace(name=request.param, replays=request.param == "triton")
    with simulated_gpu.installed(monkeypatch, backend) as device:
        yield device
