"""Compiles each Triton kernel for real GPUs, which needs none. Run as a script, it prints what it compiled."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

triton = pytest.importorskip("triton")


@pytest.mark.parametrize(("capability", "dtype"), [(80, "float32"), (90, "bfloat16")])
def test_every_kernel_compiles(capability, dtype, tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-P", __file__, str(capability), dtype]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    compiled, defined = json.loads(result.stdout)
    assert len(defined) >= 9
    assert compiled == defined


def compile_only(capability, compiled):
    """Launches then specialise and compile as they would on that GPU, and run nothing."""
    from triton.backends.compiler import GPUTarget

    target, run = GPUTarget("cuda", capability, 32), triton.JITFunction.run
    driver = {"get_current_target": lambda: target, "get_current_device": int, "get_current_stream": int}
    triton.runtime.driver.set_active(SimpleNamespace(**driver))

    def warm_up(self, *arguments, warmup, **options):
        binary = run(self, *arguments, warmup=True, **options)
        assert binary.asm["cubin"]
        assert f"sm_{capability}" in binary.asm["ptx"]
        compiled.add(self.__name__)

    triton.JITFunction.run = warm_up


def launch_everything(dtype):
    """Between them, the two layers and the two norms take each kernel's branches both ways."""
    import numpy as np
    import torch

    from nodewise import Graph, nn
    from nodewise.kernels import backends

    backends.of = lambda _: backends.named("triton")
    leaves = np.arange(1, 100)
    star = Graph.from_edges(0 * leaves, leaves, 100, leaves, edge_features=np.ones((99, 2)))
    x = torch.randn(100, 20).to(getattr(torch, dtype)).requires_grad_()
    additive = nn.GATConv(20, 250, 3, normalized=True, edge_inputs=2, edge_dropout=0.1, attention_dropout=0.1)
    x = nn.NormActivateDropout(750, "batch", "relu", 0.5)(additive(star, x))
    x = nn.CSGNNConv(750, 7, 32)(Graph(star.indptr, star.indices), x)
    nn.NormActivateDropout(7, "layer", "elu")(x).sum().backward()


def defined_kernels():
    """Those that return nothing and take a tile's size. The others are helpers."""
    from nodewise.kernels import gpu

    modules = (sys.modules.get(f"{gpu.__name__}.{path.stem}", gpu) for path in Path(gpu.__file__).parent.glob("*.py"))
    jitted = (each for module in modules for each in vars(module).values() if isinstance(each, triton.JITFunction))
    return {each.__name__ for each in jitted if "LINES" in each.arg_names and not each.fn.__annotations__["return"]}


if __name__ == "__main__":
    names = set()
    compile_only(int(sys.argv[1]), names)
    launch_everything(sys.argv[2])
    sys.stdout.write(json.dumps([sorted(names), sorted(defined_kernels())]))
