"""The power that LRN raises a window's sum to. The usual exponents are several times quicker than the rest."""

import numpy as np

from layoutkit.kernels.elementary import power, power_minus_three_quarters
from layoutkit.kernels.simd import Tile, sqrt
from layoutkit.problems import Lrn


def power_for(problem: Lrn) -> str:
    """The way to compute it, which is a constant of a kernel."""
    if problem.k < np.finfo(problem.dtype).smallest_normal.item() and problem.beta != 1:
        return "any"
    return {0.5: "root", 0.75: "estimates", 1: "division"}.get(problem.beta, "any")


def factor_of(way: str, base: Tile, beta: Tile) -> Tile:
    """base ** -beta."""
    match way:
        case "root":
            return 1 / sqrt(base)
        case "estimates":
            return power_minus_three_quarters(base)
        case "division":
            return 1 / base
    return power(base, -beta)
