"""Local response normalization and batch normalization."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, Self

from layoutkit.layout import Shape
from layoutkit.problems.base import Backward, Operand, Problem, Result, expect_channels, expect_shape, integer, number
from layoutkit.problems.pointwise import fused_activation


@dataclass(frozen=True)
class Lrn(Problem):
    """y[c] = x[c] * (k + alpha / size * sum of x[c - before .. c + after] ** 2) ** -beta"""

    name = "lrn"
    input_names = ("x",)

    shape: Shape
    before: int
    after: int
    alpha: float
    beta: float
    k: float

    @classmethod
    def describe(cls, inputs: Sequence[Operand], size: object, alpha: object, beta: object, k: object) -> Self:
        expect_channels(inputs[0])
        constants = number("alpha", alpha, 0), number("beta", beta), number("k", k, 0)
        return cls(cls.common_dtype(inputs), inputs[0].shape, *_channel_window(size), *constants)

    @property
    def size(self) -> int:
        return self.before + 1 + self.after

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.shape, terms=min(self.size, self.shape[1])),)


@dataclass(frozen=True)
class LrnBackward(Backward):
    name = "lrn_backward"
    input_names = ("dy", "x")

    forward: Lrn

    @classmethod
    def describe(cls, inputs: Sequence[Operand], *options: object) -> Self:
        return cls.of(Lrn.describe(inputs[1:], *options), inputs)

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("dx", self.forward.shape, 1, 2 * self.forward.results[0].terms),)


@dataclass(frozen=True)
class Normalization(Problem):
    """What the four batch-norm passes share. Every input but x and dy has one value for each channel."""

    optional = ("gamma", "beta")

    shape: Shape
    eps: float
    activation: str | None

    @classmethod
    def describe(cls, inputs: Sequence[Any], eps: object, activation: object = None) -> Self:
        x = inputs[cls.input_names.index("x")]
        channels = expect_channels(x)
        for name, operand in zip(cls.input_names, inputs, strict=True):
            if name in ("x", "dy"):
                expect_shape(name, operand, x.shape, "the shape of x")
            else:
                expect_shape(name, operand, (channels,), "one value for each channel")
        if "mean" not in cls.input_names and channels and 0 in x.shape:
            raise ValueError(f"x has shape {x.shape}, but statistics need at least one value in each channel")
        return cls(cls.common_dtype(inputs), x.shape, number("eps", eps, 0), fused_activation(activation))

    @property
    def count(self) -> int:
        """The number of values in each channel."""
        return self.shape[0] * prod(self.shape[2:])

    def _per_channel(self, *names: str) -> tuple[Result, ...]:
        return tuple(Result(name, self.shape[1:2], None, self.count) for name in names)


@dataclass(frozen=True)
class BatchNorm(Normalization):
    """y = activation((x - mean) / sqrt(var + eps) * gamma + beta)"""

    name = "batch_norm"
    input_names = ("x", "mean", "var", "gamma", "beta")

    @property
    def results(self) -> tuple[Result, ...]:
        return (Result("y", self.shape, terms=3),)


@dataclass(frozen=True)
class BatchNormTraining(Normalization):
    """The same, with the mean and the biased variance of x itself."""

    name = "batch_norm_training"
    input_names = ("x", "gamma", "beta")
    single = False

    @property
    def results(self) -> tuple[Result, ...]:
        return Result("y", self.shape, terms=self.count), *self._per_channel("mean", "var")


@dataclass(frozen=True)
class BatchNormBackward(Normalization):
    """The gradients when the statistics are constants."""

    name = "batch_norm_backward"
    input_names = ("dy", "x", "mean", "var", "gamma")
    single = False

    @property
    def results(self) -> tuple[Result, ...]:
        return Result("dx", self.shape, like=1), *self._per_channel("dgamma", "dbeta")


@dataclass(frozen=True)
class BatchNormTrainingBackward(Normalization):
    """The gradients through the statistics."""

    name = "batch_norm_training_backward"
    input_names = ("dy", "x", "gamma")
    single = False

    @property
    def results(self) -> tuple[Result, ...]:
        return Result("dx", self.shape, 1, self.count), *self._per_channel("dgamma", "dbeta")


def _channel_window(size: object) -> tuple[int, int]:
    if isinstance(size, tuple) and len(size) == 2:
        return integer("size's before", size[0], 0), integer("size's after", size[1], 0)
    half, odd = divmod(integer("size", size, 1), 2)
    if not odd:
        raise ValueError(
            f"an even size, {size}, is ambiguous; give the channels (before, after): ({half - 1}, {half}) as in ONNX, "
            f"({half}, {half - 1}) as in PyTorch, or ({half - 1}, {half - 1}) with alpha scaled by "
            f"{2 * half - 1}/{2 * half} as in oneDNN"
        )
    return half, half
