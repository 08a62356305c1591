"""Run the GPU's tests, and then time an epoch beside PyTorch Geometric, on generated graphs. It needs no network.

    python benchmarks/gpu.py [--no-tests] [--scale 1] [--device cuda]

It needs PyTorch, Triton with its C compiler, Numba, SciPy, safetensors, PyTorch Geometric and pytest.
It runs from a clone. The commands' tests run only if nodewise is installed.
Each side has a process of its own, and the same precision. Whatever is left after nine minutes is reported as not run.
`--device cpu --scale 0.01` rehearses the benchmark on a machine without a GPU.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "src"))

import graphs  # noqa: E402
import numpy as np  # noqa: E402
import peers  # noqa: E402
import torch  # noqa: E402

from nodewise import Recipe, nn, ops, training  # noqa: E402
from nodewise.kernels import backends  # noqa: E402

SECONDS, TEST_SECONDS, SIDE_SECONDS = 540, 240, 90
CORA = graphs.Spec(2708, 5278, features=1433, classes=7, density=0.013, train_share=0.05)
ARXIV = graphs.Spec(169_343, 1_160_000, features=128, classes=40, train_share=0.54)
# The recipe: its graph, the epochs to time, and the precisions.
WORKLOADS = {
    "cora-gcn": (CORA, 200, ["float32"]),
    "arxiv-gat": (ARXIV, 12, ["bfloat16", "float32"]),
    "arxiv-gcn": (ARXIV, 25, ["bfloat16", "float32"]),
}
OURS, THEIRS = ["triton", "torch"], ["pyg", "pyg-csr", "pyg-compile"]


def our_epochs(task, recipe, device, dtype):
    columns = task.features.shape[1] + task.num_classes * bool(recipe.label_input.rate)
    network = nn.Network(recipe, nn.Shape(columns, task.num_classes)).to(device)
    classifier, ends = training.Classifier(network, recipe, task.num_classes, False, dtype), []
    inputs = training.Inputs(task.graph, task.features, device=device)
    training.train(classifier, inputs, task.train, task.valid, lambda _: ends.append(time.perf_counter()))
    return ends


def time_side(name, side, precision, scale, device):
    """Every epoch ends by reading a result on the host, so the clock sees the GPU's work."""
    spec, epochs, _ = WORKLOADS[name]
    task, recipe = graphs.task(spec.scaled(scale)), Recipe.load(name).for_epochs(epochs)
    dtype = getattr(torch, precision)
    ends = our_epochs(task, recipe, device, dtype) if side in OURS else peers.epochs(side, task, recipe, device, dtype)
    peak = torch.cuda.max_memory_allocated() / 2**30 if device.type == "cuda" else float("nan")
    return {"seconds": float(np.median(np.diff(ends)[3:])), "gib": peak}


def compare(name, precision, options, deadline):
    results = {}
    for side in *OURS, *THEIRS:
        command = [sys.executable, __file__, "--scale", str(options.scale), "--device", options.device]
        try:
            done = subprocess.run(
                [*command, "--side", name, side, precision],
                env=os.environ | {"NODEWISE_BACKEND": side if side in OURS else "torch"},
                timeout=max(0, min(SIDE_SECONDS, deadline - time.monotonic())),
                capture_output=True, text=True, check=True,
            )  # fmt: skip
            result = results[side] = json.loads(done.stdout.splitlines()[-1])
            outcome = f"{1e3 * result['seconds']:.2f} ms, {result['gib']:.2f} GiB"
        except subprocess.TimeoutExpired:
            outcome = "not run: out of time"
        except subprocess.CalledProcessError as error:
            outcome = f"failed: {(error.stderr.strip().splitlines() or [f'status {error.returncode}'])[-1][:200]}"
        print(f"{name}, {precision}, {side}: {outcome}", flush=True)
    if best := min((results[side]["seconds"] for side in THEIRS if side in results), default=0):
        ratios = (f"{side} {best / results[side]['seconds']:.1f}×" for side in OURS if side in results)
        missing = "".join(f"; {side} gave no time" for side in THEIRS if side not in results)
        print(f"  Against the fastest PyTorch Geometric: {', '.join(ratios)}{missing}", flush=True)


def compare_aggregation(scale, device):
    """Whether the Triton back end should keep its own plain aggregation, or call cuSPARSE."""
    from triton.testing import do_bench

    matrix = graphs.task(ARXIV.scaled(scale)).graph.with_self_loops.normalized()
    edges, x = ops.resident(matrix, device), torch.randn(matrix.num_nodes, 256, device=device)
    offsets = torch.tensor(matrix.indptr, dtype=torch.int32, device=device)
    sparse = torch.sparse_csr_tensor(offsets, edges.rows.sources, edges.weights[:, 0], (len(x), len(x)))
    calls = {name: lambda name=name: backends.named(name).weighted_sum(edges.rows, edges.weights, x) for name in OURS}
    for name, call in (calls | {"cuSPARSE": lambda: sparse @ x}).items():
        print(f"Aggregating 256 float32 columns, {name}: {do_bench(call):.2f} ms", flush=True)


def tests_pass():
    kernels = [f"tests/engine/test_{name}.py" for name in ("aggregation", "attention", "normalization", "back_ends")]
    command = [sys.executable, "-m", "pytest", "-q", "-k", "not numba and not compiles", "tests/gpu", *kernels]
    command += ["-n", str(min(8, os.cpu_count()))] if find_spec("xdist") else []  # Compiling takes most of the time.
    command += [] if any(distributions(name="nodewise")) else ["--ignore", "tests/gpu/test_commands.py"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        return not subprocess.run(command, cwd=ROOT, env=environment, timeout=TEST_SECONDS, check=False).returncode
    except subprocess.TimeoutExpired:
        print("\nThe tests ran out of time. Triton keeps what it has compiled, so run this again.")
        return False


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--side", nargs=3, help=argparse.SUPPRESS)
    options, deadline = parser.parse_args(), time.monotonic() + SECONDS
    device = torch.device("cuda:0" if options.device == "cuda" else options.device)
    if options.side:
        return print(json.dumps(time_side(*options.side, options.scale, device)))
    if device.type == "cuda" and not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU here.")
    print(
        f"{torch.cuda.get_device_name() if device.type == 'cuda' else 'CPU'}, PyTorch {torch.__version__}", flush=True
    )
    passed = options.no_tests or tests_pass()
    for choice in range(2):
        for name, (_, _, precisions) in WORKLOADS.items():
            for precision in precisions[choice : choice + 1]:
                compare(name, precision, options, deadline)
    if device.type == "cuda":
        compare_aggregation(options.scale, device)
    sys.exit(0 if passed else "The tests did not pass, so these times mean nothing yet.")


if __name__ == "__main__":
    main()
