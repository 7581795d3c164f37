"""Taking arrays in as they really come: any strides, DLPack, lists and raw buffers."""

import reprlib
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layoutkit import tags
from layoutkit.dtypes import as_dtype
from layoutkit.errors import LayoutError
from layoutkit.layout import Layout, Shape
from layoutkit.memory import address_of
from layoutkit.placement import Placement, strided
from layoutkit.storage import S, Storage


def as_storage(value: Any, wrap: type[S], dtype: np.dtype[Any] | None = None) -> S:
    """The value's own memory, or a read-only copy where no placement describes that. Lists take the `dtype`."""
    if type(value) is not np.ndarray:
        if isinstance(value, wrap):
            return value
        value = as_array(value, dtype)
    placement, flags = placement_of(value.shape, value.strides, value.dtype), value.flags
    if placement is not None and flags.aligned:
        return wrap(placement, address_of(value), value, flags.writeable)
    Layout(None, value.shape)  # refuses a shape that is past the limits
    copy = as_storage(value.astype(as_dtype(value.dtype)), wrap)
    copy.writable = False
    return copy


def as_array(value: Any, dtype: np.dtype[Any] | None = None) -> NDArray[Any]:
    """The value as a NumPy array, without a copy where it is one or speaks DLPack. Lists take the `dtype`."""
    if isinstance(value, np.ndarray | np.generic):
        if hasattr(value, "mask") and np.any(value.mask):
            raise TypeError("a masked array would lose its mask; pass its .filled(value)")
        return np.asarray(value)
    if hasattr(value, "__dlpack__"):
        if hasattr(value, "is_neg") and value.is_neg():
            raise TypeError("DLPack would drop this PyTorch tensor's pending negation; pass its .resolve_neg()")
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise TypeError(
                f"cannot take this {type(value).__name__} through DLPack ({error}); "
                "it must be on the CPU, need no gradient, and have a dtype that NumPy has"
            ) from error
    if isinstance(value, bytes):
        raise TypeError("bytes have no shape or dtype of their own; pass them to lk.from_buffer")
    if isinstance(value, str | dict | set | Iterator) or value is None:
        raise TypeError(f"expected a tensor, an array or a list of numbers, not {reprlib.repr(value)}")
    return np.asarray(value, dtype if isinstance(value, list | tuple | int | float) else None)


@lru_cache(4096)
def placement_of(shape: Shape, strides: tuple[int, ...], dtype: np.dtype[Any]) -> Placement | None:
    """The placement of an array, or `None`: it is byte-swapped, say, or its strides are not whole elements."""
    with suppress(TypeError, LayoutError):  # `as_storage` gives these errors
        steps = [step for size, step in zip(shape, strides, strict=True) if size > 1]
        if as_dtype(dtype) == dtype and not any(step % dtype.itemsize for step in steps):
            return strided(shape, [step // dtype.itemsize for step in strides], dtype)
    return None


def raw_array(raw: Any, dtype: Any, usual: Any = None) -> NDArray[Any]:
    """Raw memory as an array of this dtype. Bytes may be read as any dtype, and unsigned integers as one as wide.

    With no `dtype`, an array keeps its own, and bytes take the `usual` one.
    """
    if isinstance(raw, Storage):
        raw = raw.buffer
    if isinstance(raw, list | tuple):
        return np.array(raw, None if dtype is None else as_dtype(dtype))
    is_array = isinstance(raw, np.ndarray) or hasattr(raw, "__dlpack__")
    array = as_array(raw) if is_array else np.asarray(memoryview(raw))
    if dtype is None:
        if is_array or array.itemsize > 1:
            return array
        if usual is None:
            raise TypeError("bytes need a dtype, such as dtype='float32'")
        dtype = usual
    as_dtype(dtype)  # refuses what a tensor cannot hold, and teaches NumPy the name "bfloat16"
    wanted: np.dtype[Any] = np.dtype(dtype)  # in the byte order given
    if array.dtype == wanted:
        return array
    if array.itemsize != 1 and not (array.dtype.kind == "u" and array.itemsize == wanted.itemsize):
        raise TypeError(f"the buffer holds {array.dtype}, not {wanted}; leave out dtype=, and convert with lk.reorder")
    if array.itemsize != wanted.itemsize:
        array = _contiguous(array).reshape(-1)
        array = array[: array.size - array.size % wanted.itemsize]
    return array.view(wanted)


def layout_of_buffer(array: NDArray[Any], tag: str | Layout | None, shape: Any) -> Layout:
    """The layout that a raw array is said to have, once its size and shape are known to agree with it."""
    if shape is None:
        shape = tag.shape if isinstance(tag, Layout) else _logical_shape(array.shape, tag)
    layout = Layout(tag, shape)
    if array.size < layout.size:
        raise ValueError(f"the buffer has {array.size} elements, but {layout!r} needs {layout.size}, padding included")
    # Merging neighbouring axes is harmless; any other shape says that the memory is in another order.
    boundaries, allowed = ({1, *accumulate(sizes, mul)} for sizes in (array.shape, layout.physical_shape))
    if array.ndim > 1 and layout.size and not boundaries <= allowed:
        raise ValueError(
            f"an array of shape {array.shape} contradicts {layout!r}, whose memory has shape "
            f"{layout.physical_shape}; check the tag, or pass a flat array if the memory is really so"
        )
    return layout


def physical_array(array: NDArray[Any], layout: Layout) -> NDArray[Any]:
    """The raw array at the layout's physical shape, without a copy."""
    if not layout.blocks and array.shape == layout.physical_shape:
        return array  # any strides will do
    return _contiguous(array).reshape(-1)[: layout.size].reshape(layout.physical_shape)


def _contiguous(array: NDArray[Any]) -> NDArray[Any]:
    if not array.flags.c_contiguous:
        raise ValueError(f"the buffer is not contiguous (strides {array.strides}); pass np.ascontiguousarray of it")
    return array


def _logical_shape(physical: Shape, tag: str | None) -> Shape:
    """The shape of a tensor whose whole buffer has this shape."""
    if tag is None:
        return physical
    rank = len(physical) - tags.count_blocks(tag)
    try:
        format = tags.parse(tag, rank)
    except LayoutError as error:
        raise LayoutError(
            f"cannot tell the shape from an array of shape {physical}, so pass shape= ({error})"
        ) from None
    return tuple(physical[format.order.index(axis)] * format.block_size(axis) for axis in range(rank))
