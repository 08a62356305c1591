"""Time the four commands on generated graphs, each under a cap on private memory. It needs Linux.

    python benchmarks/scale.py FOLDER 0.01 0.1 1

A size of 1 is 2.4 M nodes, over 100 M edges, 100 features, 47 classes and 200,000 training nodes, and needs 16 GB of
disk. The cap is RLIMIT_DATA, which also counts memory that is reserved and never touched. The peak shown is of
resident private memory, sampled ten times a second. `fit` is one sampled epoch, with its validation, its test score,
every node's prediction and the report.
"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import psutil

import nodewise as nw

CAP_GIB = 8


def generated(folder, size):
    """The two tables, written on first use. About one row in a hundred repeats another."""
    if not (folder / "edges.parquet").exists():
        nw.synthetic.write(folder, round(2_400_000 * size), round(101_000_000 * size))
    return folder / "nodes.parquet", folder / "edges.parquet"


def measure(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_GIB * 2**30,) * 2)

    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "nodewise", *map(str, arguments)], preexec_fn=cap, stdout=sys.stderr)
    while process.poll() is None:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)
        time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    print(f"  {arguments[0]:9}{time.perf_counter() - started:7.1f} s {peak / 2**30:6.2f} GiB", flush=True)


if __name__ == "__main__":
    for size in sys.argv[2:]:
        folder = Path(sys.argv[1], size)
        nodes, edges = generated(folder, float(size))
        print(f"Size {size}", flush=True)
        store, result = folder / "store", folder / "result"
        measure("prepare", nodes, "--edges", edges, "--label", "label", "--split", "split", "--out", store)
        measure("diagnose", store)
        measure("fit", store, "--recipe", "sage", "--set", "sampler.kind=neighbor", "--epochs", 1, "--out", result)
        measure("predict", result, "--out", folder / "predictions.parquet")
