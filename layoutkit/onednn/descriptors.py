"""Placements as oneDNN's memory descriptors, and back."""

import ctypes
from math import prod
from typing import Any

import numpy as np

from layoutkit import tags
from layoutkit.errors import Unsupported
from layoutkit.layout import Layout, Shape
from layoutkit.onednn import api
from layoutkit.onednn.api import Query
from layoutkit.onednn.loading import Handle, library
from layoutkit.placement import Axis, Placement, dense

FLOAT32 = np.dtype("float32")

Descriptor = Handle | int  # a bare address is borrowed from a primitive descriptor


def data_type(dtype: np.dtype[Any]) -> int:
    if dtype.name not in api.DATA_TYPES:
        raise Unsupported(f"oneDNN has no {dtype} on the CPU")
    return api.DATA_TYPES[dtype.name]


def describe(placement: Placement, read_only: bool = False) -> Handle:
    """The descriptor of a dense layout or of a view. A reorder's source may also step, or end within a block."""
    if placement.dense and placement.shape:
        return _of_layout(placement.layout, placement.dtype)
    if placement.strides is not None:
        return _of_strides(placement, read_only)
    parent = _parent(placement)
    ragged = [axis for axis, extent in enumerate(placement.shape) if extent != placement.layout.padded_shape[axis]]
    if parent is None or not all(read_only and parent.shape[axis] == placement.shape[axis] for axis in ragged):
        raise Unsupported(f"oneDNN cannot describe a {placement.describe()} that steps or cuts through a block")
    return _create("submemory", _of_layout(parent, placement.dtype), api.dims(placement.shape), api.dims(()))


def describe_any(shape: Shape) -> Handle:
    """A float32 descriptor whose layout the primitive is to choose."""
    return _create("with_tag", len(shape), api.dims(shape), data_type(FLOAT32), api.TAG_ANY)


def usable(placement: Placement) -> Placement:
    """The placement itself if oneDNN can compute on it, and otherwise its dense form."""
    try:
        describe(placement)
    except Unsupported:
        return placement.compact()
    return placement


def placement_of(descriptor: Descriptor) -> Placement:
    """The dense float32 placement that a primitive has chosen."""

    def count(what: Query) -> int:
        value = ctypes.c_int32()
        library().call("memory_desc_query", descriptor, what, ctypes.byref(value))
        return value.value

    def values(what: Query, length: int) -> Shape:
        array = ctypes.POINTER(ctypes.c_int64)()
        library().call("memory_desc_query", descriptor, what, ctypes.byref(array))
        return tuple(array[:length])

    rank, depth = count(Query.RANK), count(Query.BLOCK_COUNT)
    shape, strides = values(Query.DIMS, rank), values(Query.STRIDES, rank)
    blocks = tuple(zip(values(Query.BLOCK_AXES, depth), values(Query.BLOCK_SIZES, depth), strict=True))
    single = [shape[axis] <= tags.format_of((), blocks).block_size(axis) for axis in range(rank)]
    order = tuple(sorted(range(rank), key=lambda axis: (-strides[axis], single[axis])))
    placement = dense(tags.format_of(order, blocks), shape, FLOAT32)
    gapped = any(placement.layout.strides[axis] != strides[axis] for axis in order if not single[axis])
    if gapped or size_of(descriptor) > placement.span[1]:
        raise Unsupported("oneDNN chose a layout that no tag describes")
    return placement


def size_of(descriptor: Descriptor) -> int:
    """In bytes."""
    return int(library().functions["memory_desc_get_size"](descriptor))


def _create(how: str, *arguments: object) -> Handle:
    return library().create("memory_desc", *arguments, by=f"memory_desc_create_{how}")


def _of_layout(layout: Layout, dtype: np.dtype[Any]) -> Handle:
    return _create("with_string_tag", len(layout.shape), api.dims(layout.shape), data_type(dtype), layout.tag.encode())


def _of_strides(placement: Placement, read_only: bool) -> Handle:
    axes = placement.axes or (Axis(1, 0),)  # oneDNN has no rank 0
    steps = sorted((axis.stride, axis.extent) for axis in axes if axis.extent > 1)
    if steps and steps[0][0] != 1 and not read_only:  # its reorder skips most elements of some of these
        raise Unsupported("oneDNN cannot write to a view in which no elements are adjacent")
    reach = 1
    for stride, extent in steps:
        if stride and stride < reach:
            raise Unsupported("oneDNN cannot describe negative or interleaved strides")
        reach = max(reach, stride * extent)
    shape, strides = zip(*[(axis.extent, axis.stride if axis.extent > 1 else reach) for axis in axes], strict=True)
    return _create("with_strides", len(shape), api.dims(shape), data_type(placement.dtype), api.dims(strides))


def _parent(view: Placement) -> Layout | None:
    """A dense layout that has this view as its first corner, which is how oneDNN describes a blocked view."""
    format, shape = view.layout.format, list(view.shape)
    inner, reach = None, prod(size for _, size in format.blocks)
    for axis in reversed(format.order):
        block = format.block_size(axis)
        if shape[axis] > block:  # the stride of this axis tells how long the one inside it is
            stride = view.axes[axis].offset(block)
            if stride < reach:
                return None
            if inner is not None and stride > reach:
                shape[inner] = view.layout.padded_shape[inner] * stride // reach
            inner, reach = axis, stride * (view.layout.padded_shape[axis] // block)
        elif inner is None and block == 1:
            inner = axis
    parent = dense(format, tuple(shape), view.dtype)
    corner = tuple(axis.select(range(extent))[1] for axis, extent in zip(parent.axes, view.shape, strict=True))
    return parent.layout if corner == view.axes else None
