"""Indexing and reshaping, as arithmetic on placements. No data moves here."""

import operator
import reprlib
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import Any

from layoutkit import tags
from layoutkit.layout import Shape, as_shape
from layoutkit.placement import Axis, Placement, dense, place, strided


def index(source: Placement, key: object) -> tuple[int, Placement]:
    """The view that a basic NumPy index selects, and its offset from the source in elements."""
    shift, padded = 0, source.dense
    axes: list[Axis] = []
    origins: list[int | None] = []  # the source axis of each axis of the view
    for origin, item in _expand(key, len(source.shape)):
        if origin is None:
            axes.append(Axis(1, 0))
            origins.append(None)
        elif isinstance(item, slice):
            extent, block = source.shape[origin], source.layout.format.block_size(origin)
            indices = range(extent)[item]
            offset, axis = source.axes[origin].select(indices)
            shift += offset
            axes.append(axis)
            origins.append(origin)
            if len(indices) % block:  # what follows the last element is padding only at the source's own end
                padded = padded and indices.start % block == 0 and indices == range(indices.start, extent)
        else:
            shift += source.axes[origin].offset(_position(item, origin, source.shape[origin]))
            if source.layout.format.block_size(origin) > 1:  # the rest of its block lies among the view's slots
                padded = False
    as_shape(axis.extent for axis in axes)
    return shift, place(
        _carry_format(source.layout.format, origins), source.dtype, tuple(axes), padded, source.constant
    )


@lru_cache(1024)
def reshape(source: Placement, shape: Shape) -> Placement | None:
    """The same memory at another shape of equal size, or `None` where that takes a copy."""
    if shape == source.shape:
        return source
    if not source.size:
        return dense(None, shape, source.dtype, source.constant)
    axes = [Axis(1, 0)] * len(shape)
    origins: list[int | None] = [None] * len(shape)
    for old, new in _equal_runs(source.shape, shape):
        run = [source.axes[axis] for axis in old]
        if len(old) == len(new) == 1:
            axes[new[0]], origins[new[0]] = run[0], old[0]
        elif any(axis.blocks for axis in run) or any(a.stride != b.stride * b.extent for a, b in pairwise(run)):
            return None
        else:
            for position, axis in enumerate(new):
                axes[axis] = Axis(shape[axis], run[-1].stride * prod(shape[inner] for inner in new[position + 1 :]))
    blocked = {axis for axis, _ in source.layout.blocks}
    if blocked and blocked <= set(origins):
        format = _carry_format(source.layout.format, origins)
        return place(format, source.dtype, tuple(axes), source.dense, source.constant)
    if any(axis.blocks for axis in axes):
        return place(_carry_format(source.layout.format, origins), source.dtype, tuple(axes), False, source.constant)
    return strided(shape, [axis.stride for axis in axes], source.dtype, source.constant)


def resolve_shape(wanted: Iterable[int], shape: Shape) -> Shape:
    """The wanted shape, with any -1 worked out."""
    try:
        given = tuple(map(operator.index, wanted))
    except TypeError:
        raise TypeError(f"reshape: a shape is a sequence of integers, not {reprlib.repr(wanted)}") from None
    known = prod(size for size in given if size != -1)
    sizes = [prod(shape) // known if size == -1 and known > 0 else size for size in given]
    if given.count(-1) > 1 or min(sizes, default=0) < 0 or prod(sizes) != prod(shape):
        raise ValueError(f"reshape: shape {given} cannot hold the {prod(shape)} elements of shape {shape}")
    return as_shape(sizes)


def _expand(key: object, rank: int) -> list[tuple[int | None, object]]:
    """Each item of the index beside the axis it applies to, with the ellipsis spelt out."""
    items = list(key) if isinstance(key, tuple) else [key]
    ellipses = [position for position, item in enumerate(items) if item is Ellipsis]
    used = sum(item is not None for item in items) - len(ellipses)
    if len(ellipses) > 1:
        raise IndexError("an index can have only one ellipsis")
    if used > rank:
        raise IndexError(f"{used} indices for a tensor of {rank} axes")
    gap = ellipses[0] if ellipses else len(items)
    items[gap : gap + 1] = [slice(None)] * (rank - used)
    axes = iter(range(rank))
    return [(None if item is None else next(axes), item) for item in items]


def _position(item: Any, axis: int, extent: int) -> int:
    try:
        position = operator.index(item)
    except TypeError:
        position = None
    if position is None or isinstance(item, bool) or getattr(item, "shape", ()) != ():
        raise IndexError(
            f"a tensor takes integers, slices, None and ... as indices, not {reprlib.repr(item)}; "
            "for anything else, index its .numpy()"
        )
    if not -extent <= position < extent:
        raise IndexError(f"index {position} is outside axis {axis}, of size {extent}")
    return position % extent


def _equal_runs(old_shape: Shape, new_shape: Shape) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of old and new axes that hold equally many elements. Axes of size one are in none."""
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (old_shape, new_shape))
    runs = []
    while old:
        old_run, new_run = [old.pop(0)], [new.pop(0)]
        while excess := prod(old_shape[axis] for axis in old_run) - prod(new_shape[axis] for axis in new_run):
            run, rest = (new_run, new) if excess > 0 else (old_run, old)
            run.append(rest.pop(0))
        runs.append((old_run, new_run))
    return runs


def _carry_format(format: tags.Format, origins: list[int | None]) -> tags.Format:
    """The format of a view whose axes come from these. A new axis goes just inside the one before it."""
    if origins == list(range(len(format.order))):
        return format
    order = [origins.index(axis) for axis in format.order if axis in origins]
    for axis, origin in enumerate(origins):
        if origin is None:
            order.insert(order.index(axis - 1) + 1 if axis else 0, axis)
    blocks = tuple((origins.index(axis), size) for axis, size in format.blocks if axis in origins)
    return tags.format_of(tuple(order), blocks)
