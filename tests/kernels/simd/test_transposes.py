"""The shuffles between rows and lanes, against NumPy's transpose."""

from typing import NamedTuple

import numpy as np
import pytest

from layoutkit.kernels.launch import launcher
from layoutkit.kernels.simd import load_rows, store_rows
from layoutkit.kernels.simd.transposes import deinterleave, interleave, transpose


class Unused(NamedTuple):
    field: int = 0


def applied(function, x):
    """The rows of the tile that the function makes of this one, end to end."""
    rows, lanes = x.shape

    def kernel(share, g, source, target):
        tile = function(load_rows(source, lanes, rows, lanes))
        store_rows(target, tile.lanes, tile)

    y = np.zeros(x.size, x.dtype)
    launcher(kernel, Unused(), [x.dtype] * 2, jobs=1, cycles=0, threads=1)(x.ctypes.data, y.ctypes.data)
    return y


@pytest.mark.parametrize(
    ("rows", "lanes", "dtype"),
    [(16, 16, "float32"), (16, 4, "float32"), (2, 1, "int32"), (8, 4, "float64"), (16, 8, "uint16"), (16, 8, "uint8")],
)
def test_transpose(rows, lanes, dtype):
    x = np.arange(rows * lanes, dtype=dtype).reshape(rows, lanes)
    np.testing.assert_array_equal(applied(transpose, x), x.T.ravel())


@pytest.mark.parametrize("rows", [2, 3, 4, 8])
def test_interleave_and_its_reverse(rows):
    x = np.arange(rows * 16, dtype="float32").reshape(rows, 16)
    np.testing.assert_array_equal(applied(interleave, x), x.T.ravel())
    np.testing.assert_array_equal(applied(deinterleave, x), x.reshape(16, rows).T.ravel())
