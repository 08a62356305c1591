"""Time every feature beside its peer, through Python and the command line, and print a Markdown table. It needs Linux.

    make benchmark ARGS="[WORD ...] [--size small|large] [--without-avx512]"

WORDs choose the rows whose names hold one of them. Each side of each row has a process of its own, forked from one
that has done the imports. Memory is the peak that the side adds to that process; for a whole command, the whole peak.
It leaves out the worker processes of `auto`.
nodewise's Python side has no environment set for it, and the peers get huge pages. Run nothing else meanwhile.
"""

import argparse
import ctypes
import multiprocessing
import os
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

ENVIRONMENTS = {
    "python": {},
    "command": {"OMP_WAIT_POLICY": "PASSIVE"},  # The command sets this for itself, before its imports.
    "peer": {"THP_MEM_ALLOC_ENABLE": "1"},
}
WITHOUT_AVX512 = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "LIBXSMM_TARGET": "hsw",
}
LEAST_RATIO = 2


def start(environment, root):
    os.environ.update(environment | {"DGLBACKEND": "pytorch"})
    import cases
    import dgl.nn  # noqa: F401

    cases.warm_up(root)


def describe():
    from cases import CASES

    return [
        (case.name, bool(case.python), bool(case.command), list(case.peers), case.comparable, case.shared_call)
        for case in CASES.values()
    ]


def _memory(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def _measure_here(name, side, size, root):
    import cases
    import timing

    case = cases.CASES[name]
    work = timing.Workload(size, case.shape(timing.SIZES[size]), root)
    _ = work.task
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _memory("VmRSS")
    result = ({"python": case.python, "command": case.command} | case.peers)[side](work)
    return (result.seconds, result.peak) if isinstance(result, timing.Process) else (result, _memory("VmHWM") - before)


def measure(*arguments):
    """Seconds and bytes, from a fork of this process. What it prints goes to a log, which is shown if it fails."""
    receiver, sender = multiprocessing.Pipe(False)
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            for stream in 1, 2:
                os.dup2(log.fileno(), stream)
            try:
                sender.send(_measure_here(*arguments))
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        os.waitpid(child, 0)
        if not receiver.poll():
            log.seek(0)
            raise RuntimeError(f"{arguments[:3]} failed:\n{log.read()[-3000:]}")
    return receiver.recv()


def shown(seconds):
    return "" if seconds is None else f"{seconds:.3g} s" if seconds >= 1 else f"{1e3 * seconds:.3g} ms"


def compare(pools, row, size, root):
    """Print the row, and return its ratio: the fastest peer over nodewise's slower side that does the same work."""
    name, in_python, in_command, peers, comparable, shared_call = row
    python, command = (
        pools[side].submit(measure, name, side, size, root).result() if present else (None, None)
        for side, present in (("python", in_python), ("command", in_command))
    )
    best, peer = min((pools["peer"].submit(measure, name, each, size, root).result(), each) for each in peers)
    ratio = best[0] / max(filter(None, [python[0], command[0] if comparable else None]))
    ours = (python if in_python else command)[1]
    cells = name, size, shown(python[0]), shown(command[0]) + " †" * (in_command and not comparable)
    cells += f"{shown(best[0])}, {peer}", f"{ratio:.1f}×" + " ‡" * bool(shared_call)
    print("| " + " | ".join([*cells, f"{ours / 2**20:,.0f} / {best[1] / 2**20:,.0f}"]) + " |", flush=True)
    return ratio


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--size", choices=["small", "large"])
    parser.add_argument("--without-avx512", action="store_true")
    options, ratios = parser.parse_args(), []
    os.environ.update(WITHOUT_AVX512 if options.without_avx512 else {})
    with tempfile.TemporaryDirectory() as folder:
        root, context = Path(folder), multiprocessing.get_context("spawn")
        pools = {side: ProcessPoolExecutor(1, context, start, (each, root)) for side, each in ENVIRONMENTS.items()}
        rows, *_ = [each.result() for each in [pool.submit(describe) for pool in pools.values()]]
        print("| Job | Size | Python | Command | Fastest peer | Ratio | MiB: ours / peer's |\n" + "| --- " * 7 + "|")
        for row in rows:
            if any(word.lower() in row[0].lower() for word in options.words or [""]):
                sizes = [options.size] if options.size else ["small", "large"]
                ratios += [(compare(pools, row, size, root), row[0], size, row[-1]) for size in sizes]
        for pool in pools.values():
            pool.shutdown()
    print("\n† With the rest of the command's work, so not in the ratio. ‡ Mostly one library's call on both sides.")
    print("The worst:", "; ".join(f"{name}, {size}: {ratio:.1f}×" for ratio, name, size, _ in sorted(ratios)[:5]))
    sys.exit(any(ratio < LEAST_RATIO and not shared_call for ratio, _, _, shared_call in ratios))


if __name__ == "__main__":
    main()
