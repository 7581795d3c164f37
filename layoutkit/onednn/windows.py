"""Sliding windows in oneDNN's terms."""

from collections.abc import Sequence
from ctypes import Array, c_int64
from typing import NamedTuple

from layoutkit.onednn.api import dims
from layoutkit.onednn.program import refuse_beyond
from layoutkit.problems import Window

_MAX_CELLS = 4096  # oneDNN unrolls its code over a window, and works out offsets within it in 32 bits


class Geometry(NamedTuple):
    strides: Array[c_int64]
    kernel: Array[c_int64]
    gaps: Array[c_int64]  # oneDNN's dilation counts the cells between taps
    before: Array[c_int64]
    after: Array[c_int64]


def overhang(window: Window) -> int:
    """How far the last window reaches past the end of the input. It is negative if cells are left over."""
    return (window.out - 1) * window.stride + window.span - window.before - window.size


def geometry_of(windows: Sequence[Window], afters: Sequence[int]) -> Geometry:
    axes = []
    for window, after in zip(windows, afters, strict=True):
        refuse_beyond(_MAX_CELLS, "a window, stride or padding", window.span, window.stride, window.before, after)
        gap = window.dilation - 1 if window.kernel > 1 else 0
        axes.append((window.stride, window.kernel, gap, window.before, after))
    return Geometry(*map(dims, zip(*axes, strict=True)))
