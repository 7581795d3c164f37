"""Winograd's F(m×m, 3×3): an m×m tile of outputs from (m + 2)² products, where direct convolution takes 9m².

Along one axis, with the tile's m + 2 inputs `d` and the three taps `g`:

    outputs = gather(scaled(evaluate(g)) * spread(d), m)        dg = gather(scaled(evaluate(dy) * spread(d)), 3)

`evaluate` takes its values as a polynomial's coefficients, and gives it at the points 0, each ±p, and infinity.
`gather` is its transpose, and `spread` is the transpose of interpolation through those points.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from layoutkit.kernels.simd import fma

# By m. For m = 4, these points round about three times less than the usual ±1 and ±2.
_PAIRS = {2: (1.0,), 4: (5 / 8, 3 / 2)}

Values = Sequence[Any]  # of tiles


def spread(m: int, d: Values) -> Values:
    pairs = _PAIRS[m]
    signed = []
    for p in pairs:
        others = _with_roots([q * q for q in pairs if q != p])
        signed += _plus_minus(_combine(others, d[2::2]), p, _combine(others, d[1::2]))
    everyone = _with_roots([q * q for q in pairs])
    return [_combine(everyone, d[0::2]), *signed, _combine(everyone, d[1::2])]


def evaluate(m: int, coefficients: Values) -> Values:
    signed = []
    for p in _PAIRS[m]:
        powers = [p ** (2 * i) for i in range(len(coefficients))]
        signed += _plus_minus(_combine(powers, coefficients[0::2]), p, _combine(powers, coefficients[1::2]))
    return [coefficients[0], *signed, coefficients[-1]]


def gather(m: int, values: Values, count: int) -> Values:
    at_zero, *signed, at_infinity = values
    sums = [plus + minus for plus, minus in zip(signed[0::2], signed[1::2], strict=True)]
    differences = [plus - minus for plus, minus in zip(signed[0::2], signed[1::2], strict=True)]
    results = []
    for power in range(count):
        ends = [at_zero] * (power == 0) + [at_infinity] * (power == count - 1)
        weights = [p**power for p in _PAIRS[m]] + [1.0] * len(ends)
        results.append(_combine(weights, [*(differences if power % 2 else sums), *ends]))
    return results


def scaled(m: int, values: Values) -> Values:
    """Each finite point's value over the product of its distances from the others."""
    points = [0.0, *(sign * p for p in _PAIRS[m] for sign in (1, -1))]
    scales = [1 / prod(p - q for q in points if q != p) for p in points]
    return [_combine([scale], [value]) for scale, value in zip([*scales, 1.0], values, strict=True)]


def both_axes(transform: Callable[[Values], Values], rows: Any) -> list[Any]:
    """The transform along each row and then down each column of a square. The result is flat, row after row."""
    columns = [transform(column) for column in zip(*map(transform, rows), strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]


def _with_roots(roots: Sequence[float]) -> list[float]:
    """The coefficients of the monic polynomial, lowest first."""
    coefficients = [1.0]
    for root in roots:
        coefficients = [high - root * low for high, low in zip([0.0, *coefficients], [*coefficients, 0.0], strict=True)]
    return coefficients


def _combine(weights: Sequence[float], values: Values) -> Any:
    """A weighted sum that starts from a term of weight one, if there is one, so that the rest are multiply-adds."""
    first, *rest = (
        value if weight == 1 else value * weight
        for weight, value in sorted(zip(weights, values, strict=False), key=lambda term: term[0] != 1)
    )
    return sum(rest, first)


def _plus_minus(even: Any, p: float, odd: Any) -> list[Any]:
    return [even + odd, even - odd] if p == 1 else [fma(odd, p, even), fma(odd, -p, even)]
