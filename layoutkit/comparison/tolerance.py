"""How far rounding alone can move a value.

    allowed = 4 eps ((1 + growth) |expected| + magnitude)

`growth` is how the roundings of a long sum add up. `magnitude` is the size of what may have cancelled: a result near
zero keeps the error of the large numbers that it came from. Nothing is absolute, so this holds for data of any scale.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from layoutkit.comparison.values import Array, is_float, widened
from layoutkit.problems.base import integer, number

ASSUMED_TERMS = 4096  # where the operation is unknown: about those of a 3×3 convolution of 512 channels
_MARGIN = 4  # covers the worst of millions of elements, on both sides
_RMS_PER_MEDIAN = 1.5  # of the absolute values of normal data


class Tolerance(NamedTuple):
    """The user's say. `rtol` and `atol` replace the formula by `atol + rtol |expected|`, and either defaults to 0."""

    rtol: float | None = None
    atol: float | None = None
    terms: int = ASSUMED_TERMS

    @property
    def overrides(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def allowed(self, expected: Array, dtypes: Iterable[np.dtype[Any]]) -> Array:
        """The error allowed at each element, where nothing is known of how it was computed."""
        if self.overrides:
            rtol = 0 if self.rtol is None else number("rtol", self.rtol, 0)
            atol = 0 if self.atol is None else number("atol", self.atol, 0)
            return atol + rtol * sizes(expected).astype(np.float64)
        terms = integer("terms", self.terms, 1)
        return rounding(expected, dtypes, terms, math.sqrt(terms) * _typical(sizes(expected)))


def sizes(values: Array) -> Array:
    """The absolute values, with 0 for NaN and infinity, which must match exactly."""
    absolute = np.abs(widened(values))
    return np.where(np.isfinite(absolute), absolute, 0)


def growth(terms: int, one_sided: Any = 1.0) -> Any:
    """Roundings add up like a random walk; but in a sum of like terms of one sign, many fall the same way."""
    return math.sqrt(terms) + one_sided * terms / 32


def rounding(expected: Array, dtypes: Iterable[np.dtype[Any]], terms: int, magnitude: Array | float) -> Array:
    """The formula, for the coarsest of the dtypes. Integers are exact, and half precision computes in float32."""
    formats = [ml_dtypes.finfo(dtype) for dtype in dtypes if is_float(dtype)]  # type: ignore[no-untyped-call]
    if not formats:
        return np.zeros(())
    stored = max(float(format.eps) for format in formats)
    computed = min(stored, float(np.finfo(np.float32).eps))
    size, cancelled = sizes(expected), sizes(np.asarray(magnitude))
    one_sided = np.divide(size, cancelled, out=np.ones_like(size), where=size < cancelled)
    relative = _MARGIN * computed * (1 + growth(terms, one_sided)) + (stored if stored > computed else 0)
    underflow = max(float(format.smallest_subnormal) for format in formats)
    return np.asarray(relative * size + _MARGIN * computed * cancelled + underflow)


def _typical(absolute: Array) -> Array:
    """The scale of the data, or of a channel where that is larger. Medians ignore fill values such as 1e20."""
    if not absolute.any():
        return np.zeros(())
    others = tuple(axis for axis in range(absolute.ndim) if axis != 1)
    of_channels = np.median(absolute, others, keepdims=True) if absolute.ndim > 2 else 0
    return np.asarray(np.maximum(np.median(absolute[absolute > 0]), of_channels) * np.float64(_RMS_PER_MEDIAN))


def errors(actual: Array, expected: Array, allowed: Array) -> tuple[Array, Array]:
    """The error at each element, and whether it is too large. NaN equals NaN, and is infinitely far from a number."""
    with np.errstate(all="ignore"):
        left, right = widened(actual), widened(expected)
        numeric = is_float(actual.dtype) or is_float(expected.dtype)
        one, other = (left, right) if numeric else (actual, expected)
        same = (one == other) | ((one != one) & (other != other))  # NaN, or NaT
        error = np.abs(left - right)
        error = np.where(same, 0, np.where(np.isnan(error), np.inf, error))
    return error, ~same & ((error > allowed) | (allowed == 0))  # large integers may differ by less than float64 shows


def close(actual: Array, expected: Array, allowed: Array) -> bool:
    return not errors(actual, expected, allowed)[1].any()
