"""The activation functions and their gradients, on tiles. The kind is a constant of the kernel."""

from typing import Any

from layoutkit.kernels.elementary import exp_of_negative, expm1_of_negative, log1p_of_fraction, normal_distribution
from layoutkit.kernels.simd import Tile, at_least, at_most, copysign, fma, unrolled, where


@unrolled
def activate(kind: str | None, x: Tile, slope: Any) -> Tile:
    """The activation of each element; `None` is the identity. Only leaky_relu reads the slope."""
    match kind:
        case None:
            return x
        case "relu":
            return at_least(x, 0)
        case "relu6":
            return at_most(at_least(x, 0), 6)
        case "leaky_relu":
            return where(x > 0, x, x * slope)
        case "sigmoid":
            return _sigmoid(x)[0]
        case "tanh":
            drop = expm1_of_negative(abs(x) * -2)
            return copysign(drop / (drop + 2), x)
        case "softplus":
            return at_least(x, 0) + log1p_of_fraction(exp_of_negative(-abs(x)))
        case "gelu":
            return x * normal_distribution(x)[0]
        case "silu":
            return x * _sigmoid(x)[0]
    raise ValueError(f"no activation is named {kind!r}")


@unrolled
def activation_gradient(kind: str, dy: Tile, x: Tile, slope: Any) -> Tile:
    """dy times the activation's derivative at x."""
    match kind:
        case "relu":
            return where(x <= 0, 0, dy)
        case "relu6":
            return where((x <= 0) | (x >= 6), 0, dy)
        case "leaky_relu":
            return where(x > 0, dy, dy * slope)
        case "sigmoid":
            return dy * _sigmoid(x)[1]
        case "tanh":
            return dy * (_sigmoid(x * 2)[1] * 4)
        case "softplus":
            return dy * _sigmoid(x)[0]
        case "gelu" | "silu":
            gate, derivative = normal_distribution(x) if kind == "gelu" else _sigmoid(x)
            return dy * fma(x, derivative, gate)
    raise ValueError(f"no activation is named {kind!r}")


def _sigmoid(x: Tile) -> tuple[Tile, Tile]:
    """The logistic function and its derivative, both accurate far into the tails."""
    small = exp_of_negative(-abs(x))
    upper = 1 / (small + 1)
    lower = small * upper
    return where(x < 0, lower, upper), lower * upper
