"""What every problem has, and the checks that several of them share."""

import math
import numbers
import reprlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from layoutkit.dtypes import COMPUTED, CONVERTED
from layoutkit.layout import Shape

MAX_PARAMETER = 2**31 - 1  # for any integer option


class Operand(NamedTuple):
    """All that a problem knows of an input."""

    shape: Shape
    dtype: np.dtype[Any]


class Result(NamedTuple):
    name: str
    shape: Shape
    like: int | None = 0  # the input whose format it takes by default; None for plain
    terms: int = 1  # the length of the sum behind each element, which sets the rounding error to expect


@dataclass(frozen=True)
class Problem(ABC):
    """A validated description of one call, with no data and no layouts."""

    name: ClassVar[str]  # of the public function
    input_names: ClassVar[tuple[str, ...]]  # of the inputs that come before any list of them
    optional: ClassVar[tuple[str, ...]] = ()  # the inputs that may be None
    single: ClassVar[bool] = True  # the function returns one tensor, not a tuple

    dtype: np.dtype[Any]  # of the results

    @classmethod
    @abstractmethod
    def describe(cls, inputs: Sequence[Any], *options: Any, **named: Any) -> Self:
        """Check the inputs, each an `Operand` or `None`, and the options as the user gave them."""

    @classmethod
    def given_out(cls, options: tuple[Any, ...], dtype: np.dtype[Any]) -> tuple[Any, ...]:
        """The options, once it is known that the first `out` has this dtype."""
        return options

    @property
    @abstractmethod
    def results(self) -> tuple[Result, ...]: ...

    @classmethod
    def input_name(cls, position: int) -> str:
        named = len(cls.input_names)
        return cls.input_names[position] if position < named else f"xs[{position - named}]"

    @classmethod
    def common_dtype(
        cls, inputs: Sequence[Operand | None], allowed: Collection[str] | None = COMPUTED
    ) -> np.dtype[Any]:
        """The one dtype of all the inputs."""
        (first, dtype), *others = [(cls.input_name(i), x.dtype) for i, x in enumerate(inputs) if x is not None]
        if allowed is not None and dtype.name not in allowed:
            raise TypeError(
                f"{first} is {dtype}, but this operation computes in {' or '.join(allowed)}; "
                + _how_to_convert(first, dtype, "float32")
            )
        for name, other in others:
            if other != dtype:
                raise TypeError(f"{name} is {other} but {first} is {dtype}; {_how_to_convert(name, other, dtype.name)}")
        return dtype


def _how_to_convert(name: str, source: np.dtype[Any], wanted: str) -> str:
    if {source.name, wanted} <= set(CONVERTED):
        return f"convert it with lk.reorder({name}, dtype='{wanted}') or NumPy's astype"
    return f"convert it with np.asarray({name}, '{wanted}')"


def _as_float(value: object) -> float:
    """NaN, which fails every check, for all that is not a number within a float's range."""
    try:
        return float(value) if isinstance(value, numbers.Real) else math.nan
    except OverflowError:
        return math.nan


def integer(name: str, value: object, least: int) -> int:
    found = _as_float(value)
    if least <= found <= MAX_PARAMETER and found.is_integer():
        return int(found)
    raise ValueError(f"{name} must be an integer from {least} to {MAX_PARAMETER}, not {reprlib.repr(value)}")


def number(name: str, value: object, least: float = -math.inf) -> float:
    found = _as_float(value)
    if math.isfinite(found) and found >= least:
        return found + 0.0  # never -0.0, which the plan cache cannot tell from 0.0
    bound = "" if least == -math.inf else f" of at least {least:g}"
    raise ValueError(f"{name} must be a finite number{bound}, not {reprlib.repr(value)}")


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def choice(name: str, value: object, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {reprlib.repr(value)}")
    return value


def words(value: str | Iterable[str]) -> list[str]:
    """One word, or several."""
    return [value] if isinstance(value, str) else list(value)


def expect_shape(name: str, operand: Operand | None, shape: Shape, meaning: str) -> None:
    if operand is not None and operand.shape != shape:
        raise ValueError(f"{name} has shape {operand.shape}, but must have {shape}: {meaning}")


def expect_channels(x: Operand) -> int:
    """The size of axis 1."""
    if len(x.shape) < 2:
        raise ValueError(f"x has shape {x.shape}, but needs at least two axes: (batch, channels, ...)")
    return x.shape[1]


@dataclass(frozen=True)
class Backward(Problem):
    """The gradient of a problem with one result. Its inputs are `dy` and then those of the forward pass."""

    forward: Problem

    @classmethod
    def of(cls, forward: Problem, inputs: Sequence[Operand | None]) -> Self:
        expect_shape("dy", inputs[0], forward.results[0].shape, "the shape of the forward result")
        return cls(cls.common_dtype(inputs), forward)
