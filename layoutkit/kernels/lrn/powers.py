"""The power that LRN raises a window's sum to. The usual exponents are several times quicker than the rest."""

import numpy as np

from layoutkit.kernels.elementary import power, power_minus_three_quarters
from layoutkit.kernels.simd import Tile, sqrt
from layoutkit.problems import Lrn


def power_for(problem: Lrn) -> str:
    """The way to compute it, which is a constant of a kernel."""
    if problem.beta == 0.75 and problem.k >= np.finfo(problem.dtype).smallest_normal.item():
        return "estimates"
    return {0.5: "root", 1: "division"}.get(problem.beta, "any")


def over_power(way: str, values: Tile, base: Tile, beta: Tile) -> Tile:
    """values / base ** beta."""
    match way:
        case "root":
            return values / sqrt(base)
        case "estimates":
            return values * power_minus_three_quarters(base)
        case "division":
            return values / base
    return values * power(base, -beta)
