"""The machine code of the register-tile product, for processors other than this one."""

import platform
import re

import pytest

from tests.support import python

AVX512 = "+avx512f,+avx512bw,+avx512vl,+avx512dq"
ASSEMBLY = """
import numpy as np
from layoutkit.kernels import compiler
from layoutkit.kernels.convolution import product

product.compiled = lambda function, *types: print(compiler._compile(function, types)._library.get_asm_str())
product.panels_of(64, np.dtype("float32"))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86 assembly")
@pytest.mark.parametrize(
    ("cpu", "features"), [("znver5", AVX512), ("sapphirerapids", AVX512), ("znver3", "+avx2,+fma")]
)
def test_sums_stay_in_registers_and_no_wrapper_copies_the_arguments(tmp_path, cpu, features):
    assembly = python("-c", ASSEMBLY, NUMBA_CPU_NAME=cpu, NUMBA_CPU_FEATURES=features, NUMBA_CACHE_DIR=str(tmp_path))
    loops = [block for block in re.split(r"\n\.LBB", assembly) if block.count("vfmadd") >= 12]
    assert len(loops) >= 4
    assert not [line for block in loops for line in block.splitlines() if re.search(r"\(%rsp\).*[yz]mm", line)]
    assert "callq" not in assembly
