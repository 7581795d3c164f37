"""The processor that Numba compiles for. Tile and block sizes follow from these few numbers."""

import platform
from pathlib import Path
from typing import Any

import numpy as np
from numba import config
from numba.core.codegen import get_host_cpu_features

_OWN_FEATURES = get_host_cpu_features()
_FEATURES = (_OWN_FEATURES if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")

AVX512 = {"+avx512f", "+avx512bw", "+avx512vl"} <= set(_FEATURES)
AVX512_BF16 = AVX512 and "+avx512bf16" in _FEATURES
AVX = "+avx" in _FEATURES or "+avx2" in _FEATURES
AMD = "+sse4a" in _OWN_FEATURES  # whatever Numba is told to compile for; no one else has this extension
ARM = platform.machine().lower() in ("aarch64", "arm64")

VECTOR_BYTES = 64 if AVX512 else 32 if AVX else 16
REGISTERS = 32 if AVX512 or ARM else 16
LINE_BYTES = 64


def lanes_of(dtype: np.dtype[Any]) -> int:
    """How many elements fill one register."""
    return VECTOR_BYTES // dtype.itemsize


def _cache_bytes(index: int, typical: int) -> int:
    try:
        return int(Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text().strip("K\n")) * 1024
    except (OSError, ValueError):
        return typical


L1_BYTES = _cache_bytes(0, 32 * 2**10)
L2_BYTES = _cache_bytes(2, 2**20)
L3_BYTES = _cache_bytes(3, 16 * 2**20)
