"""Operations on NumPy arrays, against what one would write in NumPy alone.

Both sides allocate their results. The ratio is NumPy's time over layoutkit's. NumPy uses one thread except in its
matrix product, which `OPENBLAS_NUM_THREADS` governs; `--threads 1` compares like with like.
"""

import argparse
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pairs import race_pairs
from reporting import parse

import layoutkit as lk

Array = NDArray[Any]


def to_blocks(x: Array, block: int) -> Array:
    batch, channels, *rest = x.shape
    return np.moveaxis(x.reshape(batch, channels // block, block, *rest), 2, -1).copy()


def lrn(x: Array) -> Array:
    squares = np.pad(x * x, [(0, 0), (2, 2), (0, 0), (0, 0)])
    return x * (1 + 1e-4 / 5 * sum(squares[:, first : first + x.shape[1]] for first in range(5))) ** -0.75


def max_pool(x: Array) -> Array:
    rows = np.maximum(x[:, :, ::2], x[:, :, 1::2])
    return np.maximum(rows[..., ::2], rows[..., 1::2])


def batch_norm(x: Array, mean: Array, var: Array) -> Array:
    return (x - mean[:, None, None]) * (var[:, None, None] + 1e-5) ** -0.5


def conv(x: Array, w: Array) -> Array:
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))
    columns = windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), w[0].size, -1)
    return (w.reshape(len(w), -1) @ columns).reshape(len(x), len(w), *x.shape[2:])


def main() -> None:
    arguments = parse(argparse.ArgumentParser(description=__doc__), seconds=0.5)
    rng = np.random.default_rng(0)
    x, y, z = rng.standard_normal((3, 8, 64, 56, 56), np.float32)
    w, (mean, var) = rng.standard_normal((64, 64, 3, 3), np.float32), rng.random((2, 64), np.float32) + 0.5
    images, kept = rng.integers(0, 256, (8, 224, 224, 3), np.uint8), lk.constant(w)
    pairs = {
        "nchw to nhwc": (lambda: lk.reorder(x, "nhwc"), lambda: x.transpose(0, 2, 3, 1).copy()),
        "nchw to nChw16c": (lambda: lk.reorder(x, "nChw16c"), lambda: to_blocks(x, 16)),
        "uint8 nhwc to float32 nchw": (
            lambda: lk.reorder(lk.from_buffer(images, "nhwc"), "nchw", dtype="float32", scale=1 / 255),
            lambda: np.multiply(images.transpose(0, 3, 1, 2), np.float32(1 / 255), order="C"),
        ),
        "sum of 3": (lambda: lk.sum([x, y, z]), lambda: x + y + z),
        "sigmoid": (lambda: lk.activation(x, "sigmoid"), lambda: 1 / (1 + np.exp(-x))),
        "batch_norm": (lambda: lk.batch_norm(x, mean, var), lambda: batch_norm(x, mean, var)),
        "lrn": (lambda: lk.lrn(x), lambda: lrn(x)),
        "max_pool": (lambda: lk.max_pool(x, 2), lambda: max_pool(x)),
        "conv 3×3": (lambda: lk.conv(x, kept, padding=1), lambda: conv(x, w)),
    }
    race_pairs(pairs, "numpy", arguments.seconds, arguments.json)


if __name__ == "__main__":
    main()
