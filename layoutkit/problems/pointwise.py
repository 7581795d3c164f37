"""Activation functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from layoutkit.layout import Shape
from layoutkit.problems.base import Backward, Operand, Problem, Result, choice, number

ACTIVATIONS = ("relu", "relu6", "leaky_relu", "sigmoid", "tanh", "softplus", "gelu", "silu")
DEFAULT_SLOPE = 0.01  # also the slope of a leaky_relu that is fused into another operation


def fused_activation(kind: object) -> str | None:
    return None if kind is None else choice("activation", kind, ACTIVATIONS)


@dataclass(frozen=True)
class Activation(Problem):
    """y = kind(x)"""

    name = "activation"
    input_names = ("x",)

    shape: Shape
    kind: str
    slope: float

    @classmethod
    def describe(cls, inputs: Sequence[Operand], kind: object, slope: object) -> Self:
        return cls(cls.common_dtype(inputs), inputs[0].shape, choice("kind", kind, ACTIVATIONS), number("slope", slope))

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.shape),)


@dataclass(frozen=True)
class ActivationBackward(Backward):
    name = "activation_backward"
    input_names = ("dy", "x")

    forward: Activation

    @classmethod
    def describe(cls, inputs: Sequence[Operand], *options: object) -> Self:
        return cls.of(Activation.describe(inputs[1:], *options), inputs)

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("dx", self.forward.shape, like=1),)
