"""Convolution, its transpose, and the linear layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

from layoutkit.layout import Shape
from layoutkit.problems.base import Backward, Operand, Problem, Result, choice, expect_channels, expect_shape, integer
from layoutkit.problems.pointwise import fused_activation
from layoutkit.problems.window import Window, padding_pairs, per_axis, slide, spatial_shape

ALGORITHMS = ("auto", "direct", "winograd")


@dataclass(frozen=True)
class Conv(Problem):
    """y = activation(conv(x, w) + bias + residual)"""

    name = "conv"
    input_names = ("x", "w", "bias", "residual")
    optional = ("bias", "residual")

    batch: int
    in_channels: int  # of all groups together
    out_channels: int
    groups: int
    windows: tuple[Window, ...]
    w_shape: Shape  # as the user gave it, with or without an axis for the groups
    activation: str | None = None
    algorithm: str = "auto"

    @classmethod
    def describe(
        cls,
        inputs: Sequence[Any],
        stride: object,
        padding: object,
        dilation: object,
        groups: object,
        algorithm: object,
        activation: object = None,
    ) -> Self:
        x, w, bias, residual = inputs
        sizes = spatial_shape(x)
        count, outputs, reads, *kernels = _grouped_shape(w, groups, len(sizes), "out", "in")
        _expect_input_channels(x, w, count * reads, count)
        windows = slide(sizes, tuple(kernels), stride, padding, dilation)
        options = fused_activation(activation), choice("algorithm", algorithm, ALGORITHMS)
        conv = cls(cls.common_dtype(inputs), x.shape[0], x.shape[1], count * outputs, count, windows, w.shape, *options)
        expect_shape("bias", bias, (conv.out_channels,), "one value for each output channel")
        expect_shape("residual", residual, conv.y_shape, "the shape of the result")
        return conv

    @property
    def x_shape(self) -> Shape:
        return self.batch, self.in_channels, *(window.size for window in self.windows)

    @property
    def y_shape(self) -> Shape:
        return self.batch, self.out_channels, *(window.out for window in self.windows)

    @property
    def grouped_w_shape(self) -> Shape:
        """(groups, out / groups, in / groups, kernel...), also for one group."""
        kernels = (window.kernel for window in self.windows)
        return self.groups, self.out_channels // self.groups, self.in_channels // self.groups, *kernels

    @property
    def taps(self) -> int:
        return prod(window.kernel for window in self.windows)

    @property
    def out_pixels(self) -> int:
        """Over the whole batch."""
        return self.batch * prod(window.out for window in self.windows)

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.y_shape, terms=self.in_channels // self.groups * self.taps + 2),)


@dataclass(frozen=True)
class ConvBackward(Backward):
    name = "conv_backward"
    input_names = ("dy", "x", "w")
    single = False

    forward: Conv

    @classmethod
    def describe(cls, inputs: Sequence[Operand], *options: object) -> Self:
        return cls.of(Conv.describe([*inputs[1:], None, None], *options), inputs)

    @property
    def results(self) -> tuple[Result, ...]:
        conv = self.forward
        return (
            Result("dx", conv.x_shape, 1, conv.out_channels // conv.groups * conv.taps),
            Result("dw", conv.w_shape, 2, conv.out_pixels),
            Result("dbias", (conv.out_channels,), None, conv.out_pixels),
        )


@dataclass(frozen=True)
class Deconv(Problem):
    """The backward-data pass of `conv`, plus a bias: x has the shape of that one's result, and y of its input."""

    name = "deconv"
    input_names = ("x", "w", "bias")
    optional = ("bias",)

    conv: Conv  # its windows hold the padding as given; the output padding is in their `size` alone

    @classmethod
    def describe(
        cls,
        inputs: Sequence[Any],
        stride: object,
        padding: object,
        output_padding: object,
        dilation: object,
        groups: object,
    ) -> Self:
        x, w, bias = inputs
        sizes = spatial_shape(x)
        rank = len(sizes)
        count, reads, outputs, *kernels = _grouped_shape(w, groups, rank, "in", "out")
        _expect_input_channels(x, w, count * reads, count)
        expect_shape("bias", bias, (count * outputs,), "one value for each output channel")
        steps = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
        extras = per_axis("output_padding", output_padding, rank, least=0)
        axes = zip(sizes, kernels, *steps, padding_pairs(padding, rank), extras, strict=True)
        windows = tuple(_spread(Window(0, *geometry, *pair), extra) for *geometry, pair, extra in axes)
        dtype = cls.common_dtype(inputs)
        return cls(dtype, Conv(dtype, x.shape[0], count * outputs, x.shape[1], count, windows, w.shape))

    @property
    def results(self) -> tuple[Result, ...]:
        conv = self.conv
        return (Result("y", conv.x_shape, terms=conv.out_channels // conv.groups * conv.taps + 1),)


@dataclass(frozen=True)
class DeconvBackward(Backward):
    name = "deconv_backward"
    input_names = ("dy", "x", "w")
    single = False

    forward: Deconv

    @classmethod
    def describe(cls, inputs: Sequence[Operand], *options: object) -> Self:
        return cls.of(Deconv.describe([*inputs[1:], None], *options), inputs)

    @property
    def results(self) -> tuple[Result, ...]:
        conv = self.forward.conv
        return (
            Result("dx", conv.y_shape, 1, conv.results[0].terms),
            Result("dw", conv.w_shape, 2, conv.out_pixels),
            Result("dbias", (conv.in_channels,), None, conv.batch * prod(conv.x_shape[2:])),
        )


@dataclass(frozen=True)
class Linear(Problem):
    """y = x @ w.T + bias, with x and w flattened after their first axes."""

    name = "linear"
    input_names = ("x", "w", "bias")
    optional = ("bias",)

    x_shape: Shape
    w_shape: Shape  # (out, features), or out and then the shape of one item of x

    @classmethod
    def describe(cls, inputs: Sequence[Any]) -> Self:
        x, w, bias = inputs
        expect_channels(x)
        features = prod(x.shape[1:])
        if w.shape[1:] not in ((features,), x.shape[1:]):
            raise ValueError(f"w has shape {w.shape}, but x of shape {x.shape} needs (out, {features})")
        expect_shape("bias", bias, w.shape[:1], "one value for each row of w")
        return cls(cls.common_dtype(inputs), x.shape, w.shape)

    @property
    def features(self) -> int:
        return prod(self.x_shape[1:])

    @property
    def y_shape(self) -> Shape:
        return self.x_shape[0], self.w_shape[0]

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.y_shape, terms=self.features + 1),)


@dataclass(frozen=True)
class LinearBackward(Backward):
    name = "linear_backward"
    input_names = ("dy", "x", "w")
    single = False

    forward: Linear

    @classmethod
    def describe(cls, inputs: Sequence[Operand]) -> Self:
        return cls.of(Linear.describe([*inputs[1:], None]), inputs)

    @property
    def results(self) -> tuple[Result, ...]:
        batch, outputs = self.forward.y_shape
        return (
            Result("dx", self.forward.x_shape, 1, outputs),
            Result("dw", self.forward.w_shape, 2, batch),
            Result("dbias", (outputs,), None, batch),
        )


def _grouped_shape(w: Operand, groups: object, rank: int, first: str, second: str) -> Shape:
    """The shape of the weights with an axis for the groups. Weights that have that axis need no `groups`."""
    count = integer("groups", groups, 1)
    if len(w.shape) not in (rank + 2, rank + 3) or 0 in w.shape[-rank:]:
        raise ValueError(
            f"w has shape {w.shape}, but needs ({first}, {second} / groups) or (groups, {first} / groups, "
            f"{second} / groups), and then {rank} kernel sizes of at least 1"
        )
    if len(w.shape) == rank + 3:
        if count not in (1, w.shape[0]) or not w.shape[0]:
            raise ValueError(f"w of shape {w.shape} has {w.shape[0]} groups, but groups is {count}")
        return w.shape
    if w.shape[0] % count:
        raise ValueError(f"groups is {count}, but must divide the {w.shape[0]} {first}put channels of w {w.shape}")
    return count, w.shape[0] // count, *w.shape[1:]


def _expect_input_channels(x: Operand, w: Operand, channels: int, groups: int) -> None:
    if x.shape[1] != channels:
        hint = "; for channels-last data, use lk.from_buffer(x, 'axb')" if x.shape[-1] == channels else ""
        raise ValueError(
            f"x of shape {x.shape} has {x.shape[1]} channels, but w of shape {w.shape} "
            f"with groups={groups} takes {channels}{hint}"
        )


def _spread(window: Window, output_padding: int) -> Window:
    """The window with the input size that a deconvolution makes from its `out`."""
    if output_padding >= max(window.stride, window.dilation):
        raise ValueError(
            f"output_padding {output_padding} must be less than the stride, {window.stride}, "
            f"or the dilation, {window.dilation}"
        )
    size = (window.out - 1) * window.stride + window.span + output_padding - window.before - window.after
    if size < 1 or not window.out:
        raise ValueError(
            f"an axis of size {window.out} with padding ({window.before}, {window.after}) leaves no output; "
            "use less padding"
        )
    return window._replace(size=size)
