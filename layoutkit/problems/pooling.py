"""Max and average pooling."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

from layoutkit.layout import Shape
from layoutkit.problems.base import Backward, Operand, Problem, Result, flag
from layoutkit.problems.window import Window, per_axis, slide, spatial_shape


@dataclass(frozen=True)
class Pool(Problem):
    """What the two kinds share."""

    input_names = ("x",)

    x_shape: Shape
    windows: tuple[Window, ...]

    @property
    def y_shape(self) -> Shape:
        return *self.x_shape[:2], *(window.out for window in self.windows)

    @property
    def taps(self) -> int:
        return prod(window.kernel for window in self.windows)


@dataclass(frozen=True)
class MaxPool(Pool):
    """The largest input in each window; -inf if a dilated window holds only padding."""

    name = "max_pool"

    @classmethod
    def describe(cls, inputs: Sequence[Operand], *geometry: object) -> Self:
        return cls(cls.common_dtype(inputs), inputs[0].shape, _windows(inputs[0], *geometry))

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.y_shape),)


@dataclass(frozen=True)
class AvgPool(Pool):
    """The mean of each window. Cells that ceil mode adds beyond the given padding never count."""

    name = "avg_pool"

    count_include_pad: bool

    @classmethod
    def describe(
        cls,
        inputs: Sequence[Operand],
        kernel: object,
        stride: object,
        padding: object,
        ceil_mode: object,
        count_include_pad: object,
    ) -> Self:
        windows = _windows(inputs[0], kernel, stride, padding, 1, ceil_mode)
        return cls(cls.common_dtype(inputs), inputs[0].shape, windows, flag("count_include_pad", count_include_pad))

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.y_shape, terms=self.taps),)


@dataclass(frozen=True)
class PoolBackward(Backward):
    input_names = ("dy", "x")

    forward: Pool

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("dx", self.forward.x_shape, 1, self.forward.taps),)


@dataclass(frozen=True)
class MaxPoolBackward(PoolBackward):
    """Each gradient goes to its window's first maximum, or to its last NaN, as in PyTorch."""

    name = "max_pool_backward"

    forward: MaxPool

    @classmethod
    def describe(cls, inputs: Sequence[Operand], *options: object) -> Self:
        return cls.of(MaxPool.describe(inputs[1:], *options), inputs)


@dataclass(frozen=True)
class AvgPoolBackward(PoolBackward):
    name = "avg_pool_backward"

    forward: AvgPool

    @classmethod
    def describe(cls, inputs: Sequence[Operand], *options: object) -> Self:
        return cls.of(AvgPool.describe(inputs[1:], *options), inputs)


def _windows(
    x: Operand, kernel: object, stride: object, padding: object, dilation: object, ceil_mode: object
) -> tuple[Window, ...]:
    sizes = spatial_shape(x)
    if 0 in sizes:
        raise ValueError(f"x has shape {x.shape}, but a pool needs spatial sizes of at least 1")
    kernels = per_axis("kernel", kernel, len(sizes))
    stride = kernels if stride is None else stride
    windows = slide(sizes, kernels, stride, padding, dilation, flag("ceil_mode", ceil_mode))
    for window in windows:
        if max(window.before, window.after) >= window.span:
            raise ValueError(
                f"padding ({window.before}, {window.after}) must be less than the window, of {window.span} cells"
            )
    return windows
