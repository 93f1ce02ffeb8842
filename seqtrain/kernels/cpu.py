"""The instructions that kernels may use."""

from functools import cache

import numba
from llvmlite import binding


@cache
def features() -> str:
    """List them as LLVM does, for the CPU that numba compiles for."""
    if numba.config.CPU_NAME is None and numba.config.CPU_FEATURES is None:
        return binding.get_host_cpu_features().flatten()
    return numba.config.CPU_FEATURES or ""


def has(feature: str) -> bool:
    return f"+{feature}," in f"{features()},"
