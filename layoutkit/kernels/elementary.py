"""Exponentials and their kin on tiles, for use within `unrolled` functions. Each is good to a few ulp.

Each reduces its argument to a short interval and applies a polynomial, which is fitted when a kernel is compiled.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from layoutkit.kernels import host
from layoutkit.kernels.simd import Tile, at_least, at_most, convert, fma, reinterpret, where
from layoutkit.kernels.simd.estimates import inverse_root_estimate

_LN2 = math.log(2)
_LN2_HEAD, _LN2_TAIL = 0.693359375, -2.1219444005469057e-4  # the head is short, so its multiples are exact


def limits(x: Tile) -> np.finfo[Any]:
    return np.finfo(f"float{x.bits}")


def exp_of_negative(x: Tile) -> Tile:
    """exp(x) for x <= 0. A result too small to be a normal number may be zero."""
    scale, excess = _split_exp(at_least(x, _vanishing_point(x)))
    return fma(scale, excess, scale)


def expm1_of_negative(x: Tile) -> Tile:
    """exp(x) - 1 for x <= 0."""
    scale, excess = _split_exp(at_least(x, _vanishing_point(x)))
    return fma(scale, excess, scale - 1)


def log1p_of_fraction(x: Tile) -> Tile:
    """log(1 + x) for x from -1/2 to 1."""
    z = x / (x + 2)
    return z * _polynomial(z * z, _log_ratio, 0, 1 / 9, degrees=(4, 10))


def normal_distribution(x: Tile) -> tuple[Tile, Tile]:
    """The standard normal distribution's cumulative probability and density."""
    far = math.sqrt(-2 * _vanishing_point(x))
    distance = at_most(abs(x), far)
    bell = _bell(distance)
    t = _TAIL_KNEE / (distance + _TAIL_KNEE)
    lowest = _TAIL_KNEE / (far - 0.5 + _TAIL_KNEE)  # stops short of where erfc itself underflows
    tail = bell * t * _polynomial(t - 0.5, _tail_ratio, lowest - 0.5, 0.5, degrees=(8, 21))
    return where(x < 0, tail, 1 - tail), bell * (1 / math.sqrt(2 * math.pi))


def power(x: Tile, exponent: Any) -> Tile:
    """x ** exponent for x >= 0. The error grows with the logarithm of the result: 1 ulp for each factor of e."""
    logarithm = _log(x) * exponent
    reach = -2 * _vanishing_point(x) - 2
    scale, excess = _split_exp(at_most(at_least(logarithm, -reach), reach) * 0.5)
    root = fma(scale, excess, scale)  # squaring it overflows and underflows just as the true result does
    return where(exponent == 0, 1, root * root)


def power_minus_three_quarters(x: Tile) -> Tile:
    """x ** -0.75 for x that is not zero or subnormal, with no root or division."""
    inverse_root = inverse_root_estimate(x)
    guess = inverse_root * inverse_root_estimate(inverse_root)  # of x ** -0.25
    square = guess * guess
    miss = fma(x * square, -square, 1)
    # The result is exactly guess³ * (1 - miss) ** -0.75. AVX-512's estimates are so good that one term of that will do.
    correction = fma(miss, 3 / 4 if host.AVX512 else fma(miss, 21 / 32, 3 / 4), 1)
    return where(x == math.inf, 0, square * guess * correction)


def _log(x: Tile) -> Tile:
    kind = limits(x)
    subnormal = x < float(kind.smallest_normal)
    bits = reinterpret(where(subnormal, x * 2.0**kind.nmant, x), f"int{x.bits}")
    root_half = int(kind.dtype.type(math.sqrt(0.5)).view(f"int{x.bits}"))
    twos = (bits - root_half) >> kind.nmant
    mantissa = reinterpret(bits - (twos << kind.nmant), x)  # from sqrt(1/2) to sqrt(2)
    finite = fma(convert(where(subnormal, twos - kind.nmant, twos), x), _LN2, log1p_of_fraction(mantissa - 1))
    return where(x == 0, -math.inf, where(x < math.inf, finite, x))


def _vanishing_point(x: Tile) -> float:
    """The argument at which `_split_exp` gives a scale of exactly zero."""
    return (limits(x).minexp - 1) * _LN2


def _split_exp(x: Tile) -> tuple[Tile, Tile]:
    """A power of two and a small excess, such that exp(x) = scale * (1 + excess)."""
    n, scale = _nearest_power_of_two(x, 1 / _LN2)
    r = fma(n, -_LN2_TAIL, fma(n, -_LN2_HEAD, x))
    return scale, fma(r * r, _polynomial(r, _exp_remainder, -_LN2 / 2, _LN2 / 2, degrees=(4, 10)), r)


def _bell(x: Tile) -> Tile:
    """exp(-x² / 2). Only a rough choice of the power of two sees x² rounded."""
    n, scale = _nearest_power_of_two(x * x, -0.5 / _LN2)
    rest = fma(n, 2 * _LN2_TAIL, fma(x, x, n * (2 * _LN2_HEAD)))
    return scale * _polynomial(rest, _exp_of_minus_half, -_LN2, _LN2, degrees=(5, 11))


def _nearest_power_of_two(x: Tile, factor: float) -> tuple[Tile, Tile]:
    """The whole number n nearest to x * factor, and 2 ** n."""
    kind = limits(x)
    # Adding this rounds, and leaves the biased exponent in the low bits.
    shifter = 1.5 * 2.0**kind.nmant + kind.maxexp - 1
    shifted = fma(x, factor, shifter)
    return shifted - shifter, reinterpret(reinterpret(shifted, f"int{x.bits}") << kind.nmant, x)


def _exp_of_minus_half(x: float) -> float:
    return math.exp(-x / 2)


def _exp_remainder(r: float) -> float:
    """(exp(r) - 1 - r) / r², by its series."""
    return math.fsum(r**k / math.factorial(k + 2) for k in range(20))


def _log_ratio(square: float) -> float:
    """log((1 + z) / (1 - z)) / z, by its series in z²."""
    return math.fsum(2 * square**k / (2 * k + 1) for k in range(20))


_TAIL_KNEE = 4.0  # in t = knee / (knee + x), the tail is a bell times a function that is nearly a polynomial


def _tail_ratio(centred: float) -> float:
    t = centred + 0.5
    z = (_TAIL_KNEE / t - _TAIL_KNEE) / math.sqrt(2)
    rounding = float(Fraction(z) ** 2 - Fraction(z * z))
    return math.erfc(z) * math.exp(z * z) * (1 + rounding) / (2 * t)


def _polynomial(x: Tile, function: Callable[[float], float], low: float, high: float, degrees: tuple[int, int]) -> Tile:
    """The function between these bounds, by Horner's rule. The degrees are those for float32 and float64."""
    total: Any
    total, *others = _fit(function, low, high, degrees[x.bits == 64])
    for coefficient in others:
        total = fma(x, total, coefficient)
    return total


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """The coefficients, highest first, of the polynomial through the function's values at Chebyshev's points."""

    def through(values: Callable[[Any], Any]) -> Polynomial:
        return Chebyshev.interpolate(values, degree, (low, high)).convert(kind=Polynomial)

    exact = np.vectorize(function)
    rough = through(exact)
    refined = rough + through(lambda x: exact(x) - rough(x))  # removes the rounding error of the first fit
    return refined.coef[::-1].tolist()
