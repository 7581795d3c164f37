"""The tools that look only at values, and run no operation."""

from typing import Any

from layoutkit import arrays
from layoutkit.comparison.report import Report, examine
from layoutkit.comparison.search import find_layouts
from layoutkit.comparison.tolerance import ASSUMED_TERMS, Tolerance
from layoutkit.layout import Layout
from layoutkit.tensors import TensorLike, as_tensor


def compare(
    actual: TensorLike,
    expected: TensorLike,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    terms: int = ASSUMED_TERMS,
) -> Report:
    """Compare two tensors or arrays, in any layouts, and say where and how they differ.

    The tolerance follows from the coarser dtype, the scale of the data, and `terms`, the length of the sums behind each
    value. `rtol` or `atol` replaces it by `atol + rtol * abs(expected)`. Non-zero padding in `actual` fails.

    >>> expected = np.ones((1, 11, 4, 4), "float32")
    >>> actual = lk.tensor(expected, "nChw8c")
    >>> actual[:, 8:] = 0
    >>> lk.compare(actual, expected)
    MISMATCH actual and expected differ in 48 of 176 elements
      the worst is at index (0, 8, 0, 0), offset 128 of nChw8c: actual has 0.0 and expected has 1.0, allowed error ...
      only the last partial block of 8 is wrong, at channels 8 to 10: check how the tail is handled
      the wrong elements are all zero
    """
    mine, theirs = as_tensor(actual), as_tensor(expected)
    values = theirs.gather()
    allowed = Tolerance(rtol, atol, terms).allowed(values, (mine.dtype, theirs.dtype))
    return examine(mine, values, allowed, ("actual", "expected"), [theirs.layout])


def identify(
    raw: Any, expected: TensorLike, *, dtype: Any = None, rtol: float | None = None, atol: float | None = None
) -> list[Layout]:
    """The layouts under which a raw buffer holds these values, within rounding. The simplest comes first.

    `raw` is the whole buffer and no more: an array of any shape, read row by row, or bytes of `dtype`, which defaults
    to that of `expected`. Its padding may hold anything. The search covers up to four blocks of up to 256, and gives
    up to 16 layouts. It is cut short on data that mostly repeats one value.

    >>> values = np.random.default_rng(0).normal(size=(20, 20, 3, 3))
    >>> lk.identify(lk.tensor(values, "OIhw4i16o4i").buffer, values)
    [Layout('OIhw4i16o4i', (20, 20, 3, 3))]
    """
    values = as_tensor(expected).gather()
    memory = as_tensor(arrays.raw_array(raw, dtype, usual=values.dtype)).gather().ravel()
    return find_layouts(memory, values, Tolerance(rtol, atol).allowed(values, (memory.dtype, values.dtype)))
