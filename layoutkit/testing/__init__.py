"""Helpers for testing your own kernels, under pytest or any other runner. Only the strategies need Hypothesis.

>>> values = np.arange(36.0).reshape(1, 9, 2, 2)
>>> for x in lk.testing.variants(values):
...     lk.testing.assert_close(lk.sum([x, x]), 2 * values)
"""

from layoutkit.cases import Case, examples, layers, random_cases
from layoutkit.comparison.tolerance import ASSUMED_TERMS
from layoutkit.parity import Mismatch, check_case, check_cases, compare
from layoutkit.tensors import TensorLike
from layoutkit.testing.storages import variants
from layoutkit.testing.strategies import cases, layouts, tensors
from layoutkit.testing.sweeps import sweep

__all__ = [
    "Case",
    "assert_close",
    "cases",
    "check_case",
    "check_cases",
    "examples",
    "layers",
    "layouts",
    "random_cases",
    "sweep",
    "tensors",
    "variants",
]


def assert_close(
    actual: TensorLike,
    expected: TensorLike,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    terms: int = ASSUMED_TERMS,
) -> None:
    """Raise `Mismatch`, an `AssertionError` that holds the report, unless `compare` passes.

    >>> lk.testing.assert_close([1e-20, 2e-20], [1e-20, 3e-20])
    Traceback (most recent call last):
    layoutkit.Mismatch: MISMATCH actual and expected differ in 1 of 2 elements
    ...
    """
    __tracebackhide__ = True  # pytest then points at the caller's line
    report = compare(actual, expected, rtol=rtol, atol=atol, terms=terms)
    if not report.ok:
        raise Mismatch(report)
