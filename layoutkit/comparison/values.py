"""Moving values into and out of any storage with NumPy, so that neither backend has a say in them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutkit.dtypes import as_dtype
from layoutkit.layout import Layout
from layoutkit.memory import Block
from layoutkit.placement import Placement, dense
from layoutkit.storage import S, Storage

Array = NDArray[Any]
POISON = 0xFF  # in every byte, it is a NaN of each float type, and one that arithmetic does not make


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "fc" or "float" in dtype.name  # those of ml_dtypes are of another kind


def widened(values: Array) -> Array:
    """The values in a type that NumPy can subtract in. What is not a number is NaN."""
    if is_float(values.dtype) or np.can_cast(values.dtype, np.float64):
        return values if values.dtype.kind == "c" or values.dtype == np.float32 else np.asarray(values, np.float64)
    return np.full(values.shape, np.nan)


def filled(placement: Placement, byte: int) -> Storage:
    """New memory for any placement, a view's too, with this value in every byte."""
    low, high = placement.span
    block = Block(high - low)
    storage = Storage(placement, block.address - low, block)
    storage.memory().view(np.uint8).fill(byte)
    return storage


def stored(values: Array, layout: str | Layout | None, wrap: type[S], padding: int = 0) -> S:
    """A copy of the values in this layout, with this value in every byte of its padding."""
    storage = filled(dense(Layout(layout, values.shape).format, values.shape, as_dtype(values.dtype)), padding)
    storage.scatter(values)
    return wrap(storage.placement, storage.address, storage.owner)


class Saved:
    """What a storage holds now, so that it can be written back, or to another of the same placement."""

    def __init__(self, storage: Storage) -> None:
        # A storage of its own, because the copy that stands in for an unaligned `out` turns read-only after the call.
        self.storage = Storage(storage.placement, storage.address, storage.owner, storage.writable)
        self.content = self._read().copy()

    def _read(self) -> Array:
        return self.storage.memory() if self.storage.placement.dense else self.storage.gather()

    @property
    def changed(self) -> bool:
        return self._read().tobytes() != self.content.tobytes()

    def write_to(self, storage: Storage) -> None:
        if storage.placement.dense:
            storage.memory()[...] = self.content
        else:
            storage.scatter(self.content)
