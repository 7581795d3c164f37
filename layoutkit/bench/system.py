"""The versions and the hardware, without which a figure means little."""

import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from layoutkit import onednn
from layoutkit.dispatch import mode
from layoutkit.kernels import host
from layoutkit.threads import get_num_threads


def describe_system() -> dict[str, str]:
    found = onednn.availability()
    vectors = "AVX-512" if host.AVX512 else "AVX" if host.AVX else "NEON" if host.ARM else "SSE"
    caches = enumerate((host.L1_BYTES, host.L2_BYTES, host.L3_BYTES), 1)
    return {
        "layoutkit": version_of("layoutkit"),
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{name: version_of(name) for name in ("NumPy", "Numba", "llvmlite")},
        "oneDNN": f"{found.version} ({found.runtime})" if found else f"none: {found.reason}",
        "processor": _processor(),
        "vectors": f"{vectors}, {host.REGISTERS} registers of {8 * host.VECTOR_BYTES} bits",
        "caches": ", ".join(f"L{level} {size // 1024:,} KiB" for level, size in caches),
        "threads": str(get_num_threads()),
        "backend": mode.current.get().policy.backend,
    }


def version_of(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _processor() -> str:
    with suppress(OSError):
        if named := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return named[1]
    return platform.processor() or platform.machine()
