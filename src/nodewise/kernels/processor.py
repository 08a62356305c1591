"""What the CPU that Numba compiles for can do. Numba's cache keeps each CPU's kernels apart."""

import platform

from numba import config
from numba.core.codegen import get_host_cpu_features


def _features() -> list[str]:
    chosen = config.CPU_FEATURES
    return (get_host_cpu_features() if chosen is None else chosen).split(",")


IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HAS_AVX512, HAS_BFLOAT16, HAS_AMX = (f"+{name}" in _features() for name in ("avx512bw", "avx512bf16", "amx-bf16"))
REGISTER = 16 if HAS_AVX512 else 8
"""How many float32 values a vector register holds."""
