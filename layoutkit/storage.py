"""Memory and its placement: the part of a tensor that the dispatcher and the comparisons work on."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from layoutkit.memory import Block
from layoutkit.placement import Placement, padded_axes


class _Bytes:
    """Shows NumPy a range of memory, and keeps its owner alive for as long as any array looks at it."""

    def __init__(self, owner: object, address: int, nbytes: int, writable: bool) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (address, not writable)}


class Storage:
    """Elements that lie at `address` as `placement` says, in memory that `owner` keeps alive."""

    __slots__ = ("__weakref__", "address", "forms", "owner", "placement", "writable")

    def __init__(self, placement: Placement, address: int, owner: object, writable: bool = True) -> None:
        self.placement = placement
        self.address = address
        self.owner = owner
        self.writable = writable
        self.forms: dict[Hashable, Block] | None = {} if placement.constant else None  # packed copies of a constant

    @classmethod
    def allocate(cls, placement: Placement) -> Self:
        """New, uninitialised memory for a dense placement."""
        block = Block(placement.span[1])
        return cls(placement, block.address, block)

    @property
    def buffer(self) -> NDArray[Any]:
        """The flat physical memory, padding included. It is not a copy."""
        if not self.placement.dense:
            raise ValueError(f"this {self.placement.describe()} has no dense buffer of its own; its .copy() has")
        return self.memory()

    def memory(self) -> NDArray[Any]:
        """All of the memory from the lowest element to the highest, as a flat array. If dense, the buffer."""
        low, high = self.placement.span
        return np.asarray(_Bytes(self.owner, self.address + low, high - low, self.writable)).view(self.placement.dtype)

    def strided_view(self) -> NDArray[Any] | None:
        """The elements in logical order without a copy, if strides can describe them."""
        placement = self.placement
        if not placement.size:
            return self.memory().reshape(placement.shape)
        if placement.strides is None:
            return None
        strides = [stride * placement.dtype.itemsize for stride in placement.strides]
        return np.ndarray(placement.shape, placement.dtype, self.memory().view(np.uint8), -placement.span[0], strides)

    def gather(self) -> NDArray[Any]:
        """The elements in logical order, read by NumPy alone, so that neither backend has a say in them."""
        view = self.strided_view()
        if view is not None:
            return view
        return self.at(self.placement.offsets())

    def scatter(self, values: NDArray[Any]) -> None:
        """Write the elements, and nothing else, by NumPy alone."""
        view = self.strided_view()
        if view is None:
            self.memory()[self.placement.offsets() + self._origin] = values
        else:
            view[...] = values

    def at(self, offsets: NDArray[np.int64]) -> NDArray[Any]:
        """A copy of the elements at these offsets."""
        return self.memory()[offsets + self._origin]

    @property
    def _origin(self) -> int:
        """Where offset 0 is in `memory()`."""
        return -self.placement.span[0] // self.placement.dtype.itemsize

    def dirty_padding(self) -> NDArray[np.int64]:
        """The offsets of the padding that is not zero."""
        layout, found = self.placement.layout, [np.zeros(0, np.int64)]
        if self.placement.has_padding:
            slots = self.memory().view(np.uint8).reshape(layout.size, -1)
            terms = [axis.offsets() for axis in padded_axes(layout)]
            for axis, size in enumerate(layout.shape):
                offsets = np.ravel(sum(np.ix_(*terms[:axis], terms[axis][size:], *terms[axis + 1 :])))
                found.append(offsets[slots[offsets].any(axis=1)])
                terms[axis] = terms[axis][:size]
        return np.concatenate(found)

    def shares_elements(self, other: "Storage") -> bool:
        """For two storages of one dtype."""
        (low, high), (other_low, other_high) = self.placement.span, other.placement.span
        distance = other.address - self.address
        return low - other_high < distance < high - other_low and _collide(self.placement, other.placement, distance)


S = TypeVar("S", bound=Storage)


@lru_cache(1024)
def _collide(first: Placement, second: Placement, distance: int) -> bool:
    """Interleaved views share no element, but it takes counting to find that out."""
    itemsize = first.dtype.itemsize
    return bool(np.isin(first.offsets() * itemsize, second.offsets() * itemsize + distance).any())
