"""Memory and its placement: the part of a tensor that the dispatcher and the comparisons work on."""

from collections.abc import Hashable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from layoutkit.memory import Block
from layoutkit.placement import Placement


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
        return self.memory()[self.placement.offsets() - self.placement.span[0] // self.placement.dtype.itemsize]

    def shares_elements(self, other: "Storage") -> bool:
        """For two storages of one dtype. Interleaved views share none, but it takes counting to find that out."""
        (low, high), (other_low, other_high) = self.placement.span, other.placement.span
        if not low - other_high < other.address - self.address < high - other_low:
            return False
        mine, theirs = (x.address + x.placement.offsets() * x.placement.dtype.itemsize for x in (self, other))
        return bool(np.isin(mine, theirs).any())
