"""Operations that move or add whole tensors: reorder, sum and concat."""

import reprlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from layoutkit.dtypes import CONVERTED, as_dtype
from layoutkit.layout import Shape
from layoutkit.problems.base import Operand, Problem, Result, expect_shape, integer, number


@dataclass(frozen=True)
class Reorder(Problem):
    """y = convert(x * scale)"""

    name = "reorder"
    input_names = ("x",)

    shape: Shape
    source_dtype: np.dtype[Any]
    scales: tuple[float, ...] = ()  # none, one for all, or one for each index of axis 1

    @classmethod
    def describe(cls, inputs: Sequence[Operand], dtype: Any, scale: object) -> Self:
        (x,) = inputs
        dtype = x.dtype if dtype is None else as_dtype(dtype)
        given = () if scale is None else scale if isinstance(scale, tuple) else (scale,)
        if scale is not None and len(given) not in (1, *x.shape[1:2]):
            raise ValueError(f"scale has {len(given)} numbers; give one, or one for each channel of shape {x.shape}")
        if (dtype != x.dtype or given) and not {dtype.name, x.dtype.name} <= set(CONVERTED):
            action = f"scale {dtype}" if dtype == x.dtype else f"convert {x.dtype} to {dtype}"
            raise TypeError(f"cannot {action}; arithmetic is done on {', '.join(CONVERTED)}, so use NumPy's astype")
        return cls(dtype, x.shape, x.dtype, tuple(number("scale", value) for value in given))

    @classmethod
    def given_out(cls, options: tuple[Any, ...], dtype: np.dtype[Any]) -> tuple[Any, ...]:
        return (dtype, *options[1:]) if options[0] is None else options

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.shape),)


@dataclass(frozen=True)
class Sum(Problem):
    """y = scales[0] * xs[0] + scales[1] * xs[1] + ..."""

    name = "sum"
    input_names = ()

    shape: Shape
    scales: tuple[float, ...]

    @classmethod
    def describe(cls, inputs: Sequence[Operand], scales: object) -> Self:
        _expect_some(inputs)
        for position, x in enumerate(inputs):
            expect_shape(f"xs[{position}]", x, inputs[0].shape, "the shape of xs[0], since nothing is broadcast")
        if scales is None:
            scales = (1.0,) * len(inputs)
        if not isinstance(scales, tuple) or len(scales) != len(inputs):
            raise ValueError(f"scales must be {len(inputs)} numbers, one for each input, not {reprlib.repr(scales)}")
        return cls(cls.common_dtype(inputs), inputs[0].shape, tuple(number("a scale", scale) for scale in scales))

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.shape, terms=len(self.scales)),)


@dataclass(frozen=True)
class Concat(Problem):
    """The inputs, end to end along `axis`."""

    name = "concat"
    input_names = ()

    shapes: tuple[Shape, ...]
    axis: int  # never negative

    @classmethod
    def describe(cls, inputs: Sequence[Operand], axis: object) -> Self:
        _expect_some(inputs)
        first = inputs[0].shape
        along = integer("axis", axis, -len(first))
        if along >= len(first):
            raise ValueError(f"axis {along} is outside shape {first}, which has {len(first)} axes")
        along %= len(first)
        for position, x in enumerate(inputs):
            expected = (*first[:along], x.shape[along] if along < len(x.shape) else 1, *first[along + 1 :])
            expect_shape(f"xs[{position}]", x, expected, f"only axis {along} may differ from xs[0]")
        return cls(cls.common_dtype(inputs, allowed=None), tuple(x.shape for x in inputs), along)

    @property
    def shape(self) -> Shape:
        first = self.shapes[0]
        return (*first[: self.axis], sum(shape[self.axis] for shape in self.shapes), *first[self.axis + 1 :])

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.shape),)


@dataclass(frozen=True)
class ConcatBackward(Problem):
    """dy, cut into one gradient for each input. Only the shapes and formats of the inputs matter."""

    name = "concat_backward"
    input_names = ("dy",)
    single = False

    forward: Concat

    @classmethod
    def describe(cls, inputs: Sequence[Operand], axis: object) -> Self:
        forward = Concat.describe(inputs[1:], axis)
        expect_shape("dy", inputs[0], forward.shape, "the shape of the forward result")
        return cls(cls.common_dtype(inputs, allowed=None), forward)

    @property
    def results(self) -> tuple[Result, ...]:
        return tuple(Result(f"dxs[{i}]", shape, like=i + 1) for i, shape in enumerate(self.forward.shapes))


def _expect_some(inputs: Sequence[Operand]) -> None:
    if not inputs:
        raise ValueError("xs is empty; give at least one tensor")
