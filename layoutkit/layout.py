"""A dense memory format at a shape, and the one formula that turns an index into an offset."""

import operator
import reprlib
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import islice
from math import prod
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from layoutkit import tags
from layoutkit.errors import LayoutError

MAX_SIZE = 2**48  # elements; beyond any machine's memory, and far from overflowing a 64-bit byte offset

Shape = tuple[int, ...]
Position = TypeVar("Position", int, NDArray[np.int64])


class Digit(NamedTuple):
    """One dimension of physical memory: `size` steps of `stride` elements, each `weight` indices along `axis`.

    In `nChw8c` a channel has two digits: `c // 8` of weight 8, and `c % 8` of weight 1.
    """

    axis: int
    size: int
    weight: int
    stride: int


def axis_offset(position: Position, stride: int, blocks: Sequence[tuple[int, int]]) -> Position:
    """One axis's term of an offset, given its outer stride and the (size, stride) of its blocks, outermost first."""
    offset = position * 0
    for size, block_stride in reversed(blocks):
        offset = offset + position % size * block_stride
        position = position // size
    return offset + position * stride


def as_shape(shape: int | Iterable[int]) -> Shape:
    """The shape as a tuple of Python integers, within the limits."""
    try:
        sizes = tuple(map(operator.index, islice(shape, tags.MAX_RANK + 1) if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise LayoutError(f"a shape is a sequence of integers, not {reprlib.repr(shape)}") from None
    if len(sizes) > tags.MAX_RANK:
        raise LayoutError(f"the shape has more than {tags.MAX_RANK} axes, which is the limit")
    if any(size < 0 for size in sizes):
        raise LayoutError(f"shape {sizes} has a negative size; sizes start at 0")
    return sizes


class Layout:
    """Where each element of a tensor lies in a dense buffer. Immutable and hashable.

    The shape is always in logical order, whatever the tag. `None` means row-major.

    >>> layout = lk.Layout("nChw8c", (1, 20, 5, 5))
    >>> layout.tag, layout.padded_shape, layout.strides, layout.blocks, layout.size
    ('aBcd8b', (1, 24, 5, 5), (600, 200, 40, 8), ((1, 8),), 600)
    >>> layout.offset((0, 9, 2, 3)), layout.index(305)
    (305, (0, 9, 2, 3))
    """

    shape: Shape
    padded_shape: Shape
    format: tags.Format

    def __init__(self, tag: "str | Layout | tags.Format | None", shape: int | Iterable[int]) -> None:
        shape = as_shape(shape)
        if isinstance(tag, Layout):
            if tag.shape != shape:
                raise LayoutError(f"{tag!r} is not for shape {shape}; pass its tag, {tag.name!r}, to use its format")
            tag = tag.format
        if not isinstance(tag, tags.Format):
            tag = tags.parse(tags.LETTERS[: len(shape)] if tag is None else tag, len(shape))
        block_sizes = [tag.block_size(axis) for axis in range(len(shape))]
        padded_shape = tuple(size + -size % block for size, block in zip(shape, block_sizes, strict=True))
        if prod(map(max, padded_shape, block_sizes)) > MAX_SIZE:
            raise LayoutError(f"{tag.spell(tag.axis_names)} at shape {shape} is past the limit of 2**48 elements")
        vars(self).update(shape=shape, padded_shape=padded_shape, format=tag)

    @property
    def tag(self) -> str:
        """The format in oneDNN's letters, such as `aBcd8b`."""
        return self.format.spell(tags.LETTERS)

    @property
    def name(self) -> str:
        """The format with named axes, such as `nChw8c`."""
        return self.format.spell(self.format.axis_names)

    @property
    def blocks(self) -> tuple[tuple[int, int], ...]:
        """The (axis, size) of each inner block, outermost first."""
        return self.format.blocks

    @cached_property
    def size(self) -> int:
        """The number of elements in the buffer, padding included."""
        return prod(self.padded_shape)

    @property
    def is_padded(self) -> bool:
        """Whether the buffer has slots that hold no element."""
        return self.size != prod(self.shape)

    @cached_property
    def digits(self) -> tuple[Digit, ...]:
        """The dimensions of physical memory, outermost first: one for each axis, then one for each block."""
        outer = [(axis, self.padded_shape[axis] // self.format.block_size(axis)) for axis in self.format.order]
        weights, stride, digits = [1] * len(self.shape), 1, []
        for axis, size in reversed([*outer, *self.blocks]):
            digits.append(Digit(axis, size, weights[axis], stride))
            weights[axis] *= size
            stride *= max(size, 1)
        return tuple(reversed(digits))

    @property
    def physical_shape(self) -> Shape:
        """The shape of the buffer as a row-major array, such as `(1, 3, 5, 5, 8)`."""
        return tuple(digit.size for digit in self.digits)

    @cached_property
    def strides(self) -> tuple[int, ...]:
        """The step, in elements, of each axis's outer index."""
        return tuple(digit.stride for digit in sorted(self.digits[: len(self.shape)]))

    def blocks_of(self, axis: int) -> tuple[tuple[int, int], ...]:
        """The (size, stride) of one axis's blocks, outermost first."""
        return tuple((digit.size, digit.stride) for digit in self.digits[len(self.shape) :] if digit.axis == axis)

    def offset(self, index: Iterable[int]) -> int:
        """The position in the buffer of the element at this logical index."""
        index = tuple(map(operator.index, index))
        if len(index) != len(self.shape) or not all(0 <= i < size for i, size in zip(index, self.shape, strict=True)):
            raise IndexError(f"index {index} is outside shape {self.shape}")
        return sum(axis_offset(i, self.strides[axis], self.blocks_of(axis)) for axis, i in enumerate(index))

    def index(self, offset: int) -> tuple[int, ...] | None:
        """The logical index of the element at this position in the buffer, or `None` for padding."""
        offset = operator.index(offset)
        if not 0 <= offset < self.size:
            raise IndexError(f"offset {offset} is outside a buffer of {self.size} elements")
        index = [0] * len(self.shape)
        for digit in self.digits:
            index[digit.axis] += offset // digit.stride % digit.size * digit.weight
        return tuple(index) if all(map(operator.lt, index, self.shape)) else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        return self.format.order, self.blocks, self.shape

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("a Layout is immutable; make a new one")

    __delattr__ = __setattr__

    def __reduce__(self) -> tuple[Any, ...]:
        return Layout, (self.name, self.shape)

    def __repr__(self) -> str:
        return f"Layout({self.name!r}, {self.shape})"

    def _repr_html_(self) -> str:
        from layoutkit.drawing import layout_html  # Jupyter looks for the picture here, below the layer that draws it

        return layout_html(self)


Layout.__module__ = "layoutkit"  # pickles name the public class, so this file is free to move
